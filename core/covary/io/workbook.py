"""Excel workbooks, in which each sheet is a table."""

from collections.abc import Collection
from contextlib import closing
from typing import Any
from warnings import warn

import numpy as np

from covary.io.contents import Content
from covary.io.grid import Block, Grid
from covary.io.input_file import InputFile
from covary.io.layout import find_table
from covary.io.numbers import is_value
from covary.io.options import FileOptions
from covary.io.reader import Reader
from covary.io.selectors import select_columns
from covary.io.text_table import TextTable
from covary.utils.optional import import_optional

_UNSAVED_VALUE = "#UNSAVED!"  # the text of a formula cell that has no cached value


class WorkbookReader(Reader):
    """Reads the visible sheets of `.xlsx` files. Formulas give their cached values."""

    def read(self, file: InputFile) -> dict[str, Content]:
        """Return a table for each sheet that holds data."""
        grids = self._read_grids(file)
        # A dropped sheet is returned unparsed, so that its name counts as found.
        contents = {
            title: Content(file=file, options=FileOptions(), member=title)
            for title in grids
            if title in self.options.drop_selectors
        }
        grids = {t: grid for t, grid in grids.items() if grid.is_filled.any() and t not in contents}
        if len(grids) > 1:
            for title in [t for t in grids if _is_prose(grids[t], self.options.side_selectors)]:
                message = f"The sheet {title!r} of {file.path} has no numbers, so is left out."
                warn(message, stacklevel=2)
                del grids[title]
        for title, grid in grids.items():
            member = title if file.member or len(grids) > 1 else None
            options = self.options.get_file_options(file, title)
            origin = Content(file=file, options=options, member=member)
            contents[title] = table = find_table(grid, origin, self.options.side_selectors)
            _refuse_unsaved_values(table, self.options.drop_selectors)
        return contents

    def _read_grids(self, file: InputFile) -> dict[str, Grid]:
        load = import_optional("openpyxl", "files", "Reading .xlsx files").load_workbook
        with (
            closing(load(file.path, read_only=True, data_only=True)) as values,
            closing(load(file.path, read_only=True)) as formulas,
        ):
            return {
                title: _read_grid(
                    values[title], formulas[title], self.options.get_file_options(file, title)
                )
                for title in file.select_members([sheet.title for sheet in values.worksheets])
                if file.member or values[title].sheet_state == "visible"
            }


def _read_grid(sheet: Any, formula_sheet: Any, options: FileOptions) -> Grid:
    for each in (sheet, formula_sheet):
        each.reset_dimensions()  # some programs record too small a size, which would cut rows off
    first_row, mark = (options.skip_rows or 0) + 1, options.decimal or "."
    rows, valueless = {}, []
    for line, cells in enumerate(sheet.iter_rows(min_row=first_row), first_row):
        rows[line] = [_format_cell(cell.value, mark) for cell in cells]
        # A formula whose cached value is the empty string has the type "str".
        valueless += [
            c for c in cells if c.value is None and c.data_type == "n" and hasattr(c, "row")
        ]
    if valueless:
        formulas = {(c.row, c.column) for row in formula_sheet for c in row if c.data_type == "f"}
        for row, column in formulas.intersection((cell.row, cell.column) for cell in valueless):
            rows[row][column - 1] = _UNSAVED_VALUE
    grid = Grid([Block.from_rows(list(rows.items()))])
    grid.lengths[:] = grid.values.shape[1]  # a sheet is never ragged
    return grid


def _format_cell(value: object, mark: str) -> str:
    if isinstance(value, float):  # in the notation of the cells that hold numbers as text
        return repr(value).removesuffix(".0").replace(".", mark)
    return "" if value is None else str(value)


def _is_prose(grid: Grid, side_selectors: Collection[str]) -> bool:
    """Return whether a sheet has neither numbers nor a requested side column."""
    names = {name.casefold() for name in (*side_selectors, _UNSAVED_VALUE)}
    *_, cells = grid.find_text_cells(*map(np.arange, grid.values.shape))
    return not any(is_value(cell) or cell.casefold() in names for cell in cells)


def _refuse_unsaved_values(table: TextTable, drop_selectors: Collection[str]) -> None:
    from openpyxl.utils import get_column_letter

    dropped = [index for selector in drop_selectors for index in select_columns(table, selector)]
    columns = np.delete(table.columns, dropped)
    rows = np.arange(table.rows[-1] + 1)
    row_indices, positions, cells = table.grid.find_text_cells(rows, columns)
    for unsaved in np.flatnonzero(cells == _UNSAVED_VALUE)[:1]:
        letter = get_column_letter(columns[positions[unsaved]] + 1)
        raise ValueError(
            f"{table}, cell {letter}{table.grid.lines[row_indices[unsaved]]} holds a formula with "
            "no cached value. Open the workbook in a spreadsheet program and save it again."
        )
