"""Detecting training rows, or their groups, among rows that are claimed to be unseen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from covary.data.rows import Rows
from covary.data.sampling_units import combine_hashes, is_categorical

# A data set with a few duplicates may have this fraction of unseen rows among its training rows.
_MAX_INCIDENTAL_FRACTION = 0.02


@dataclass(frozen=True)
class TrainingFingerprint:
    """What identifies the training rows without holding their values.

    Attributes:
        hashes: Each training row's hashes, shape (n_rows, n_views). After a large linear fit they
            are those of an evenly spread sample.
        groups: The distinct values of the side column `group`, or `None`.
    """

    hashes: np.ndarray
    groups: np.ndarray | None = None


def exclude_training_rows(rows: Rows, fingerprint: TrainingFingerprint, argument: str) -> Rows:
    """Check that `rows` are unseen, and drop the few that merely duplicate a training row.

    Args:
        rows: The rows that should be unseen.
        fingerprint: That of the training rows.
        argument: The argument that supplied `rows`, for the error message.

    Raises:
        ValueError: If they include training rows, or rows of a training group.
    """
    training, hashes = pd.Index(combine_hashes(fingerprint.hashes)), rows.compute_hashes()
    is_shared = pd.Index(combine_hashes(hashes)).isin(training)
    shared_count, distinct_count = int(is_shared.sum()), training.nunique()
    if shared_count and not _can_match_by_chance(fingerprint.hashes, distinct_count):
        has_duplicates = distinct_count < len(training)
        if shared_count > has_duplicates * _MAX_INCIDENTAL_FRACTION * len(rows):
            raise ValueError(
                f"{argument} needs rows that the fit has not seen, but {shared_count} of its "
                f"{len(rows)} rows are also training rows. Remove them from one of the two."
            )
        rows = rows.take(np.flatnonzero(~is_shared))
    if fingerprint.groups is not None and "group" in rows.views.side:
        groups = rows.get_side_values("group")
        shared_groups = groups[pd.Index(groups).isin(fingerprint.groups) & ~pd.isna(groups)]
        if len(shared_groups):
            raise ValueError(
                f"{argument} needs groups that the fit has not seen, but {len(shared_groups)} of "
                f"its {len(rows)} rows share a group with training rows, such as "
                f"{shared_groups[:1].tolist()[0]!r}. Split by group, as GroupShuffleSplit does."
            )
    return rows


def _can_match_by_chance(hashes: np.ndarray, distinct_count: int) -> bool:
    """Tell whether independent rows can be equal, as rows of a few discrete columns can."""
    max_view_count = max(len(pd.unique(view)) for view in hashes.T)
    return is_categorical(hashes, distinct_count) or max_view_count < 0.9 * distinct_count
