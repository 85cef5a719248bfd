"""Identifying what is not a measurement: IDs, side columns and dropped columns."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from warnings import warn

import numpy as np
import pandas as pd
from scipy import sparse

from covary.data.confounds import CENTER_WITHIN, CONFOUNDS
from covary.data.side import CATEGORICAL
from covary.io.contents import Content, Matrix, Table, suggest_roles
from covary.io.selectors import refuse_unknown_column, select_columns
from covary.io.side import SideColumn
from covary.io.text import create_index, to_text
from covary.utils.errors import Argument, ArgumentError, ArgumentWarning

# What benchmark files call their classes. `Y` is as often a second view, so its values decide.
_LABEL_NAME = re.compile(
    r"(.*[./])?(gt|gnd|.*truth|.*labels?|(?P<ambiguous>y|class|target))\d*", re.IGNORECASE
)


class ColumnRoles:
    """Takes each file's contents in turn, and keeps what remains to become views.

    Args:
        side: The selectors of each side column, by its name.
        drop: The selectors of the columns and members to leave out.

    Attributes:
        tables: Each table, with the indices of its columns that have no other role.
        matrices: The matrices that have no other role.
        side_columns: The side columns. Several files may hold the same one.
    """

    def __init__(self, side: Mapping[str, Sequence[str]], drop: Sequence[str]) -> None:
        self.side, self.drop = side, drop
        self.tables: dict[Table, list[int]] = {}
        self.matrices: list[Matrix] = []
        self.side_columns: list[SideColumn] = []
        self._unmatched = {*drop, *(name for names in side.values() for name in names)}
        self._known_names: list[str] = []

    def add_file(self, contents: Sequence[Content]) -> None:
        """Assign roles within one file's tables and matrices."""
        contents = [content for content in contents if not self._is_named(content, self.drop)]
        for table in contents:
            if isinstance(table, Table):
                self._add_table(table)
        matrices = [content for content in contents if isinstance(content, Matrix)]
        if (id_matrix := next(filter(_holds_ids, matrices), None)) is not None:
            ids = create_index(
                to_text(id_matrix.values), id_matrix.name, lambda row: f"{id_matrix}, row {row + 1}"
            )
            matrices.remove(id_matrix)
            for matrix in matrices:
                matrix.ids = ids
        for matrix in matrices:
            self._add_matrix(matrix)

    def get_row_counts(self) -> set[int]:
        """Return the numbers of samples that tables, IDs and side columns imply."""
        counts = {table.row_count for table in self.tables}
        counts |= {len(matrix.ids) for matrix in self.matrices if matrix.ids is not None}
        return counts | {max(column.values.shape) for column in self.side_columns}

    def check_selectors_matched(self) -> None:
        """Raise `ValueError` if a side or drop selector matched nothing in any file."""
        if self._unmatched:
            refuse_unknown_column(min(self._unmatched), self._known_names, "No file has a")

    def remove_trailing_text(self, table: Table) -> None:
        """Leave out text columns that follow the numbers, such as remarks, if the IDs are known."""
        indices = self.tables[table]
        trailing = list(takewhile(table.is_text_column, reversed(indices)))[::-1]
        is_useful = trailing != indices or any(c.content is table for c in self.side_columns)
        if trailing and is_useful and table.ids is not None:
            selectors = table.format_selectors(trailing)
            warning = ArgumentWarning(
                f"These columns of {table} hold text, so are left out: {selectors}. If one holds ",
                *("classes, use ", Argument("label", table.get_selector(trailing[0])), "."),
            )
            warn(warning, stacklevel=4)
            del indices[-len(trailing) :]

    def _add_table(self, table: Table) -> None:
        self._known_names += table.column_names
        assigned = {0} if table.has_row_names else set()
        id_indices = select_columns(table, table.options.id)[:1]
        if table.options.id and not id_indices and not table.has_row_names:
            refuse_unknown_column(table.options.id, table.column_names, f"{table} has no ID")
        self._unmatched -= set(table.applied_selectors)
        dropped = self._select_indices(
            table, [s for s in self.drop if s not in table.applied_selectors]
        )
        for index in id_indices or assigned - set(dropped):
            set_ids(table, index)
        assigned.update(id_indices, dropped)
        for role, selectors in self.side.items():
            if indices := self._select_indices(table, selectors):
                assigned.update(indices)
                if role in (*CATEGORICAL, CENTER_WITHIN):
                    values = np.column_stack([table.get_classes(index) for index in indices])
                elif role == CONFOUNDS and any(map(table.is_text_column, indices)):
                    values = np.column_stack([_get_confound(table, index) for index in indices])
                else:
                    values = np.array(table.get_numbers(indices).values, np.float64)
                self.side_columns.append(SideColumn(role, table, values))
        if table.annotated_matrix:
            table.annotated_matrix.ids = table.ids
        else:
            self.tables[table] = [i for i in range(len(table.column_names)) if i not in assigned]

    def _add_matrix(self, matrix: Matrix) -> None:
        self._known_names.append(matrix.name)
        roles = [role for role, names in self.side.items() if self._is_named(matrix, names)]
        is_declared_view = matrix.column_names or (matrix.file.view_name and matrix.file.member)
        if not roles and matrix.member and not is_declared_view:
            if _is_label(matrix):
                if "label" in self.side:
                    return
                roles = ["label"]
            elif matrix.is_text and not matrix.file.member:  # titles and notes
                return
            elif not matrix.file.member and _is_integer_vector(matrix):
                raise ArgumentError(
                    f"{matrix} is one column of integers. ",
                    *suggest_roles(matrix.member),
                    " If it is a view, select each view after a colon.",
                )
        self.side_columns += [SideColumn(role, matrix, _to_dense(matrix)) for role in roles]
        if not roles:
            self.matrices.append(matrix)

    def _select_indices(self, table: Table, selectors: Sequence[str]) -> list[int]:
        matches = {selector: select_columns(table, selector) for selector in selectors}
        self._unmatched -= {selector for selector, indices in matches.items() if indices}
        return list(dict.fromkeys(index for indices in matches.values() for index in indices))

    def _is_named(self, content: Content, names: Sequence[str]) -> bool:
        """Return whether one of the names refers to this whole matrix or sheet."""
        name = content.member or (content.name if isinstance(content, Matrix) else None)
        if name in names:
            self._unmatched.discard(name)
        return name in names


