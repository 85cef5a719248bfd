"""Matching files to the views of a fitted model: by name or by columns, never by order."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NoReturn
from warnings import warn

from covary.io.column_roles import ColumnRoles, set_ids
from covary.io.column_selection import ColumnSelection
from covary.io.contents import Content, Table
from covary.io.numbers import is_value
from covary.io.text import normalize_text
from covary.utils.errors import Argument, ArgumentError

type FeatureNames = Mapping[str, Sequence[str | int] | None]


def match_views(roles: ColumnRoles, feature_names: FeatureNames) -> list[ColumnSelection]:
    """Select those of a model's views that the files hold.

    Args:
        roles: The files' tables and matrices.
        feature_names: By view, the model's column names, or `None` if it was fitted on an array.
    """
    selections = []
    for table, indices in roles.tables.items():
        if indices:
            matched = _match_table(table, indices, feature_names)
            used = {index for selection in matched for index in selection.indices}
            _handle_unused_columns(table, [index for index in indices if index not in used])
            selections += matched
    for matrix in roles.matrices:
        available = set(matrix.column_names or ())
        views = [view for view, names in feature_names.items() if names and available >= set(names)]
        if matrix.name in feature_names:
            views = [matrix.name]
        elif len(views) != 1 or matrix.file.view_name:
            _refuse_unmatched(matrix, feature_names)
        selections.append(ColumnSelection(views[0], matrix))
    return selections


def _match_table(
    table: Table, indices: list[int], feature_names: FeatureNames
) -> list[ColumnSelection]:
    matches = {
        view: columns
        for view, names in feature_names.items()
        if names and table.has_header and (columns := _find_columns(table, indices, names))
    }
    if table.name in matches:
        return [ColumnSelection(table.name, table, matches[table.name], feature_names[table.name])]
    if table.name in feature_names:
        if matches and not table.file.view_name:
            raise ArgumentError(
                f"{table} is named after the view {table.name!r}, but has the columns of ",
                *(f"{next(iter(matches))!r}. Say which it is: ", _name_view(table), "."),
            )
        if table.has_header and (names := feature_names[table.name]):
            absent = next((n for n in names if not _find_columns(table, indices, [n])), None)
            problem = "repeats column names" if absent is None else f"lacks the column {absent!r}"
            raise ValueError(f"{table} {problem} of the view {table.name!r}.")
        return [ColumnSelection(table.name, table, indices)]
    used = [index for columns in matches.values() for index in columns]
    if len(set(used)) < len(used):  # the views share names, so only an exact match is accepted
        matches = {
            view: columns for view, columns in matches.items() if set(columns) == set(indices)
        }
        matches = matches if len(matches) == 1 else {}
    if not matches or table.file.view_name:
        _refuse_unmatched(table, feature_names)
    return [ColumnSelection(view, table, matches[view], feature_names[view]) for view in matches]


def _find_columns(table: Table, indices: list[int], names: Sequence[str | int]) -> list[int] | None:
    """Return the index of each name among these columns, if each matches exactly one."""
    expected = [normalize_text(str(name)) for name in names]
    if expected == [table.column_names[index] for index in indices]:
        return indices
    for fold in (str, str.casefold):
        indices_by_name: dict[str, list[int]] = {}
        for index in indices:
            indices_by_name.setdefault(fold(table.column_names[index]), []).append(index)
        matches = [indices_by_name.get(fold(name), []) for name in expected]
        unique_matches = [match[0] for match in matches if len(match) == 1]
        if len(set(unique_matches)) == len(expected):
            return unique_matches
    return None


def _handle_unused_columns(table: Table, unused: list[int]) -> None:
    """Take a column that could be the ID as such, if it is first or alone, and list the rest."""
    if table.ids is None:
        candidates = list(islice((index for index in unused if _could_be_ids(table, index)), 2))
        if len(candidates) == 1 or candidates[:1] == [0]:
            set_ids(table, candidates[0])
            unused.remove(candidates[0])
    if unused:
        selectors = table.format_selectors(unused)
        warn(f"The model does not use these columns of {table}: {selectors}.", stacklevel=2)


def _could_be_ids(table: Table, index: int) -> bool:
    def has_fraction(cells: Iterable[str]) -> bool:
        return any(("." in cell or "," in cell) and is_value(cell) for cell in cells)

    if has_fraction(table.preview_text(index, slice(3))):  # decides most columns
        return False
    cells = set(table.preview_text(index)) - {""}
    return len(cells) == table.row_count and not has_fraction(cells)


def _name_view(content: Content) -> Argument:
    paths = {"VIEW": str(content)}
    return Argument("paths", paths, repr(paths))


def _refuse_unmatched(content: Content, feature_names: FeatureNames) -> NoReturn:
    views = ", ".join(feature_names)
    if content.file.view_name:
        raise ValueError(f"The model has no view {content.name!r}; its views are {views}.")
    raise ArgumentError(
        f"Neither the name nor the columns of {content} tell which of the model's views it is ",
        *(f"({views}). Say which: ", _name_view(content), "."),
    )
