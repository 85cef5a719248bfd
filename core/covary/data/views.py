"""Named, row-aligned views, and the schema by which later input is matched to them."""

from collections.abc import ItemsView, KeysView, Mapping, Sequence, ValuesView
from dataclasses import dataclass
from math import prod
from typing import Any, Literal, NoReturn, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from covary.data.alignment import Join, align_columns, align_rows
from covary.data.arrays import View, get_row_shape, is_raw, select
from covary.data.confounds import (
    CENTER_WITHIN,
    CONFOUNDS,
    ConfoundEncoder,
    append_centering_classes,
)
from covary.data.datasets import TORCH_INPUTS, has_several_parts, split_dataset
from covary.data.raw_view import RAW_SHAPE, ItemView
from covary.data.side import align_side_column
from covary.data.tables import LabeledArray, get_package_name, to_labeled_array
from covary.utils.errors import Argument, ArgumentError

type YRole = Literal["auto", "view", "label"]


class Views:
    """Named, row-aligned views, plus side columns such as `label`, `confounds` and `group`.

    scikit-learn's splitters, pipelines and searches accept it as X. `views["gene"]` is one view's
    array, and `views[rows]` is a `Views` of those rows. The inputs are never modified.

    Args:
        views: A dict by name, a list (named `view0`, `view1`, …), a MuData, or a torch
            `Dataset` or `DataLoader` of tuples or dicts. A view is an array, a tensor, a sparse
            matrix, a DataFrame, an AnnData, a `RawView`, a torch data set of rows, or anything
            else with `shape`, `dtype` and row indexing. Labelled rows are matched by label.
        side: Side columns by name, each with one entry per row. `center_within` names each row's
            study or subject, and is also appended to `confounds`.
        join: What to do when row labels differ: `"exact"` raises an error, `"inner"` keeps the
            common rows, and `"outer"` keeps all, with NaN where a view lacks a row.

    Attributes:
        index: The row labels, or `None`.
        columns: Each view's column names, or `None` where it has none.
        side: The side columns, as arrays in the views' row order.

    Raises:
        ValueError: If a view is not numeric, or the rows cannot be matched.

    Example:
        >>> import numpy as np
        >>> views = Views({"gene": np.ones((40, 120)), "lipid": np.ones((40, 21))})
        >>> views[:10]
        Views(10 rows: gene (120,), lipid (21,))
    """

    def __init__(
        self, views: Any, side: Mapping[str, Any] | None = None, *, join: Join = "exact"
    ) -> None:
        if join not in ("exact", "inner", "outer"):
            raise ValueError(f"join must be 'exact', 'inner' or 'outer', not {join!r}.")
        if isinstance(views, TORCH_INPUTS):
            views, dataset_side = split_dataset(views)
            side = dataset_side | dict(side or {})
        elif isinstance(views, dict) and len(views) > 2 and (key := _find_label_key(views)):
            side = {"label": views[key]} | dict(side or {})
            views = {name: view for name, view in views.items() if name != key}
        if isinstance(views, Views):
            vars(self).update(vars(views))
        else:
            self.positional, self.is_pair = isinstance(views, Sequence), False
            arrays, self.index = _to_aligned_arrays(_name_views(views), join)
            self._views = {name: array.values for name, array in arrays.items()}
            self.columns = {name: array.columns for name, array in arrays.items()}
            self.identifiers = {name: a.identifier for name, a in arrays.items() if a.identifier}
            self.side: dict[str, np.ndarray] = {}
        self.side = self.side | {
            name: align_side_column(name, column, len(self), self.index)
            for name, column in (side or {}).items()
        }
        if CENTER_WITHIN in self.side and {CENTER_WITHIN, CONFOUNDS} & set(side or ()):
            confounds, classes = self.side.get(CONFOUNDS), self.side[CENTER_WITHIN]
            self.side[CONFOUNDS] = append_centering_classes(confounds, classes)

    @property
    def names(self) -> list[str]:
        """The names of the views, in order."""
        return list(self._views)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and the number of views."""
        return len(self), len(self._views)

    @property
    def has_items(self) -> bool:
        """Whether a view is a `RawView`, or comes from a torch data set."""
        return any(isinstance(view, ItemView) for view in self._views.values())

    def keys(self) -> KeysView[str]:
        """Return the names of the views."""
        return self._views.keys()

    def values(self) -> ValuesView[View]:
        """Return the views' arrays."""
        return self._views.values()

    def items(self) -> ItemsView[str, View]:
        """Return the pairs of name and array."""
        return self._views.items()

    def only(self, *names: str) -> Self:
        """Return the same rows and side columns, with only the named views."""
        subset = self.with_arrays({name: self[name] for name in names})
        subset.positional = False
        return subset

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Return the same views under new names, given as `{old: new}`."""
        copy = self.with_arrays({names[old]: view for old, view in self.items()})
        copy.columns = {names[old]: self.columns[old] for old in self.names}
        return copy

    def with_arrays(self, views: dict[str, View]) -> Self:
        """Return the same row labels and side columns over other arrays, which are not checked."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        copy._views = views
        return copy

    def __len__(self) -> int:
        return int(next(iter(self._views.values())).shape[0])

    def __contains__(self, name: object) -> bool:
        return name in self._views

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self._views:
                raise KeyError(f"There is no view {key!r}; the views are {self.names}.")
            return self._views[key]
        if isinstance(key, tuple):  # scikit-learn indexes as X[rows, ...]
            key = key[0]
        indices = np.atleast_1d(np.arange(len(self))[key])
        subset = self.with_arrays({name: select(view, indices) for name, view in self.items()})
        subset.index = None if self.index is None else self.index[indices]
        subset.side = {name: column[indices] for name, column in self.side.items()}
        return subset

    def __iter__(self) -> NoReturn:
        raise TypeError("Iterate over views.names or views.items(); its length counts rows.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(f"Views is not one array. Take a view by name, from {self.names}.")

    def __repr__(self) -> str:
        shapes = ", ".join(
            f"{name} {'(raw)' if is_raw(view) else get_row_shape(view)}"
            for name, view in self.items()
        )
        side = f"; side: {', '.join(self.side)}" if self.side else ""
        return f"Views({len(self)} rows: {shapes}{side})"


@dataclass(frozen=True)
class Schema:
    """The shapes and names of a model's training views.

    Attributes:
        shapes: Each view's row shape.
        columns: Each view's column names, or `None`.
        vectors: The views that were given as 1-D arrays.
        confounds: The encoder of the confounds, if the model reads them.
        is_pair: Whether the views were given as `fit(X, y)`, so that X alone is the usual input.
    """

    shapes: dict[str, tuple[int, ...]]
    columns: dict[str, list[str | int] | None]
    vectors: list[str]
    confounds: ConfoundEncoder | None = None
    is_pair: bool = False

    @classmethod
    def from_views(cls, views: Views) -> "Schema":
        """Describe training views, and reject a column that appears to be a row ID."""
        for view, column in views.identifiers.items():
            if view in views:
                raise ArgumentError(
                    f"The column {column!r} of the view {view!r} looks like a row ID, which would "
                    "give a spurious correlation. Use ",
                    Argument("id", column, f"set_index({column!r})"),
                    ", or store it as floating-point numbers if it is a measurement.",
                )
        shapes = {name: get_row_shape(view) for name, view in views.items()}
        vectors = [name for name, view in views.items() if len(view.shape) == 1]
        return cls(
            shapes, {name: views.columns[name] for name in shapes}, vectors, None, views.is_pair
        )

    def align_to_schema(self, views: Views, model_name: str) -> Views:
        """Give views the training views' names and order, and their columns' order."""
        names = list(self.shapes)
        if views.positional:
            name_at = {f"view{index}": name for index, name in enumerate(names)}
            views = views.renamed({name: name_at.get(name, name) for name in views.names})
        if unknown := [name for name in views.names if name not in names]:
            raise ValueError(f"The model has no view {unknown[0]!r}; its views are {names}.")
        aligned = views.with_arrays(
            {name: self._align_view(views, name, model_name) for name in names if name in views}
        )
        aligned.columns, aligned.positional = self.columns, False
        return aligned

    def _align_view(self, views: Views, name: str, model_name: str) -> View:
        view, expected, actual = views[name], self.columns[name], views.columns[name]
        suggestion = f"To pass another view, name it: {{{list(self.shapes)[-1]!r}: rows}}."
        if self.shapes[name] == RAW_SHAPE and isinstance(view, ItemView):
            return view.to_raw_view()
        if self.shapes[name] == RAW_SHAPE:
            raise ValueError(
                f"The view {name!r} was fitted as a raw view. Pass covary.RawView(items), with any "
                f"collate_fn of the fit. {suggestion}"
            )
        if is_raw(view):
            raise ValueError(
                f"The view {name!r} was fitted on numeric rows of shape {self.shapes[name]}, so it "
                f"cannot be a raw view. {suggestion}"
            )
        if expected is not None and actual is not None and actual != expected:
            return align_columns(view, name, actual, expected, suggestion)
        shape, expected_shape = get_row_shape(view), self.shapes[name]
        if shape != expected_shape:
            reshape = " Reshape your data if it is one row: row[None]." * (len(view.shape) == 1)
            raise ValueError(
                f"X has {prod(shape)} features, but {model_name} is expecting "
                f"{prod(expected_shape)} features as input: rows of the view {name!r} have shape "
                f"{expected_shape}, not {shape}.{reshape} {suggestion}"
            )
        return view


def to_views(views: Any, y: Any, join: Join, y_role: YRole = "auto") -> Views:
    """Convert the arguments of `fit(views, y)`. `Method.y_role` describes how `y` is read."""
    is_multiview = is_multiview_input(views)
    if is_multiview and y_role == "view" and y is not None:
        converted = _append_view(views, y, join)
    elif is_multiview or y_role == "label":
        side = None if y is None else {"label": y}
        converted = Views(views if is_multiview else [views], side, join=join)
    else:
        converted = Views([views, y], join=join)
        converted.is_pair = True
    if not len(converted):
        raise ValueError(f"The views {converted.names} have no rows.")
    return converted


def is_multiview_input(data: Any) -> bool:
    """Tell a collection of views from a single matrix."""
    if isinstance(data, list | tuple):
        return not data or any(_is_view(item) for item in data[:2])
    if issparse(data):  # the DOK format is also a dict
        return False
    if isinstance(data, Views | Mapping) or get_package_name(data) == "mudata":
        return True
    return isinstance(data, TORCH_INPUTS) and has_several_parts(data)


def _append_view(views: Any, y: Any, join: Join) -> Views:
    """Add `y` as the last view. Beside named views, its name is `"y"`."""
    if isinstance(views, list | tuple):
        return Views([*views, y], join=join)
    if not isinstance(views, Mapping):
        views = Views(views, join=join)
    if "y" in views:
        raise ValueError("There is a view named 'y', and the argument y too. Give only one.")
    if isinstance(views, Mapping):
        return Views({**views, "y": y}, join=join)
    name, target = f"view{len(views.names)}" if views.positional else "y", Views({"y": y})
    values = align_side_column("y", y, len(views), views.index).astype(np.float64)
    extended = views.with_arrays(dict(views.items()) | {name: Views({"y": values})["y"]})
    extended.columns = views.columns | {name: target.columns["y"]}
    return extended


def _is_view(item: Any) -> bool:
    if isinstance(item, list | tuple):  # a list of numbers is one row of a matrix
        return bool(item) and isinstance(item[0], list | tuple | np.ndarray)
    return item is None or isinstance(item, TORCH_INPUTS) or bool(getattr(item, "shape", ()))


def _find_label_key(views: Mapping[Any, Any]) -> str | None:
    """Return the key `label` or `labels`, if it holds one class for each row and not a matrix."""
    for key in ("label", "labels"):
        if (
            key in views
            and not isinstance(views[key], TORCH_INPUTS)
            and len(np.shape(views[key])) == 1
        ):
            return key
    return None


def _name_views(views: Any) -> dict[str, Any]:
    if isinstance(views, list | tuple):
        if any(isinstance(view, Views) for view in views):
            raise ValueError("A Views is not one view. Pass it alone, with any labels in its side.")
        views = {f"view{index}": view for index, view in enumerate(views)}
    elif not isinstance(views, dict) and get_package_name(views) == "mudata":
        views = views.mod
    if not isinstance(views, Mapping):
        raise ValueError(f"Give views as a list or a dict, not as {type(views).__name__}.")
    if invalid_names := [name for name in views if not isinstance(name, str)]:
        raise ValueError(f"The names of views must be text, not {invalid_names[0]!r}.")
    if named_views := {name: view for name, view in views.items() if view is not None}:
        return named_views
    raise ValueError("No views were given.")


def _to_aligned_arrays(
    views: dict[str, Any], join: Join
) -> tuple[dict[str, LabeledArray], pd.Index | None]:
    arrays, index = {}, None
    for name, view in views.items():
        is_matrix = type(view) is np.ndarray and view.dtype.kind == "f" and view.ndim == 2
        is_valid = is_matrix and view.shape[1]  # needs no conversion or checks
        arrays[name] = LabeledArray(view) if is_valid else to_labeled_array(view, name)
    if any(array.index is not None for array in arrays.values()):
        arrays, index = align_rows(arrays, join)
    row_counts = {name: array.values.shape[0] for name, array in arrays.items()}
    if len(set(row_counts.values())) > 1:
        raise ArgumentError(
            f"The views have different numbers of rows: {row_counts}. Row i of each view must be "
            "the same item. To match rows by label, use ",
            Argument("id", "COLUMN", "DataFrames"),
            ".",
        )
    return arrays, index
