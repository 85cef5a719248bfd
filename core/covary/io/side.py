"""Side columns, put in the views' row order. Files that hold the same one must agree."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from covary.data.alignment import check_unique_labels, format_examples
from covary.io.contents import Content, Matrix
from covary.io.text import to_text
from covary.utils.errors import Argument, ArgumentError


@dataclass(frozen=True)
class SideColumn:
    """The values of one side column, such as `label`, in the row order of the file."""

    role: str
    content: Content
    values: np.ndarray

    def align_rows(
        self, index: pd.Index | None, row_count: int, allow_missing: bool
    ) -> pd.DataFrame:
        """Return the values in the order of `index`, or unchanged if either side has no IDs."""
        values, content, ids = self.values, self.content, self.content.ids
        may_transpose = isinstance(content, Matrix) and content.has_ambiguous_orientation
        if may_transpose and len(values) != row_count:
            values = values.T
        frame = pd.DataFrame(values.reshape(len(values), -1))
        if index is not None and ids is not None and not ids.equals(index):
            check_unique_labels(ids, str(content))
            if not allow_missing and len(absent := index[~index.isin(ids)]):
                raise ValueError(
                    f"{content} has no {self.role} for {len(absent)} rows, such as "
                    f"{format_examples(absent)}."
                )
            return frame.set_axis(ids).reindex(index).reset_index(drop=True)
        if len(frame) != row_count:
            raise ValueError(f"{content} has {len(frame)} rows, but the views have {row_count}.")
        return frame


def merge_side_columns(
    columns: Sequence[SideColumn], index: pd.Index | None, row_count: int, allow_missing: bool
) -> dict[str, np.ndarray]:
    """Return one array for each role. With `allow_missing`, a file need not cover every row."""
    frames: dict[str, pd.DataFrame] = {}
    first_contents: dict[str, Content] = {}
    for column in columns:
        frame = column.align_rows(index, row_count, allow_missing)
        if column.role == "label":
            _check_letter_case(frame, column.content)
        earlier = frames.setdefault(column.role, frame)
        first_content = first_contents.setdefault(column.role, column.content)
        if earlier is frame:
            continue
        if not _are_consistent(earlier, frame):
            raise ArgumentError(
                f"{first_content} and {column.content} disagree about the {column.role}. If their ",
                *("rows are in different orders, join them with ", Argument("id", "COLUMN")),
                *("; otherwise name the one to use, as in ", Argument("label", "NAME"), "."),
            )
        frames[column.role] = earlier.combine_first(frame)
    return {
        role: frame.to_numpy()[:, 0] if frame.shape[1] == 1 else frame.to_numpy()
        for role, frame in frames.items()
    }


def _check_letter_case(labels: pd.DataFrame, content: Content) -> None:
    spellings: dict[str, str] = {}
    for label in to_text(pd.unique(labels.to_numpy().ravel())):
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            raise ValueError(
                f"The labels {other!r} and {label!r} of {content} differ only by letter case. "
                "Spell them alike if they are one class, or give them distinct names."
            )


def _are_consistent(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    if first.shape != second.shape:
        return False
    a, b = to_text(first), to_text(second)
    return bool(((a == b) | (a == "") | (b == "")).all())
