"""Line-by-line readers for text files of words, which report the location of each line."""

import csv
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

type UnicodeErrors = Literal["strict", "replace", "ignore"]

_DELIMITERS = "\t;, "  # in order of precedence


def read_lines(path: Path, unicode_errors: UnicodeErrors = "strict") -> Iterator[tuple[str, str]]:
    """Yield the location and text of each non-blank line of a UTF-8 file, which may be gzipped."""
    path = path.expanduser()
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig", errors=unicode_errors) as file:
            for line_number, line in enumerate(file, 1):
                # Not `strip()`: vocabularies contain words made of other Unicode whitespace.
                if text := line.strip(" \t\n"):
                    yield f"{path}, line {line_number}", text
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a valid gzip file ({error}). Replace it.") from None


def read_records(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield the location and fields of each line, skipping comments that start with `# `.

    The delimiter is that of the first line: `|||`, a tab, `;`, `,` or a space.
    """
    sniffer, delimiter = csv.Sniffer(), None
    sniffer.preferred = list(_DELIMITERS)
    for location, text in read_lines(path):
        if text.startswith("# "):
            continue
        text = text.replace("|||", "\t")  # `csv` supports only one-character delimiters
        try:
            delimiter = delimiter or sniffer.sniff(text, _DELIMITERS).delimiter
            # Outside CSV files, a quotation mark is a token like any other.
            quotechar = '"' if delimiter in ",;" else None
            (row,) = csv.reader(
                [text], delimiter=delimiter, quotechar=quotechar, skipinitialspace=True
            )
        except csv.Error as error:
            raise ValueError(f"{location} cannot be split into fields: {error}.") from None
        fields = [field.strip() for field in row]
        while fields and not fields[-1]:  # spreadsheets pad rows with empty cells
            fields.pop()
        if fields:
            yield location, fields
