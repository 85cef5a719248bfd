"""Finding the title, header and body of a grid. A layout with two readings is refused."""

import re
from collections import Counter
from collections.abc import Collection
from warnings import warn

import numpy as np

from covary.io.contents import Content, MessageParts
from covary.io.formula_escaping import unescape_formula
from covary.io.grid import Grid
from covary.io.numbers import is_value
from covary.io.text import normalize_text
from covary.io.text_table import SKIP_FOOTER_ADVICE, TextTable
from covary.utils.errors import Argument, ArgumentError

TOTAL_NAME = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
_MAX_TITLE_ROWS = 100


def find_table(grid: Grid, origin: Content, side_selectors: Collection[str]) -> TextTable:
    """Return the table in the cells of `origin`. A name in `side_selectors` marks the header."""
    return _Layout(grid, origin).find_table(side_selectors)


class _Layout:
    def __init__(self, grid: Grid, origin: Content) -> None:
        self.grid, self.origin, self.options = grid, origin, origin.options

    def find_table(self, side_selectors: Collection[str]) -> TextTable:
        grid, options = self.grid, self.options
        is_nonempty = np.einsum("ij->i", grid.is_filled)  # `any` is slower along short rows
        rows = self._remove_geo_metadata(np.flatnonzero(is_nonempty))
        rows = rows[: max(len(rows) - (options.skip_footer or 0), 0)]
        if not len(rows):
            raise ValueError(f"{self.origin} is empty.")
        rows = rows[self._count_title_rows(rows[:_MAX_TITLE_ROWS], side_selectors) :]
        top, has_header = rows[0], self._is_header(rows[0])
        rows = rows[has_header:]
        if not len(rows):
            raise ValueError(f"{self.origin} has a header and no rows.")

        names, columns = self._find_columns(top, rows, has_header)
        start = top + has_header
        skipped_rows = np.flatnonzero(~is_nonempty[start : rows[-1]]).tolist()
        if options.empty_rows == "missing":
            stop = len(grid.lines) if options.skip_footer is None else rows[-1] + 1
            rows = np.arange(start, stop)
        if options.skip_footer is None:
            self._refuse_totals(rows)
        return TextTable(
            **vars(self.origin),
            column_names=names,
            row_count=len(rows),
            has_header=has_header,
            has_row_names=has_header and not names[0] and len(names) > 1,
            skipped_rows=() if options.empty_rows else tuple(skipped_rows),
            grid=grid,
            rows=rows,
            columns=columns,
        )

    def _get_row(self, row: int, is_exact: bool = False) -> list[str]:
        columns = np.arange(self.grid.values.shape[1])
        return list(self.grid.get_text(np.array([row]), columns, is_exact)[0])

    def _get_column(self, rows: np.ndarray, column: int) -> list[str]:
        return list(self.grid.get_text(rows, np.array([column]), is_exact=False)[:, 0])

    def _format_location(self, row: int) -> str:
        return f"{self.origin}, {self.grid.format_line(row)}"

    def _suggest_skipping(self, row: int) -> MessageParts:
        return "count the lines above it, as in ", Argument("skip_rows", int(self.grid.lines[row]))

    def _remove_geo_metadata(self, rows: np.ndarray) -> np.ndarray:
        """Remove the lines around the table of a GEO series matrix, which all start with `!`."""
        if not len(rows) or not self._get_column(rows[:1], 0)[0].lower().startswith("!series_"):
            return rows
        cells = self._get_column(rows, 0)
        is_series_matrix = "!series_matrix_table_begin" in cells
        return rows[[not (is_series_matrix and cell.startswith("!")) for cell in cells]]

    def _count_title_rows(self, rows: np.ndarray, side_selectors: Collection[str]) -> int:
        """Count the leading rows with one cell of text, if a header follows them."""
        if self.options.skip_rows is not None or self.options.header is False:
            return 0
        is_filled = self.grid.is_filled[rows]
        if (has_several := is_filled.sum(axis=1) > 1).any():
            count = int(has_several.argmax())
            # R writes the header of one named column as `"","name"`.
            above, below = (np.flatnonzero(row).tolist() for row in is_filled[[count - 1, count]])
            count -= bool(count and above == below[1:])
        else:  # in a single column, only its name or Excel's `sep=` line tells a title from it
            cells = ["".join(self._get_row(row)).casefold() for row in rows]
            names = {name.casefold() for name in side_selectors}
            has_directive = len(cells) > 1 and cells[0].startswith("sep=")
            count = next((i for i, cell in enumerate(cells) if cell in names), int(has_directive))
        if not count or any(is_value(c) for row in rows[: count + 1] for c in self._get_row(row)):
            return 0
        title = "".join(self._get_row(rows[0]))
        warn(
            f"{self._format_location(rows[count])} is read as the header, and what is above it "
            f"({title[:40]!r}) as a title.",
            stacklevel=2,
        )
        return count

    def _is_header(self, row: int) -> bool:
        if self.options.header is not None:
            return self.options.header
        cells, id_name = self._get_row(row), self.options.id
        value = next(filter(is_value, cells), None)
        if value is None or (id_name and id_name in cells and not is_value(id_name)):
            return True
        raise ArgumentError(
            f"{self._format_location(row)} holds {value!r}, so it may be data or column names. "
            "Say which ",
            *("with ", Argument("header", False), " or ", Argument("header", True)),
            *("; if the table starts further down, ", *self._suggest_skipping(row), "."),
        )

    def _find_columns(
        self, top: int, rows: np.ndarray, has_header: bool
    ) -> tuple[list[str], np.ndarray]:
        """Return the names and the grid indices of the table's columns."""
        is_filled = self.grid.is_filled[rows[0] : rows[-1] + 1].any(axis=0)
        width = self._get_width(top, rows, int(np.flatnonzero(is_filled)[-1]) + 1, has_header)
        names = [""] * width
        if has_header:
            header = self._get_row(top, is_exact=True)[:width]
            names = [normalize_text(unescape_formula(name)) for name in header]
            if self.grid.lengths[top] < width:
                self._check_row_names(rows)
                names = ["", *names[:-1]]
        # Spreadsheets leave empty columns around a table. Without a header, one inside it is data.
        columns = np.flatnonzero(is_filled[:width] | list(map(bool, names)))
        if not has_header:
            return [""] * (columns[-1] + 1 - columns[0]), np.arange(columns[0], columns[-1] + 1)
        names = [names[column] for column in columns]
        if self.options.header is None and "" in names[1:]:
            raise ArgumentError(
                f"{self._format_location(top)} has no name for column "
                f"{columns[names.index('', 1)] + 1}. ",
                *("If the header is further down, ", *self._suggest_skipping(top)),
                *("; if this is it, use ", Argument("header", True), "."),
            )
        return names, columns

    def _get_width(self, top: int, rows: np.ndarray, body_width: int, has_header: bool) -> int:
        """Return the number of columns. Rows may differ only by empty cells after the last."""
        grid = self.grid
        top_length, lengths = int(grid.lengths[top]), grid.lengths[rows]
        if has_header and body_width > top_length and (lengths == top_length + 1).all():
            return body_width  # R's write.table leaves the row names out of the header
        width = max(int(np.flatnonzero(grid.is_filled[top])[-1]) + 1, min(top_length, body_width))
        ragged = np.flatnonzero((lengths < width) | grid.is_filled[rows, width:].any(axis=1))
        if not len(ragged):
            return width
        usual_length = Counter(lengths.tolist()).most_common(1)[0][0]
        advice: MessageParts = ("Correct that line, quoting any cell that holds the separator",)
        if usual_length != top_length:
            line_count = int(grid.lines[rows[np.argmax(lengths == usual_length)]]) - 1
            advice = ("If the table starts further down, use ", Argument("skip_rows", line_count))
        elif len(ragged) == len(rows) - ragged[0]:
            advice = ("If the table ends above it, use ", Argument("skip_footer", len(ragged)))
        raise ArgumentError(
            f"{self._format_location(rows[ragged[0]])} has {lengths[ragged[0]]} cells, but line "
            f"{grid.lines[top]} has {top_length}. ",
            *(*advice, "; for another separator, use ", Argument("sep", ";"), " or the like."),
        )

    def _check_row_names(self, rows: np.ndarray) -> None:
        """Refuse an extra first column of numbers, unless it counts from 1 or is the ID."""
        cells = self._get_column(rows, 0)
        is_counter = cells == [str(number + 1) for number in range(len(cells))]
        if not is_counter and self.options.id != "@1" and all(map(is_value, cells)):
            raise ArgumentError(
                f"{self._format_location(rows[0])} has one cell more than the header. "
                "If the first column ",
                *("holds row names, use ", Argument("id", "@1"), "; if these are decimal commas, "),
                *("use ", Argument("sep", ";"), "; otherwise add the missing name."),
            )

    def _refuse_totals(self, rows: np.ndarray) -> None:
        for column, cell in enumerate(self._get_row(rows[-1])):
            if TOTAL_NAME.fullmatch(cell) and cell not in self._get_column(rows[:-1], column):
                raise ArgumentError(
                    f"{self._format_location(rows[-1])} looks like a row of totals ({cell!r}). ",
                    *SKIP_FOOTER_ADVICE,
                )
