"""The cells of a text file or a sheet: a float matrix, plus the cells that are still text."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

type NumberedRow = tuple[int, list[str]]


@dataclass
class Block:
    """Consecutive rows of a file.

    Attributes:
        lines: The line number of each row, from 1.
        lengths: The number of cells in each row.
        text_mask: Which cells are text, of shape (n_rows, n_columns).
        texts: Those cells, row by row.
        numbers: The parsed cells, in the same shape, with NaN elsewhere.
        decimal_mark: The decimal mark of the parsed cells, if any has one.
    """

    lines: np.ndarray
    lengths: np.ndarray
    text_mask: np.ndarray
    texts: pa.Array
    numbers: np.ndarray = field(default_factory=lambda: np.empty((1, 0)))
    decimal_mark: str | None = None

    @classmethod
    def from_rows(cls, rows: Sequence[NumberedRow]) -> Self:
        """Store every cell as text."""
        lines, lengths = np.array([(line, len(row)) for line, row in rows], int).reshape(-1, 2).T
        texts = pa.array([cell for _, row in rows for cell in row], pa.string())
        return cls(lines, lengths, np.arange(lengths.max(initial=0)) < lengths[:, None], texts)


class Grid:
    """All rows of a file. `rows` and `columns` are arrays of indices.

    Args:
        blocks: At least one block. Each is copied and released, so that the numbers are held once.
        sep: The separator, or `None` for a sheet.
        iter_rows: Reads the rows again as text, for the rare cell that was parsed as a number
            and turns out to be an ID or a class.
        estimated_cell_count: How many cells to allocate at once, which is faster than growing.

    Attributes:
        values: The parsed numbers, of shape (n_rows, n_columns), with NaN elsewhere.
        is_filled: Which cells are not empty, in the same shape.
        lines: The line number of each row.
        lengths: The number of cells in each row.
        decimal_marks: The decimal marks of the parsed numbers.
    """

    def __init__(
        self,
        blocks: Iterable[Block],
        sep: str | None = None,
        iter_rows: Callable[[], Iterable[NumberedRow]] = list,
        estimated_cell_count: int = 0,
    ) -> None:
        self.values, self.decimal_marks, self.sep = np.empty((0, 0)), set[str](), sep
        self._iter_rows, self._estimated_cell_count = iter_rows, estimated_cell_count
        row_count, parts, texts = 0, [], []
        for block in blocks:
            self._store_numbers(block, row_count)
            rows, columns = np.divmod(np.flatnonzero(block.text_mask), block.text_mask.shape[1])
            lines, lengths = block.lines.astype(np.int32), block.lengths.astype(np.int32)
            parts.append((lines, lengths, rows + row_count, columns))
            texts.append(block.texts.cast(pa.large_string()))
            row_count += len(block.lines)
        self.values = self.values[:row_count]  # the rest was never written, so takes no memory
        self.lines, self.lengths, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        self._texts = pc.utf8_trim_whitespace(pa.concat_arrays(texts))
        has_text = np.asarray(pc.binary_length(self._texts)) > 0
        self._texts = self._texts.filter(has_text)
        self._text_indices = (rows * self.values.shape[1] + columns)[has_text]  # flat, ascending
        self.is_filled = self.values == self.values  # not NaN, without a second mask
        self.is_filled.flat[self._text_indices] = True

    def _store_numbers(self, block: Block, start: int) -> None:
        stop, width = start + len(block.lines), block.text_mask.shape[1]
        if width > self.values.shape[1]:
            previous = self.values[:start]
            self.values = np.empty((max(stop, self._estimated_cell_count // width), width))
            self.values[:start] = np.nan
            self.values[:start, : previous.shape[1]] = previous
        if stop > len(self.values):
            self.values.resize((stop, self.values.shape[1]), refcheck=False)  # in place
        self.values[start:stop, : block.numbers.shape[1]] = block.numbers
        self.values[start:stop, block.numbers.shape[1] :] = np.nan
        self.decimal_marks.update(block.decimal_mark or ())

    def format_line(self, row: int) -> str:
        """Describe where a row is in the file."""
        return f"{'line' if self.sep else 'row'} {self.lines[row]}"

    def get_text(self, rows: np.ndarray, columns: np.ndarray, is_exact: bool) -> np.ndarray:
        """Return cells as an object array of strings.

        A parsed number is read from the file again if `is_exact`, and otherwise formatted anew.
        """
        indices = rows[:, None] * self.values.shape[1] + columns
        positions = np.searchsorted(self._text_indices, indices)
        is_text = positions < len(self._texts)
        is_text[is_text] = self._text_indices[positions[is_text]] == indices[is_text]
        cells = np.full(indices.shape, "", object)
        cells[is_text] = self._texts.take(positions[is_text])
        is_parsed = self.is_filled.flat[indices] & ~is_text
        if not is_exact:
            numbers = self.values.flat[indices[is_parsed]].tolist()
            cells[is_parsed] = [repr(number).removesuffix(".0") for number in numbers]
        elif is_parsed.any():
            cells_by_line = dict(zip(self.lines[rows].tolist(), cells, strict=True))
            for line, row in self._iter_rows():
                if line in cells_by_line:
                    cells_by_line[line][:] = ["".join(row[c : c + 1]).strip() for c in columns]
        return cells

    def find_text_cells(
        self, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the unparsed cells' positions in `rows` and in `columns`, and their text."""
        row_positions, column_positions = (np.full(size, -1) for size in self.values.shape)
        row_positions[rows], column_positions[columns] = map(np.arange, (len(rows), len(columns)))
        rows, columns = np.divmod(self._text_indices, self.values.shape[1])
        rows, columns = row_positions[rows], column_positions[columns]
        is_selected = (rows >= 0) & (columns >= 0)
        return rows[is_selected], columns[is_selected], np.asarray(self._texts.filter(is_selected))

    def get_values(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the parsed numbers, without a copy if both selections are consecutive."""
        return self.values[_to_slice(rows)][:, _to_slice(columns)]


def _to_slice(indices: np.ndarray) -> slice | np.ndarray:
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices
