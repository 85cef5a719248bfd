"""Sampling units: which rows are independent of each other.

Rows depend on each other if they share a `group`, are exact duplicates, or are neighbors in a
serially dependent sequence. Splits, sample sizes, standard errors and resamples all count units.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import ceil, prod, sqrt
from typing import Literal

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.ndimage import maximum_filter1d
from scipy.sparse.csgraph import connected_components

type UnitKind = Literal["rows", "distinct rows", "groups", "blocks of consecutive rows"]

FEW_GROUPS = 15
"""With fewer groups than this, comparing groups has no power, and inference also looks within."""

# With fewer distinct rows the data is categorical, and equal rows are independent observations.
_MIN_DISTINCT_ROWS = 15
_MAX_CHANCE_COPIES = 10
# Serial dependence is tested by whether a row is closer to its successor than to the row at this
# lag. Rows that are merely sorted by class are not, except near the few class boundaries.
_FAR_LAG = 4
_MIN_CLOSER_FRACTION, _MIN_CLOSER_Z_SCORE = 0.58, 2.3
_MAX_SERIAL_ROWS, _MAX_SERIAL_COLUMNS = 1024, 128
_MIN_BLOCK_COUNT = 10


@dataclass(frozen=True)
class SamplingUnits:
    """The independent unit of each row.

    Attributes:
        labels: An integer for each row. Rows with the same label form one unit.
        kind: What a unit is.
        within_groups: If the units are groups, the finer units that ignore the groups.
    """

    labels: np.ndarray
    kind: UnitKind = "rows"
    within_groups: "SamplingUnits | None" = None

    @cached_property
    def indices(self) -> np.ndarray:
        """Each row's unit, numbered from 0 in order of first appearance."""
        if self.kind == "rows":
            return np.arange(len(self.labels))
        return np.asarray(pd.factorize(self.labels)[0])

    @property
    def count(self) -> int:
        """The number of units."""
        return int(self.indices.max(initial=-1)) + 1

    def take(self, indices: np.ndarray) -> "SamplingUnits":
        """Return the units of some of the rows."""
        within_groups = self.within_groups.take(indices) if self.within_groups else None
        return replace(self, labels=self.labels[indices], within_groups=within_groups)

    def compute_effective_count(self, weights: np.ndarray | None = None) -> float:
        """Compute Kish's effective number of units, (Σw)² / Σw², from the rows' weights."""
        if weights is None and self.kind == "rows":
            return float(len(self.labels))
        totals = np.bincount(self.indices, weights)
        return float(totals.sum() ** 2 / (np.square(totals).sum() or 1))

    def assign_folds(self, fold_count: int, order: np.ndarray) -> np.ndarray:
        """Assign each row to a fold, keeping every unit whole.

        Units are dealt to the folds as they appear in `order`, a permutation of the rows. Blocks
        of a sequence instead form contiguous folds, so that few neighbors are separated.
        """
        if self.kind == "blocks of consecutive rows":
            ranks = np.unique(self.labels, return_inverse=True)[1]
            return ranks * min(fold_count, self.count) // self.count
        folds = np.empty(len(order), dtype=np.int64)
        folds[order] = pd.factorize(self.labels[order])[0] % fold_count
        return folds

    def add_neighbors(self, mask: np.ndarray) -> np.ndarray:
        """Extend a mask of held-out rows to the rows that must not be trained on either.

        In a sequence these are the half block on each side, whose rows resemble the held-out ones.
        """
        if self.kind != "blocks of consecutive rows":
            return mask
        radius = len(mask) // (2 * self.count)
        order = np.argsort(self.labels, kind="stable")
        extended = np.empty_like(mask)
        extended[order] = maximum_filter1d(mask[order].view(np.uint8), 2 * radius + 1)
        return extended


