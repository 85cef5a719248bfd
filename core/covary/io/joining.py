"""Assembling the selected columns as `Views`, with the rows of all files aligned."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from warnings import warn

from covary.data.alignment import Join, align_rows
from covary.data.tables import LabeledArray, to_labeled_array
from covary.data.views import Views
from covary.io.column_roles import ColumnRoles
from covary.io.column_selection import ColumnSelection
from covary.io.contents import Matrix, Table
from covary.io.side import merge_side_columns
from covary.utils.errors import Argument, ArgumentError, ArgumentWarning


def join_views(selections: Sequence[ColumnSelection], roles: ColumnRoles, join: Join) -> Views:
    """Align the views and the side columns by their IDs or, without IDs, by position."""
    _check_distinct_names(selections)
    _check_empty_rows([table for table in roles.tables if table.ids is None])
    _check_unused_columns(selections, roles)
    arrays, index = align_rows({each.view: _to_labeled_array(each) for each in selections}, join)
    views = Views({name: array.values for name, array in arrays.items()}, join=join)
    views.index = index
    views.columns = {name: array.columns for name, array in arrays.items()}
    views.identifiers = {name: a.identifier for name, a in arrays.items() if a.identifier}
    is_reordered = any(
        each.content.ids is not None and not each.content.ids.equals(index) for each in selections
    )
    for column in roles.side_columns:
        if is_reordered and column.content.ids is None:
            raise ValueError(
                f"The views are in different row orders, and {column.content} has no IDs to say "
                "which it follows."
            )
    return Views(views, merge_side_columns(roles.side_columns, index, len(views), join == "outer"))


def _to_labeled_array(selection: ColumnSelection) -> LabeledArray:
    content = selection.content
    if isinstance(content, Matrix):
        array, names = to_labeled_array(content.values, selection.view), content.column_names
    else:
        array = content.get_numbers(selection.indices)
        names = [content.column_names[i] for i in selection.indices if content.has_header]
    if content.ids is not None and len(content.ids) != array.values.shape[0]:
        raise ValueError(f"{content} has {array.values.shape[0]} rows for {len(content.ids)} IDs.")
    columns = selection.column_names or names
    return replace(array, index=content.ids, columns=list(columns) if columns else None)


def _check_distinct_names(selections: Sequence[ColumnSelection]) -> None:
    for first, second in combinations(selections, 2):
        if first.view != second.view:
            continue
        conflict = f"{first.content} and {second.content} would both be the view {first.view!r}."
        if first.content.file is second.content.file:
            raise ValueError(
                f"{conflict} The name is for one view: pick it after a colon, as in "
                f"{first.content}."
            )
        paths = {"NAME": str(second.content)}
        raise ArgumentError(f"{conflict} Rename one: ", Argument("paths", paths, repr(paths)), ".")


def _check_empty_rows(tables: Sequence[Table]) -> None:
    """Refuse empty rows that would misalign these tables, which are matched by position."""
    as_missing, as_spacing = Argument("empty_rows", "missing"), Argument("empty_rows", "skip")
    for first, second in combinations(tables, 2):
        both_skip = first.skipped_rows and second.skipped_rows
        either_skips = first.skipped_rows or second.skipped_rows
        if (both_skip and first.skipped_rows != second.skipped_rows) or (
            either_skips and first.row_count != second.row_count
        ):
            raise ArgumentError(
                f"{first} and {second} have empty rows at different positions. Use ",
                *(as_missing, " if they are samples, or ", as_spacing, " if they are spacing."),
            )
    for table in tables:
        if table.skipped_rows:
            message = f"{table} has {len(table.skipped_rows)} empty row(s), read as spacing. "
            warn(
                ArgumentWarning(message, "If they are samples, use ", as_missing, "."), stacklevel=2
            )


def _check_unused_columns(selections: Sequence[ColumnSelection], roles: ColumnRoles) -> None:
    """Refuse to match tables by position if a column that could be their ID differs."""
    used: dict[Table | Matrix, set[int]] = defaultdict(set)
    for selection in selections:
        used[selection.content].update(selection.indices)
    first_occurrences: dict[str, tuple[Table, int]] = {}
    for table, indices in roles.tables.items():
        for index in sorted(set(indices) - used[table]):
            name = table.column_names[index]
            earlier, earlier_index = first_occurrences.setdefault(name, (table, index))
            if not name or earlier is table or (table.ids is not None and earlier.ids is not None):
                continue
            cells = list(table.preview_text(index))
            if len(set(cells)) == len(cells) and cells != list(earlier.preview_text(earlier_index)):
                raise ArgumentError(
                    f"The column {name!r} differs between {earlier} and {table}. Join the rows on ",
                    *("it with ", Argument("id", name), ", or match them by position with "),
                    *(Argument("drop", name), "."),
                )
