"""A table in a text file or a sheet, whose cells are interpreted once their column has a role."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from covary.data.tables import LabeledArray, to_labeled_array
from covary.io.contents import MessageParts, Table, suggest_roles
from covary.io.formula_escaping import unescape_formula
from covary.io.grid import Grid
from covary.io.numbers import DECORATED_NUMBER, MISSING, CellParseError, is_value, parse_cells
from covary.io.text import normalize_text
from covary.utils.errors import Argument, ArgumentError

SKIP_FOOTER_ADVICE: MessageParts = (
    *("Leave it out with ", Argument("skip_footer", 1)),
    *(", or keep it with ", Argument("skip_footer", 0), "."),
)
_MIN_SUMMED_ROWS = 3  # with fewer rows above it, the last row may be their sum by chance
_ACCOUNTING_NEGATIVE = re.compile(r"\(([\d.,]+)\)|([\d.,]+)-")
_POSSIBLE_ID_NAME = re.compile(r"(?i).*id|index|unnamed.*")


@dataclass(kw_only=True, eq=False)
class TextTable(Table):
    """A rectangular selection of a `Grid`.

    Attributes:
        grid: The cells.
        rows: The grid index of each row, or of each grid column if the table is transposed.
        columns: The grid index of each column, likewise. The first is unused if transposed.
        sample_names: The file's column names if the table is transposed. They are its column 0.
    """

    grid: Grid
    rows: np.ndarray
    columns: np.ndarray
    sample_names: np.ndarray | None = None

    def format_location(self, row: int) -> str:
        """Describe where a row is in the file."""
        if self.sample_names is not None:
            return f"{self}, column {self.rows[row] + 1}"
        return f"{self}, {self.grid.format_line(self.rows[row])}"

    def get_text(self, index: int) -> np.ndarray:
        """Return a column exactly as it is written, apart from escapes and Unicode form."""
        cells = self._get_cells(index, slice(None), is_exact=True)
        joined = "".join(cells)
        if joined.isascii() and "'" not in joined:  # the usual case needs no loop
            return cells
        return np.array([normalize_text(unescape_formula(cell)) for cell in cells], object)

    def preview_text(self, index: int, rows: slice = slice(None)) -> np.ndarray:
        """Return some rows of a column as text, in which numbers may be reformatted."""
        return self._get_cells(index, rows, is_exact=False)

    def get_classes(self, index: int) -> np.ndarray:
        """Return a column as numbers if that merges no classes, and otherwise as text."""
        cells = self.get_text(index)
        if all(is_value(cell) for cell in set(cells) if cell):
            values = self._parse_columns([index])[:, 0].copy()
            is_known = ~np.isnan(values)
            if len(set(values[is_known])) == len(set(cells[is_known])):  # 07 is not 7
                return values.astype(np.int64) if _is_integral(values) else values
        cells[cells == ""] = None
        return cells

    def get_numbers(self, indices: list[int]) -> LabeledArray:
        """Return columns as float64, or raise `ValueError` for the first cell that is invalid."""
        values = self._parse_columns(indices)
        self._refuse_sums(values)
        return LabeledArray(values, identifier=self._find_identifier(values, indices))

    def transpose(self, name_index: int | None, sample_indices: list[int]) -> Self:
        """Return the transposed table, which shares the grid. See `Table.transpose`."""
        names = [""] * self.row_count if name_index is None else self.get_text(name_index)
        return replace(
            self,
            column_names=["", *names],
            row_count=len(sample_indices),
            has_header=name_index is not None,
            has_row_names=True,
            skipped_rows=(),
            rows=self.columns[sample_indices],
            columns=np.r_[0, self.rows],
            sample_names=np.array(self.column_names, object)[sample_indices],
        )

    def _to_grid(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Swap a pair between the table's axes and the grid's."""
        return (rows, columns) if self.sample_names is None else (columns, rows)

    def _get_cells(self, index: int, rows: slice, is_exact: bool) -> np.ndarray:
        if self.sample_names is not None and index == 0:
            return self.sample_names[rows].copy()
        selection = self._to_grid(self.rows[rows], self.columns[[index]])
        return self.grid.get_text(*selection, is_exact).ravel()

    def _parse_columns(self, indices: list[int]) -> np.ndarray:
        """Parse the cells that are still text, and put them among the grid's numbers."""
        if self.sample_names is not None and 0 in indices:
            raise ValueError(f"The first column of {self}, once transposed, holds sample names.")
        selection = self._to_grid(self.rows, self.columns[indices])
        values = self.grid.get_values(*selection)
        grid_rows, grid_columns, cells = self.grid.find_text_cells(*selection)
        rows, columns = self._to_grid(grid_rows, grid_columns)
        if len(self.grid.decimal_marks) > 1:
            raise ValueError(f"{self} has both decimal points and decimal commas. Use one mark.")
        known_mark = min(self.grid.decimal_marks, default=None)
        oriented_values = values if self.sample_names is None else values.T

        def may_group_with_points() -> bool:
            """Look for semicolons, or for a number such as `987` in a column with `1.234`."""
            if self.grid.sep in (",", " ", None):
                return False
            has_point = np.array(["." in cell for cell in cells], bool)
            pointed = np.unique(columns[has_point])
            is_integer = ~has_point & ~np.isin(cells, MISSING) & np.isin(columns, pointed)
            has_integer = is_integer.any() or not np.isnan(oriented_values[:, pointed]).all()
            return bool(self.grid.sep == ";" or has_integer)

        try:
            numbers = parse_cells(cells, self.options.decimal, known_mark, may_group_with_points)
        except CellParseError as error:
            row, index = rows[error.position], indices[columns[error.position]]
            cell = str(cells[error.position])
            line = self.grid.format_line(selection[0][grid_rows[error.position]])
            names = self.sample_names
            column = self.get_selector(index) if names is None else names[row]
            raise ArgumentError(
                f"{self}, {line}, column {column!r}: {cell[:40]!r} ",
                *self._explain_cell(cell, row, index, error.is_ambiguous),
            ) from None
        values[grid_rows, grid_columns] = numbers
        return oriented_values

    def _explain_cell(self, cell: str, row: int, index: int, is_ambiguous: bool) -> MessageParts:
        if is_ambiguous:
            return (
                "may be thousands or a fraction. Give the decimal mark: ",
                *(Argument("decimal", "."), " or ", Argument("decimal", ","), "."),
            )
        if is_value(cell):
            return ("has another decimal mark than the table is read with. Use one mark.",)
        if match := _ACCOUNTING_NEGATIVE.fullmatch(cell):
            number = match[1] or match[2]
            return (f"is a negative number in accounting notation. Write it as -{number}.",)
        column = set(self.preview_text(index)).difference(MISSING)
        words = {text for text in column if not is_value(text)}
        first_row = self.grid.get_text(*self._to_grid(self.rows[:1], self.columns), False).ravel()
        advice: MessageParts = ("Write it plainly, or as NA if it is missing.",)
        if self.grid.sep and set(cell) & set(";\t|, " if len(self.columns) == 1 else ";\t|"):
            advice = ("If it is several cells, use ", Argument("sep", ";"), " or the like.")
        elif (DECORATED_NUMBER.fullmatch(cell) and not cell[0].isdigit()) or cell.endswith("%"):
            advice = ("Remove the symbols around the number, or write NA if it is missing.",)
        elif len(words) > 1 or words == column:
            advice = suggest_roles(self.get_selector(index))
        elif row == 0 and self.sample_names is None and not any(map(is_value, first_row)):
            line_count = int(self.grid.lines[self.rows[0]]) - 1
            advice = (
                *("If this is the header, use ", Argument("skip_rows", line_count)),
                "; if it is a row of units, delete it.",
            )
        return ("is not a number. ", *advice)

    def _refuse_sums(self, values: np.ndarray) -> None:
        is_settled = self.options.skip_footer is not None or self.sample_names is not None
        if is_settled or len(values) <= _MIN_SUMMED_ROWS:
            return
        exceeds_terms = False
        for column in np.flatnonzero(np.isfinite(values[-1])):
            last, terms = values[-1, column], np.nan_to_num(values[:-1, column], posinf=0, neginf=0)
            if not np.isclose(last, terms.sum(), rtol=1e-3, atol=0):  # sums are often rounded
                return
            exceeds_terms |= abs(last) > abs(terms).max()
        if exceeds_terms:
            location = self.format_location(-1)
            raise ArgumentError(
                f"{location} is the sum of the rows above it. ", *SKIP_FOOTER_ADVICE
            )

    def _find_identifier(self, values: np.ndarray, indices: list[int]) -> str | None:
        """Apply the DataFrame rule for a numeric ID to the columns that are written as integers."""
        names = [self.column_names[index] for index in indices]
        candidates = {
            name: column.astype(np.int64) if _is_integral(column) else column
            for position, name in enumerate(names)
            if position == 0 or _POSSIBLE_ID_NAME.fullmatch(name)
            for column in [values[:, position]]
        }
        name = to_labeled_array(pd.DataFrame(candidates), self.name).identifier
        if name is None or all(map(str.isdigit, self.get_text(indices[names.index(name)]))):
            return name
        return None


def _is_integral(values: np.ndarray) -> bool:
    return values[0].is_integer() and bool(
        ((abs(values) < 2**53) & (values == values.round())).all()
    )
