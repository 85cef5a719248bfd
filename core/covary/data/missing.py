"""Missing values: reporting them, or finding the rows and views that are observed."""

from dataclasses import dataclass
from math import prod
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from covary.data.arrays import RowIndex, get_row_shape, is_raw, iter_chunk_slices, read
from covary.data.views import Views
from covary.utils.errors import Argument, ArgumentError

type Missing = Literal["error", "drop", "impute"]


def check_finite(block: Tensor, views: Views, view: str, rows: RowIndex, allow_nan: bool) -> None:
    """Raise an error that locates the first infinity in `block`, or NaN unless `allow_nan`."""
    flat = block.flatten(1)
    invalid_indices = (flat.isinf() if allow_nan else ~flat.isfinite()).nonzero()
    if not len(invalid_indices):
        return
    row, column = invalid_indices[0].tolist()
    value, row = flat[row, column].item(), int(np.arange(len(views))[rows][row])
    names = views.columns[view]
    label = row if views.index is None else views.index[row : row + 1].tolist()[0]
    note = " (counting from 0)" * (views.index is None)
    is_nan = np.isnan(value)
    raise ArgumentError(
        f"The view {view!r} has {'NaN' if is_nan else value} in row {label!r}{note}, "
        f"column {names[column] if names else column!r}. ",
        "For missing values, use " if is_nan else "Replace it, or make it NaN and use ",
        Argument("missing", "drop"),
        " or ",
        Argument("missing", "impute"),
        ".",
    )


@dataclass(frozen=True)
class MissingValueMask:
    """Which rows have which data.

    Attributes:
        complete: Whether each row has no NaN in any view.
        present: By view, whether each row has at least one entry that is not NaN.
        observed_columns: By view, whether each column has at least one such entry.
    """

    complete: np.ndarray
    present: dict[str, np.ndarray]
    observed_columns: dict[str, np.ndarray]

    @classmethod
    def from_views(cls, views: Views) -> "MissingValueMask":
        """Scan the views in chunks."""
        complete, present, columns = np.ones(len(views), dtype=bool), {}, {}
        for name, view in views.items():
            present[name] = np.ones(len(views), dtype=bool)
            columns[name] = np.zeros(prod(get_row_shape(view)), dtype=bool)
            for rows in iter_chunk_slices(0 if is_raw(view) else len(views), len(columns[name])):
                missing_mask = torch.isnan(read(view, rows)).flatten(1).cpu()
                complete[rows] &= ~missing_mask.any(1).numpy()
                present[name][rows] = ~missing_mask.all(1).numpy()
                columns[name] |= ~missing_mask.all(0).numpy()
        return cls(complete, present, columns)

    def __add__(self, other: "MissingValueMask") -> "MissingValueMask":
        """Concatenate the rows of two masks."""
        present = {view: np.r_[mask, other.present[view]] for view, mask in self.present.items()}
        columns = {v: c | other.observed_columns[v] for v, c in self.observed_columns.items()}
        return MissingValueMask(np.r_[self.complete, other.complete], present, columns)

    def check_no_empty_column(self, views: Views) -> None:
        """Raise an error that names a column of only NaN, for which every row would be dropped."""
        for view, is_observed in self.observed_columns.items():
            if len(empty := np.flatnonzero(~is_observed)) and is_observed.any():
                names = views.columns[view] or range(len(is_observed))
                raise ArgumentError(
                    f"The column {names[empty[0]]!r} of the view {view!r} is NaN in every row, so ",
                    Argument("missing", "drop"),
                    f" leaves no rows ({len(empty)} such columns). Remove them, or use ",
                    Argument("missing", "impute"),
                    ".",
                )

    def get_usable_rows(self, missing: Missing, min_views: int) -> np.ndarray:
        """Return the mask of rows to use. Under `"impute"` they have `min_views` views."""
        if missing == "drop":
            return self.complete
        return np.asarray(np.sum(list(self.present.values()), axis=0) >= min_views)
