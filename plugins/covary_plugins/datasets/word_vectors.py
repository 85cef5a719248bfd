"""Readers for files of word vectors."""

import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from statistics import multimode
from warnings import warn
from zipfile import BadZipFile

import numpy as np

from covary_plugins.datasets.text_files import UnicodeErrors, read_lines

_HEADER_PATTERN = re.compile(r"([0-9]+)[ \t]+([0-9]+)")
_DECIMAL_PATTERN = re.compile(r"[-+]?[0-9]*\.[0-9]+([eE][-+]?[0-9]+)?")
_SAMPLE_LINE_COUNT = 100  # lines used to infer the dimension of a file without a header
_FORMAT_HINT = "The file must be UTF-8 text, not a binary format or an archive."


def read_vectors(
    path: Path, max_words: int | None = None, unicode_errors: UnicodeErrors = "replace"
) -> tuple[list[str], np.ndarray]:
    """Read words and their vectors. A duplicated word keeps its first vector.

    Args:
        path: A word2vec or fastText text file (a header `count dimension`, then a word and its
            values on each line), a GloVe file (the same without the header), either one gzipped,
            or an `.npz` file with the arrays `words` and `vectors`.
        max_words: Number of entries to read. `None` reads all.
        unicode_errors: How invalid UTF-8 is decoded, as `errors` in `open`.

    Returns:
        The words, and a float32 array of shape (n_words, dimension).

    Raises:
        ValueError: If the file is empty or malformed, or contains NaN or infinity.
    """
    entries = _read_npz(path) if path.suffix == ".npz" else _read_text(path, unicode_errors)
    vector_by_word: dict[str, np.ndarray] = {}
    duplicates = []
    for word, vector in islice(entries, max_words):
        if word in vector_by_word:
            duplicates.append(word)
        else:
            vector_by_word[word] = vector
    if not vector_by_word:
        raise ValueError(f"{path} contains no word vectors.")
    if duplicates:
        warn(
            f"{path} repeats {len(set(duplicates))} of its words, such as {duplicates[0]!r}. Each "
            "keeps its first vector.",
            stacklevel=2,
        )
    if unicode_errors == "replace" and (replaced := [w for w in vector_by_word if "\ufffd" in w]):
        warn(
            f"{path} has invalid UTF-8, read as U+FFFD, in {len(replaced)} of its "
            f"{len(vector_by_word)} words, such as {replaced[0]!r}. If it has another encoding, "
            "save it as UTF-8.",
            stacklevel=2,
        )
    return list(vector_by_word), np.stack(list(vector_by_word.values()))


def find_word_indices(words: Iterable[str], vocabulary: Sequence[str]) -> np.ndarray:
    """Return each word's index in `vocabulary`, as written or else in lower case; −1 if absent."""
    indices = {word: index for index, word in enumerate(vocabulary)}
    return np.array([indices.get(word, indices.get(word.lower(), -1)) for word in words], dtype=int)


def _read_npz(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Return the (word, vector) entries of an `.npz` file."""
    try:
        with np.load(path.expanduser()) as file:
            words, vectors = file["words"].astype(str), file["vectors"].astype(np.float32)
    except (BadZipFile, EOFError, KeyError, ValueError, zlib.error) as error:
        raise ValueError(f"{path} must contain the arrays words and vectors: {error}") from None
    if vectors.ndim != 2 or words.shape != vectors.shape[:1]:
        raise ValueError(f"{path} has words of shape {words.shape} for vectors of {vectors.shape}.")
    if invalid := words[~np.isfinite(vectors).all(axis=1)].tolist():
        raise ValueError(f"{path} has NaN or infinity in the vector of {invalid[0]!r}. Remove it.")
    return zip(words.tolist(), vectors, strict=True)


def _read_text(path: Path, unicode_errors: UnicodeErrors) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the (word, vector) entries of a text file."""
    lines = read_lines(path, unicode_errors)
    if not (first_lines := list(islice(lines, _SAMPLE_LINE_COUNT))):
        return
    if header := _HEADER_PATTERN.fullmatch(first_lines[0][1]):
        dimension, first_lines = int(header[2]), first_lines[1:]
    else:  # use the mode: a word with spaces adds fields, and a truncated line lacks some
        dimension = min(multimode(len(_split_line(text)[1]) for _, text in first_lines))
    vector_count = 0
    for location, text in chain(first_lines, lines):
        vector_count += 1
        yield _parse_entry(location, text, dimension)
    if header and vector_count != int(header[1]):
        raise ValueError(
            f"{path} has {vector_count} vectors, but its header declares {header[1]}. Replace the "
            "file or, if it was truncated on purpose, delete its first line."
        )


def _split_line(text: str) -> tuple[str, list[str]]:
    """Split at the first tab, or else the first space, into a word and the remaining fields."""
    word, _, remainder = text.partition("\t" if "\t" in text else " ")
    return word.rstrip(" "), list(filter(None, remainder.replace("\t", " ").split(" ")))


def _parse_entry(location: str, text: str, dimension: int) -> tuple[str, np.ndarray]:
    """Parse one line into a word, which may contain spaces, and `dimension` values."""
    word, fields = _split_line(text)
    extra_fields = fields[:-dimension]  # part of the word, unless they look like surplus values
    has_surplus = extra_fields and ("\t" in text or _DECIMAL_PATTERN.fullmatch(extra_fields[-1]))
    if has_surplus or not 0 < dimension <= len(fields):
        raise ValueError(
            f"{location} has {len(fields)} values after {word[:40]!r}, not "
            f"{dimension or 'a vector'}. If the word contains spaces and ends in a number, put a "
            f"tab after it. {_FORMAT_HINT}"
        )
    try:
        with np.errstate(over="ignore"):
            vector = np.array(fields[-dimension:], dtype=np.float32)
    except ValueError as error:
        raise ValueError(
            f"{location} must be a word and {dimension} numbers: {error}. {_FORMAT_HINT}"
        ) from None
    if not np.isfinite(vector).all():
        raise ValueError(f"{location} has NaN or infinity in the vector of {word!r}. Remove it.")
    return " ".join([word, *extra_fields]), vector
