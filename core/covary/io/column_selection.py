"""Which columns of which table form each view."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from covary.io.column_roles import ColumnRoles
from covary.io.contents import Matrix, Table
from covary.io.selectors import refuse_unknown_column, select_columns


@dataclass(frozen=True)
class ColumnSelection:
    """The source of one view.

    Attributes:
        view: The view's name.
        content: The table or matrix.
        indices: The columns, if it is a table.
        column_names: The names to give them, if not their own.
    """

    view: str
    content: Table | Matrix
    indices: list[int] = field(default_factory=list)
    column_names: Sequence[str | int] | None = None


def select_views(roles: ColumnRoles, views: Mapping[str, Sequence[str]]) -> list[ColumnSelection]:
    """Select the views that `views` defines by columns, and every other table or matrix whole."""
    selections = []
    owners: dict[tuple[Table, int], str] = {}
    for view, selectors in views.items():
        table, indices = _find_view(view, selectors, roles.tables)
        selections.append(ColumnSelection(view, table, indices))
        for index in indices:
            if (owner := owners.setdefault((table, index), view)) != view:
                raise ValueError(
                    f"The column {table.get_selector(index)!r} is in both {owner!r} and "
                    f"{view!r}, which would then correlate perfectly. Keep it in one."
                )
    split_tables = {selection.content for selection in selections}
    for table, indices in roles.tables.items():
        if table not in split_tables:
            roles.remove_trailing_text(table)
            selections += [ColumnSelection(table.name, table, indices)] if indices else []
    return selections + [ColumnSelection(matrix.name, matrix) for matrix in roles.matrices]


def _find_view(
    view: str, selectors: Sequence[str], tables: Mapping[Table, list[int]]
) -> tuple[Table, list[int]]:
    """Return the one table that all the selectors match, and its selected unassigned columns."""
    matches = {table: [select_columns(table, each) for each in selectors] for table in tables}
    for position, selector in enumerate(selectors):
        if not any(lists[position] for lists in matches.values()):
            names = [name for table in tables for name in table.column_names]
            refuse_unknown_column(selector, names, "No table has a")
    candidates = [table for table, lists in matches.items() if all(lists)]
    if len(candidates) > 1:
        candidates = [table for table in candidates if table.name == view] or candidates
    if len(candidates) != 1:
        where = " and in ".join(map(str, candidates)) or "different tables"
        raise ValueError(f"The columns of the view {view!r} are in {where}. They must be in one.")
    table, unassigned = candidates[0], set(tables[candidates[0]])
    indices = [index for indices in matches[table] for index in indices if index in unassigned]
    if not indices:
        raise ValueError(f"Every column of the view {view!r} is an ID, a side column or dropped.")
    return table, list(dict.fromkeys(indices))
