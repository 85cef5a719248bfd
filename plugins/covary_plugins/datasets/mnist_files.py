"""MNIST's four IDX files, read from `COVARY_DATA` or downloaded into the user's cache."""

import gzip
import hashlib
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pooch

from covary_plugins.datasets.local_files import find_file


class Checksums(NamedTuple):
    """The MD5 digests of one file."""

    contents: str  # after decompression, since a local copy may have been compressed again
    download: str  # of the `.gz` file on the mirrors


MIRRORS = (
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
)
MD5 = {
    "train-images-idx3-ubyte": Checksums(
        "6bbc9ace898e44ae57da46a324031adb", "f68b3c2dcbeaaa9fbdd348bbdeb94873"
    ),
    "train-labels-idx1-ubyte": Checksums(
        "a25bea736e30d166cdddb491f175f624", "d53e105ee54ea40749a09fcbcd1e9432"
    ),
    "t10k-images-idx3-ubyte": Checksums(
        "2646ac647ad5339dbf082846283269ea", "9fb629c4189551a2d022fa330f9573f3"
    ),
    "t10k-labels-idx1-ubyte": Checksums(
        "27ae3e4e09519cfbb04c329615203637", "ec29112dd5afa0611ce80d1b7f02629c"
    ),
}

type Split = tuple[np.ndarray, np.ndarray]


def read_splits() -> list[Split]:
    """Read the training, tuning and test splits. The last sixth of MNIST's training set tunes.

    Returns:
        For each split, float32 images of shape (n_rows, 28, 28) in [0, 1], and int64 labels.
    """
    (images, labels), test = (
        (
            read_idx(f"{prefix}-images-idx3-ubyte") / np.float32(255),
            read_idx(f"{prefix}-labels-idx1-ubyte").astype(np.int64),
        )
        for prefix in ("train", "t10k")
    )
    boundary = len(labels) * 5 // 6
    return [(images[:boundary], labels[:boundary]), (images[boundary:], labels[boundary:]), test]


def read_idx(name: str) -> np.ndarray:
    """Read one IDX file as a uint8 array, downloading it if there is no local copy.

    Raises:
        ValueError: If the contents fail their checksum.
        OSError: If the download fails on every mirror.
    """
    path = find_file("mnist", [f"{name}.gz", name]) or _download_file(name)
    try:
        contents = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error):
        contents = b""
    if hashlib.md5(contents, usedforsecurity=False).hexdigest() != MD5[name].contents:
        raise ValueError(
            f"{path} is corrupt, or is not MNIST's {name}: its contents fail their checksum. "
            "Replace it, or remove it to have it downloaded."
        )
    axis_count = contents[3]
    shape = np.frombuffer(contents, ">u4", count=axis_count, offset=4).tolist()
    return np.frombuffer(contents, np.uint8, offset=4 + 4 * axis_count).reshape(shape)


def _download_file(name: str) -> Path:
    """Return the cached file, fetching it from the first mirror that has a valid copy."""
    file_name, cache_directory = f"{name}.gz", pooch.os_cache("covary") / "mnist"
    checksum, failures = f"md5:{MD5[name].download}", []
    for mirror in MIRRORS:
        try:
            return Path(pooch.retrieve(mirror + file_name, checksum, file_name, cache_directory))
        except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError
            failures.append(f"\n  {mirror}: {error}")
    raise OSError(
        f"MNIST's {file_name} could not be downloaded. Put the four files in a directory named "
        f"mnist, and set COVARY_DATA to the parent of that directory.{''.join(failures)}"
    )
