"""Side columns: what is known about each row besides its views."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from covary.data.alignment import check_unique_labels, format_examples
from covary.data.confounds import CENTER_WITHIN, CONFOUNDS, confounds_to_array, confounds_to_table

CATEGORICAL = ("label", "group")


def check_side_names(unread_names: Iterable[str]) -> None:
    """Raise `ValueError` for an unread side column whose name is nearly a recognized one."""
    for name in unread_names:
        recognized = [*CATEGORICAL, CONFOUNDS, CENTER_WITHIN, "sample_weight", "weights"]
        matches = get_close_matches(str(name).strip().lower(), recognized, n=1, cutoff=0.8)
        if matches and matches[0] in recognized[-2:]:
            raise ValueError(
                f"Nothing reads the side column {name!r}. Pass weights as the argument "
                "sample_weight, or give the column another name."
            )
        if matches and name != matches[0]:
            raise ValueError(
                f"Nothing reads the side column {name!r}. Name it {matches[0]!r} to have it used, "
                "or give it an unrelated name."
            )


def align_side_column(name: str, column: Any, n_rows: int, index: pd.Index | None) -> np.ndarray:
    """Convert a side column to an array in the views' row order."""
    column = confounds_to_table(column) if name == CONFOUNDS else column
    has_labels = isinstance(column, pd.Series | pd.DataFrame)
    if has_labels and index is not None and not column.index.equals(index):
        missing_labels = index[~index.isin(column.index)]
        if not len(missing_labels):
            check_unique_labels(column.index, f"the side column {name!r}")
            column = column.loc[index]
        elif not isinstance(column.index, pd.RangeIndex):  # a default index is only a position
            raise ValueError(
                f"The side column {name!r} lacks {len(missing_labels)} of the views' row labels, "
                f"such as {format_examples(missing_labels)}. Add them, or give it without labels "
                "to match by position."
            )
    column = confounds_to_array(column) if has_labels and name == CONFOUNDS else column
    values = np.asarray(column.cpu() if isinstance(column, Tensor) else column)
    if values.shape[:1] != (n_rows,):
        raise ValueError(f"The side column {name!r} has shape {values.shape} for {n_rows} rows.")
    return values


def align_sample_weight(sample_weight: Any, n_rows: int, index: pd.Index | None) -> np.ndarray:
    """Convert sample weights to a checked float64 vector in the views' row order."""
    weights = align_side_column("sample_weight", sample_weight, n_rows, index).astype(np.float64)
    if weights.ndim != 1 or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must be one finite weight ≥ 0 for each row.")
    return weights


def encode_side_column(name: str, values: np.ndarray) -> Tensor:
    """Encode `label` and `group` as class indices, and any other column as a float64 matrix.

    A class is unknown, with the index −1, where the column holds NaN, `None` or, as in
    scikit-learn's semi-supervised models, a −1 that is not one of exactly two classes ±1.
    """
    if name not in CATEGORICAL:
        return torch.from_numpy(values.astype(np.float64)).reshape(len(values), -1)
    classes = pd.Series(values.ravel())
    if values.dtype.kind in "OUT":  # composed and decomposed accents are the same text
        classes = classes.map(lambda c: normalize("NFC", c) if isinstance(c, str) else c)
    if set(classes.dropna()) != {-1, 1}:
        classes = classes.mask(classes.isin([-1]))
    indices = torch.tensor(pd.factorize(classes, sort=True)[0])
    return indices.reshape(len(values), -1).squeeze(1)


def get_side_size(name: str, values: Tensor) -> int:
    """Return an encoded side column's number of classes, or of columns."""
    return int(values.max()) + 1 if name in CATEGORICAL else values.shape[1]
