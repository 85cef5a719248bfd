"""Tables whose columns have dtypes, as readers return them in a DataFrame."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from covary.data.tables import LabeledArray, to_labeled_array
from covary.io.contents import Content, Table, suggest_roles
from covary.io.text import normalize_text, to_text
from covary.utils.errors import ArgumentError

_NUMERIC_TYPES = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")


@dataclass(kw_only=True, eq=False)
class FrameTable(Table):
    """A table backed by a DataFrame with a default index."""

    frame: pd.DataFrame

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, origin: Content, **fields: Any) -> Self:
        """Wrap a DataFrame. An index that is not the default one becomes the first column."""
        index = frame.index
        has_index = any(index.names) or not index.equals(pd.RangeIndex(len(frame)))
        names = [name or "" for name in index.names]
        frame = frame.reset_index(drop=not has_index, names=names, allow_duplicates=True)
        return cls(
            **vars(origin),
            frame=frame,
            column_names=[normalize_text(str(name)) for name in frame.columns],
            row_count=len(frame),
            has_row_names=has_index and index.nlevels == 1,
            **fields,
        )

    def preview_text(self, index: int, rows: slice = slice(None)) -> np.ndarray:
        """Return some rows of a column as a text file would hold them."""
        return to_text(self.frame.iloc[rows, index])

    def get_classes(self, index: int) -> np.ndarray:
        """Return a column in its own dtype."""
        return np.asarray(self.frame.iloc[:, index].map(normalize_text, na_action="ignore"))

    def get_numbers(self, indices: list[int]) -> LabeledArray:
        """Return columns that have numeric or Boolean types."""
        frame = self.frame.iloc[:, indices]
        for position in np.flatnonzero([dtype.kind not in "fiub" for dtype in frame.dtypes]):
            value_type = pd.api.types.infer_dtype(frame.iloc[:, position], skipna=True)
            if value_type not in _NUMERIC_TYPES:
                selector = self.get_selector(indices[position])
                raise ArgumentError(
                    f"{self}, column {selector!r} holds {value_type} values, not numbers. ",
                    *suggest_roles(selector),
                )
        names = [self.column_names[index] for index in indices]
        return to_labeled_array(frame.set_axis(names, axis=1), self.name)

    def transpose(self, name_index: int | None, sample_indices: list[int]) -> Self:
        """Return the transposed table. See `Table.transpose`."""
        frame = self.frame.iloc[:, sample_indices].T.infer_objects()
        frame.index = [self.column_names[index] for index in sample_indices]
        names = [""] * self.row_count if name_index is None else self.get_text(name_index)
        return replace(
            self,
            frame=frame.reset_index(),
            column_names=["", *names],
            row_count=len(frame),
            has_header=name_index is not None,
            has_row_names=True,
        )