def set_ids(table: Table, index: int) -> None:
    """Make one column the table's row IDs."""
    ids = table.get_text(index)
    if table.options.header is not False or any(ids):  # transposed, no header means no IDs
        table.ids = create_index(ids, table.column_names[index], table.format_location)


def _get_confound(table: Table, index: int) -> np.ndarray:
    """Return a column of categories or of numbers, as objects."""
    if table.is_text_column(index):
        return table.get_classes(index).astype(object)
    return np.asarray(table.get_numbers([index]).values, object)


def _holds_ids(matrix: Matrix) -> bool:
    if matrix.options.id:
        return matrix.member == matrix.options.id
    return matrix.member == "id" and matrix.is_text  # as `write_table` names them


def _is_label(matrix: Matrix) -> bool:
    match = _LABEL_NAME.fullmatch(matrix.member or "")
    return bool(match and (not match["ambiguous"] or matrix.is_text or _is_integer_vector(matrix)))


def _is_integer_vector(matrix: Matrix) -> bool:
    if not matrix.is_vector or matrix.values.dtype.kind not in "fiub":
        return False
    values = _to_dense(matrix).astype(np.float64)
    return bool(((values == values.round()) | pd.isna(values)).all())


def _to_dense(matrix: Matrix) -> np.ndarray:
    if matrix.is_text:
        return to_text(matrix.values)
    return matrix.values.toarray() if sparse.issparse(matrix.values) else np.array(matrix.values)
