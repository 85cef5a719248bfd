"""Matching rows across views by their labels, and columns by their names."""

from collections import Counter
from collections.abc import Mapping
from functools import reduce
from typing import Any, Literal

import numpy as np
import pandas as pd

from covary.data.arrays import RowIndex, View, read, select
from covary.data.tables import LabeledArray
from covary.utils.errors import Argument, ArgumentError

type Join = Literal["exact", "inner", "outer"]


def align_rows(
    arrays: Mapping[str, LabeledArray], join: Join
) -> tuple[dict[str, LabeledArray], pd.Index | None]:
    """Put the arrays' rows in one order, and return its labels."""
    indexes = {name: array.index for name, array in arrays.items() if array.index is not None}
    index = next(iter(indexes.values()), None)
    if index is None or all(index.equals(other) for other in indexes.values()):
        return dict(arrays), index

    if unlabeled := [name for name in arrays if name not in indexes]:
        raise ValueError(
            f"The labelled views are in different row orders, and the view {unlabeled[0]!r} has "
            "no labels to say which it follows. Give it an index too."
        )
    for name, labels in indexes.items():
        check_unique_labels(labels, f"the view {name!r}")
    if join == "exact":
        first_name = next(iter(indexes))
        for name, labels in indexes.items():
            _check_same_labels(first_name, index, name, labels)
    elif join == "inner":
        index = reduce(lambda a, b: a[a.isin(b)], indexes.values())
    else:
        index = reduce(lambda a, b: a.append(b[~b.isin(a)]), indexes.values())
    return {name: _reindex_rows(array, index) for name, array in arrays.items()}, index


def check_unique_labels(labels: pd.Index, owner: str) -> None:
    """Raise `ValueError` if a row label repeats. `owner` names the table in the message."""
    if not labels.is_unique:
        duplicates = labels[labels.duplicated()].unique()
        raise ValueError(
            f"{len(duplicates)} row labels of {owner} repeat, such as "
            f"{format_examples(duplicates)}, so rows cannot be matched by label. Make the labels "
            "unique, or put the rows in one order and give no labels."
        )


def format_examples(labels: pd.Index) -> str:
    """Format the first three labels for an error message."""
    return ", ".join(repr(label) for label in labels[:3].tolist())


def align_columns(
    view: View, name: str, actual: list[str | int], expected: list[str | int], suggestion: str
) -> View:
    """Select and order a view's `actual` columns as the `expected` ones, lazily."""
    counts = Counter(actual)
    if missing_columns := [column for column in expected if not counts[column]]:
        raise ValueError(
            f"The view {name!r} lacks {len(missing_columns)} of its training columns: "
            f"{', '.join(map(repr, missing_columns[:5]))}. {suggestion}"
        )
    if duplicates := [c for c, count in Counter(expected).items() if count > 1 or counts[c] > 1]:
        raise ValueError(
            f"The column name {duplicates[0]!r} repeats in the view {name!r}, so columns "
            "cannot be matched by name. Give them in their training order."
        )
    index_of = {column: index for index, column in enumerate(actual)}
    return _ColumnSelection(view, [index_of[column] for column in expected])


class _ColumnSelection:
    dtype = np.dtype(np.float64)

    def __init__(self, view: View, indices: list[int]) -> None:
        self.view, self.indices = view, indices
        self.shape: tuple[int, ...] = (view.shape[0], len(indices))

    def __getitem__(self, rows: RowIndex) -> Any:
        return read(self.view, rows)[:, self.indices]


def _check_same_labels(first_name: str, index: pd.Index, name: str, labels: pd.Index) -> None:
    unmatched = {first_name: index[~index.isin(labels)], name: labels[~labels.isin(index)]}
    differences = [
        f"{len(only)} only in {view!r}, such as {format_examples(only)}"
        for view, only in unmatched.items()
        if len(only)
    ]
    if differences:
        raise ArgumentError(
            f"The row labels of the views {first_name!r} ({len(index)} rows) and {name!r} "
            f"({len(labels)} rows) differ: {'; '.join(differences)}. Keep the common rows with ",
            Argument("missing", "drop"),
            ", keep all with ",
            Argument("missing", "impute"),
            ", or match by position: ",
            Argument("drop", "ID_COLUMN", "pass arrays"),
            ".",
        )


def _reindex_rows(array: LabeledArray, index: pd.Index) -> LabeledArray:
    assert array.index is not None
    if array.index.equals(index):
        return array
    values = select(array.values, np.asarray(array.index.get_indexer(index)))
    return LabeledArray(values, index, array.columns, array.identifier)