def find_sampling_units(
    hashes: np.ndarray, leading_rows: Sequence[np.ndarray], groups: np.ndarray | None
) -> SamplingUnits:
    """Combine duplicates, serial dependence and groups into units.

    Args:
        hashes: The result of `hash_rows` for each view, shape (n_rows, n_views).
        leading_rows: Each view's first rows, flat and in their given order. NaN is allowed.
        groups: Each row's group index, if any were declared.
    """
    n_rows, copies = len(hashes), find_duplicates(hashes)
    units = SamplingUnits(np.arange(n_rows))
    if copies is not None:
        units = SamplingUnits(copies, "distinct rows")
        is_first = ~pd.Index(copies[: len(leading_rows[0])]).duplicated()
        leading_rows = [rows[is_first] for rows in leading_rows]
    if groups is None or len(pd.unique(groups)) < FEW_GROUPS:
        block_length = min(estimate_block_length(leading_rows), units.count // _MIN_BLOCK_COUNT)
        if block_length > 1:  # a duplicate joins the block of its first occurrence
            units = SamplingUnits(units.indices // block_length, "blocks of consecutive rows")
    if groups is None:
        return units
    if copies is not None and _identifies_rows(hashes, int(copies.max()) + 1):
        groups = _merge_overlapping(groups, copies)
    return SamplingUnits(groups, "groups", units)


def hash_rows(rows: np.ndarray) -> np.ndarray:
    """Hash each row of a float64 matrix to 64 bits. Copies of a row get equal hashes."""
    words = np.ascontiguousarray(rows).view(np.uint32)
    return np.asarray(np.einsum("ij,j->i", words, _get_multipliers(words.shape[1])))


def combine_hashes(hashes: np.ndarray) -> np.ndarray:
    """Combine the views' hashes, shape (n_rows, n_views), into one for each row."""
    return np.asarray(hashes @ _get_multipliers(hashes.shape[1]))


def find_duplicates(hashes: np.ndarray) -> np.ndarray | None:
    """Number the distinct rows from 0. Return `None` unless some rows are copies of others."""
    combined = combine_hashes(hashes)
    distinct_count = 1 + int(np.count_nonzero(np.diff(np.sort(combined))))
    if distinct_count >= len(hashes) or is_categorical(hashes, distinct_count):
        return None
    return np.asarray(pd.factorize(combined)[0])


def is_categorical(hashes: np.ndarray, distinct_count: int) -> bool:
    """Tell whether the views have so few possible rows that equal rows arise by chance."""
    if distinct_count < min(_MIN_DISTINCT_ROWS, len(hashes)):
        return True
    if _identifies_rows(hashes, distinct_count):
        return False
    combination_count = prod(len(pd.unique(view)) for view in hashes.T)
    return distinct_count < len(hashes) / _MAX_CHANCE_COPIES or (
        2 * distinct_count >= combination_count
    )


def estimate_block_length(views: Sequence[np.ndarray]) -> int:
    """Estimate how many consecutive rows are dependent; 1 unless two views are autocorrelated.

    Autocorrelation in one view alone cannot create a correlation between views.
    """
    coefficients: list[float] = []
    for index, rows in enumerate(views):
        if len(coefficients) + len(views) - index < 2:
            break
        if (coefficient := _estimate_autocorrelation(rows[:_MAX_SERIAL_ROWS])) is not None:
            coefficients.append(coefficient)
    if len(coefficients) < 2:
        return 1
    coefficient = sorted(coefficients)[-2]
    return ceil(1.5 * (1 + coefficient) / (1 - coefficient))  # 1.5 correlation times of an AR(1)


def _estimate_autocorrelation(rows: np.ndarray) -> float | None:
    """Return the AR(1) coefficient that the variogram implies; `None` for exchangeable rows."""
    if len(rows) < 2 * _MIN_BLOCK_COUNT:
        return None
    rows = rows[:, :: ceil(rows.shape[1] / _MAX_SERIAL_COLUMNS)]
    # Named, since mypy tries every combination of NumPy's overloads in a nested expression.
    first, successors, distant = rows[:-_FAR_LAG], rows[1 : 1 - _FAR_LAG], rows[_FAR_LAG:]
    near: np.ndarray = abs(successors - first)
    far: np.ndarray = abs(distant - first)
    totals = near + far
    # Each entry votes between −1 and 1, so neither units nor outliers matter. NaN abstains.
    votes = np.divide(far - near, totals, out=np.zeros_like(totals), where=totals > 0).sum(1)
    vote_count = int(np.count_nonzero(votes))
    closer_fraction = int(np.count_nonzero(votes > 0)) / max(vote_count, 1)
    z_score = (2 * closer_fraction - 1) * sqrt(vote_count)
    if closer_fraction < _MIN_CLOSER_FRACTION or z_score < _MIN_CLOSER_Z_SCORE:
        return None
    near_sums, far_sums = np.nansum(near, 0), np.nansum(far, 0)
    varies = near_sums > 0
    # For an AR(1), the variogram's ratio at these lags is 1 + ρ + ρ² + ρ³.
    ratio = np.mean((far_sums[varies] / near_sums[varies]) ** 2)
    grid = np.linspace(0.3, 0.98, 69)
    return float(np.interp(ratio, (1 - grid**_FAR_LAG) / (1 - grid), grid))


@lru_cache(maxsize=16)
def _get_multipliers(count: int) -> np.ndarray:
    """Return fixed odd 64-bit numbers. Model files store hashes, so these must never change."""
    return np.random.PCG64(0).random_raw(count) | np.uint64(1)


def _identifies_rows(hashes: np.ndarray, distinct_count: int) -> bool:
    """Tell whether one view alone distinguishes nearly all the distinct rows."""
    return max(len(pd.unique(view)) for view in hashes.T) >= 0.9 * distinct_count


def _merge_overlapping(groups: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Merge groups that contain copies of the same row."""
    indices = pd.factorize(groups)[0]
    membership = sparse.csr_array((np.ones(len(indices)), (indices, copies)))
    return np.asarray(connected_components(membership @ membership.T, directed=False)[1][indices])
