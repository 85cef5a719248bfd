"""Conversion of one input object to a view, with its row labels and column names."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor, strided

from covary.data.arrays import View, get_row_shape
from covary.data.datasets import TORCH_INPUTS, split_dataset
from covary.data.items import peek_seed
from covary.data.raw_view import ItemView, RawView
from covary.utils.errors import Argument, ArgumentError

_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|index|unnamed: \d+)|.*[a-z](ID|Id)")
# Fewer rows than this may count 1, 2, 3 by chance.
_MIN_COUNTER_ROWS = 20


@dataclass(frozen=True)
class LabeledArray:
    """A view with any row labels and column names."""

    values: View
    index: pd.Index | None = None
    columns: list[str | int] | None = None
    identifier: str | None = None  # a numeric column that appears to be a row ID


def get_package_name(data: object) -> str:
    """Return the package that defines the object's class, without importing it."""
    return type(data).__module__.partition(".")[0]


def to_labeled_array(data: Any, view: str) -> LabeledArray:
    """Convert and check one view. `view` is its name, for error messages."""
    if isinstance(data, TORCH_INPUTS):
        parts, side = split_dataset(data)
        if side or len(parts) > 1 or not isinstance(parts, list):
            raise ValueError(
                f"The items of the view {view!r} have several parts. Pass the data set by itself "
                "to make each a view, have it return one array, or wrap it in covary.RawView."
            )
        data = parts[0]
    if isinstance(data, ItemView):
        if not data.path:  # one data set given for two views is augmented independently for each
            data = data.with_source(data.source.with_seed(peek_seed(view)))
        return LabeledArray(data, data.labels if isinstance(data, RawView) else None)
    if get_package_name(data) == "anndata" and hasattr(data, "obs_names"):
        if data.X is None:
            raise ValueError(f"The view {view!r} has no X. Pass one of its layers or obsm entries.")
        return LabeledArray(_to_checked_view(data.X, view), data.obs_names, list(data.var_names))
    if get_package_name(data) == "polars":
        frame = data.to_frame() if len(data.shape) == 1 else data
        columns = pd.DataFrame({column.name: _from_polars(column) for column in frame})
        return _from_frame(columns, view, None)
    if isinstance(data, pd.Series):
        return _from_frame(data.to_frame(), view, data.index)
    if isinstance(data, pd.DataFrame):
        return _from_frame(data, view, data.index)
    return LabeledArray(_to_checked_view(data, view))


def _from_polars(column: Any) -> np.ndarray:
    is_numeric = column.dtype.is_decimal() or column.dtype.to_python() is bool
    return (column.cast(float) if is_numeric else column).to_numpy()


def _from_frame(frame: pd.DataFrame, view: str, index: pd.Index | None) -> LabeledArray:
    columns = [int(c) if isinstance(c, int | np.integer) else str(c) for c in frame.columns]
    dtypes, identifier = list(frame.dtypes), None
    for column_index, (name, dtype) in enumerate(zip(columns, dtypes, strict=True)):
        if dtype.kind == "f":
            continue
        if dtype.kind not in "iub":
            _check_numeric(frame.iloc[:, column_index], name, view)
        elif isinstance(name, str) and not identifier and _is_row_id(frame, column_index, name):
            identifier = name
    if dtypes and all(isinstance(d, pd.SparseDtype) and d.fill_value == 0 for d in dtypes):
        values = frame.sparse.to_coo()
    elif all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in set(dtypes)):
        values = frame.to_numpy()
    else:
        values = frame.astype("Float64").to_numpy(np.float64, na_value=np.nan)
    return LabeledArray(_to_checked_view(values, view), index, columns, identifier)


def _check_numeric(column: pd.Series, name: str | int, view: str) -> None:
    inferred_type = pd.api.types.infer_dtype(column, skipna=True)
    if inferred_type in (
        "floating",
        "integer",
        "mixed-integer-float",
        "decimal",
        "boolean",
        "empty",
    ):
        return
    observed = column.dropna().astype(object)
    non_numeric = observed[pd.to_numeric(observed.astype(str), errors="coerce").isna()]
    example = next(iter((non_numeric if len(non_numeric) else observed).items()), None)
    location = f", such as {example[1]!r} in row {example[0]!r}" if example else ""
    raise ArgumentError(
        f"The column {name!r} of the view {view!r} holds {inferred_type} values{location}. If it "
        "identifies rows, use ",
        Argument("id", name, f"set_index({name!r})"),
        "; if it holds categories, use pandas.get_dummies; otherwise convert it to numbers or "
        "drop it.",
    )


def _is_row_id(frame: pd.DataFrame, column_index: int, name: str) -> bool:
    if _ID_NAME.fullmatch(name):
        return bool(frame.iloc[:, column_index].is_unique)
    if column_index or len(frame) < _MIN_COUNTER_ROWS:
        return False
    first = frame.iloc[:, 0].to_numpy(np.float64, na_value=np.nan)
    return bool(first[0] in (0, 1) and (np.diff(first) == 1).all())


def _to_checked_view(values: Any, view: str) -> View:
    if isinstance(values, Tensor) and values.layout != strided:
        entries = values.detach().cpu().to_sparse_coo().coalesce()
        location = tuple(entries.indices().numpy())
        values = sparse.coo_array((entries.values().double().numpy(), location), shape=values.shape)
    if sparse.issparse(values):
        values = values.tocsr()
    elif np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    elif not isinstance(values, View):
        try:
            values = np.asarray(values)
        except ValueError as error:
            raise ValueError(
                f"The rows of the view {view!r} differ in length: {error} For sequences, use "
                "covary.RawView."
            ) from None
    if not values.shape:
        raise ValueError(f"The view {view!r} must be a table of rows, not {values!r}.")
    if isinstance(values, np.ndarray) and values.dtype.kind == "O":
        values = _from_objects(values, view)
    kind = getattr(values.dtype, "kind", "c" if "complex" in str(values.dtype) else "f")
    if kind == "c":
        raise ValueError(f"Complex data not supported: split the view {view!r} into two parts.")
    if kind not in "fiub":
        raise ValueError(
            f"The view {view!r} holds {values.dtype}, not numbers. Encode categories as 0/1 "
            "columns, and leave out identifiers. For text or paths, use covary.RawView."
        )
    if 0 in get_row_shape(values):
        raise ValueError(
            f"The view {view!r} has 0 feature(s) (shape={tuple(values.shape)}) while a minimum "
            "of 1 is required."
        )
    return values


def _from_objects(values: np.ndarray, view: str) -> np.ndarray:
    frame = pd.DataFrame(values.reshape(len(values), -1))
    return np.asarray(_from_frame(frame, view, None).values).reshape(values.shape)
