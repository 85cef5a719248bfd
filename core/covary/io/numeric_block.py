"""Converting the numbers in a block of delimited lines, without a Python object for each cell.

CSV libraries have a large cost per column, which dominates in a wide file. So the block is
wrapped, without a copy, as one Arrow array of strings, which one call casts to float64.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covary.io.grid import Block
from covary.io.numbers import MISSING

_LINE_FEED = ord("\n")
_PROBED_COLUMNS = np.arange(-8, 8)  # at either end of a line, where IDs and annotations are
_PROBED_BYTE_COUNT = 2**13  # searched for a number that shows the decimal mark
_NUMERIC_CELL = re.compile(rf"[-+]?[\d.,]+([eE][-+]?\d+)?|{'|'.join(MISSING)}".encode())
_UNAMBIGUOUS_NUMBER = rb"[\n%b][-+]?(?![1-9]\d{0,2}[.,]\d{3}\b)\d*([.,])\d+(?:[eE][-+]?\d+)?[\n%b]"


def parse_numeric_block(
    data: bytes, first_line: int, sep: str, decimal: str | None, has_side_columns: bool
) -> Block:
    """Parse the cells that start like a number, and keep the others as text.

    Args:
        data: Whole lines in UTF-8, each ending in a line feed.
        first_line: The line number of the first.
        sep: The separator.
        decimal: The user's decimal mark.
        has_side_columns: Whether integers in the last column may be classes.

    Raises:
        ValueError: If the lines differ in length, a separator is quoted, or a number is not in
            plain notation. The caller then splits the block as text.
    """
    codes, sep_code = np.frombuffer(data, np.uint8), ord(sep.encode("ascii"))
    is_line_end = codes == _LINE_FEED
    row_count = np.count_nonzero(is_line_end)
    ends = np.flatnonzero(is_line_end | (codes == sep_code)).reshape(row_count, -1)
    if not is_line_end[ends[:, -1]].all():
        raise ValueError("The lines differ in their number of cells.")

    # Strings alternate between a cell and the separator after it.
    offsets = np.zeros(2 * ends.size + 1, np.int32)
    offsets[1::2], offsets[2::2] = ends.ravel(), ends.ravel() + 1
    starts = offsets[:-1:2].reshape(ends.shape)
    if sep != " " and b" " in data:  # as in `1, 2`
        starts += codes.take(starts) == ord(" ")
    first_codes = codes.take(starts)
    is_filled = (first_codes != sep_code) & (first_codes != _LINE_FEED)
    if sep == " " and not is_filled.all():
        raise ValueError("Several spaces are one separator.")
    is_number = is_filled & (first_codes >= ord("+")) & (first_codes <= ord("9"))
    # Dates also start with a digit. Integers at either end are often IDs or classes.
    width = ends.shape[1]
    edges = (0, width - 1)[: 1 + has_side_columns] if width > 1 else ()
    for column in set((_PROBED_COLUMNS % width).tolist()):
        cell = data[starts[-1, column] : ends[-1, column]]
        if not _NUMERIC_CELL.fullmatch(cell) or (column in edges and cell.isdigit()):
            is_number[:, column] = False

    def wrap_strings(buffer: bytes, validity: pa.Buffer | None = None) -> pa.Array:
        buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(buffer)]
        return pa.Array.from_buffers(pa.string(), 2 * ends.size, buffers)

    text_mask = is_filled & ~is_number
    text_indices = 2 * np.flatnonzero(text_mask)
    texts = wrap_strings(data).take(text_indices) if len(text_indices) else pa.nulls(0, pa.string())
    if b'"' in data:
        if pc.match_substring_regex(texts, '^("[^"]*"|[^"]*)$').false_count:
            raise ValueError("A cell has a quoted separator or a quote.")
        texts = pc.ascii_trim(texts, '"')

    mark = decimal or ("." if sep in ", " else _detect_decimal_mark(data, sep))
    if mark == "," or (not mark and b"." in data):  # the cast refuses `?`
        data = data.translate(bytes.maketrans(b",.", b".?" if mark else b"??"))
    # In little-endian order, a 16-bit 1 is a valid cell followed by a null separator.
    validity = np.packbits(is_number.astype("<u2").view(np.uint8), bitorder="little")
    values = wrap_strings(data, pa.py_buffer(validity)).cast(pa.float64()).buffers()[1]
    numbers = np.frombuffer(values, count=2 * ends.size)[::2].reshape(ends.shape)
    numbers[~is_number] = np.nan
    lines, lengths = first_line + np.arange(row_count), np.full(row_count, width)
    return Block(lines, lengths, text_mask, texts, numbers, None if sep in ", " else mark)


def _detect_decimal_mark(data: bytes, sep: str) -> str | None:
    """Return the mark of an early number in which it cannot separate thousands."""
    pattern = _UNAMBIGUOUS_NUMBER % ((re.escape(sep).encode(),) * 2)
    match = re.search(pattern, data[:_PROBED_BYTE_COUNT])
    return match[1].decode() if match else None
