"""The audio files of the Free Spoken Digit Dataset, in a directory or an archive."""

import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.io import wavfile

from covary_plugins.datasets.local_files import get_data_directory, require_file
from covary_plugins.datasets.speech_frames import compute_mfcc, normalise_by_speaker

_REPOSITORY = "free-spoken-digit-dataset"
_SOURCE_HINT = (
    f"It is the directory recordings of github.com/Jakobovski/{_REPOSITORY}, or an archive of it."
)
_FILE_NAME_PATTERN = re.compile(r"(?:.*/)?(\d)_([^_/]+)_(\d+)\.wav")


class Recording(NamedTuple):
    """The identity of the file `{digit}_{speaker}_{take}.wav`."""

    take: int
    digit: int
    speaker: str


def read_features(take_count: int | None) -> dict[Recording, np.ndarray]:
    """Return each recording's MFCC frames, normalised by speaker and sorted by take.

    The result is cached, so callers must not modify it.

    Args:
        take_count: Only recordings with `take < take_count` are read. `None` reads all.
    """
    path = _find_recordings()
    files = sorted(path.glob("*.wav")) if path.is_dir() else [path]
    timestamps = tuple((file, file.stat().st_mtime_ns) for file in files)
    return _compute_features(path, take_count, timestamps)


def _find_recordings() -> Path:
    """Return the directory of recordings under `COVARY_DATA`, or else its archive."""
    if root := get_data_directory():
        for subdirectory in ("fsdd", _REPOSITORY, f"{_REPOSITORY}-master", ""):
            if (path := root / subdirectory / "recordings").is_dir():
                return path
    return require_file("fsdd", ["recordings.tar.gz", f"{_REPOSITORY}-master.zip"], _SOURCE_HINT)


@lru_cache(maxsize=1)  # every fold reads the same files
def _compute_features(
    path: Path, take_count: int | None, timestamps: tuple[tuple[Path, int], ...]
) -> dict[Recording, np.ndarray]:
    """Compute the result of `read_features`. `timestamps` only invalidates the cache."""
    features, sample_rates = {}, set()
    for name, content in _iter_files(path):
        if not (match := _FILE_NAME_PATTERN.fullmatch(name)):
            continue
        recording = Recording(int(match[3]), int(match[1]), match[2])
        if take_count is None or recording.take < take_count:
            try:
                sample_rate, samples = wavfile.read(BytesIO(content))
                features[recording] = compute_mfcc(samples, sample_rate)
            except (ValueError, struct.error) as error:
                raise ValueError(f"Cannot use {name} in {path}: {error}. Replace it.") from None
            sample_rates.add(sample_rate)
    if not features:
        raise ValueError(f"{path} has no file named DIGIT_SPEAKER_INDEX.wav. {_SOURCE_HINT}")
    if len(sample_rates) > 1:
        raise ValueError(f"{path} mixes the sample rates {sorted(sample_rates)}. Resample to one.")
    recordings = sorted(features)
    lengths = [len(features[recording]) for recording in recordings]
    frames = np.vstack([features[recording] for recording in recordings])
    speakers = np.repeat([recording.speaker for recording in recordings], lengths)
    normalise_by_speaker(frames, speakers)
    return dict(zip(recordings, np.split(frames, np.cumsum(lengths)[:-1]), strict=True))


def _iter_files(path: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file in a directory, zip archive or tar archive."""
    try:
        if path.is_dir():
            yield from ((file.name, file.read_bytes()) for file in path.glob("*.wav"))
        elif path.suffix == ".zip":
            with zipfile.ZipFile(path) as zip_archive:
                yield from ((name, zip_archive.read(name)) for name in zip_archive.namelist())
        else:
            with tarfile.open(path) as tar_archive:
                for member in tar_archive:
                    if member.isfile() and (file := tar_archive.extractfile(member)):
                        yield member.name, file.read()
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error):
        raise ValueError(f"{path} is a truncated or corrupt archive. Download it again.") from None
