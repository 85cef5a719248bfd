"""Pooling one view's held-out codes over folds."""

from collections.abc import Sequence
from math import ceil

import torch
from torch import Tensor

# A row dominates a code if it has over this fraction of its variance, and lies over this many
# standard deviations from its mean.
_MAX_ROW_FRACTION, _MIN_OUTLIER_Z_SCORE = 0.1, 3.5
_MIN_STD = 1e-8  # of codes with unit variance in training; less is rounding error


def pool_folds(blocks: Sequence[Tensor], weights: Sequence[Tensor], clip_outliers: bool) -> Tensor:
    """Center each fold on its own mean, and concatenate the folds.

    A fold's offset from the training mean would have the same sign in every view, and would count
    as a correlation.

    Args:
        blocks: Each fold's codes, shape (n_rows, n_codes).
        weights: Each fold's row weights. A row of weight 0 lacks the view, and gets codes of 0.
        clip_outliers: Whether to apply `clip_dominant_rows`.
    """
    codes = torch.cat([*map(_center_fold, blocks, weights)])
    return clip_dominant_rows(codes, weights) if clip_outliers else codes


def clip_dominant_rows(codes: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """Clip any row that dominates a column of pooled, centered codes. Other columns are unchanged.

    A row that is extreme in two views gives a correlation near ±1, whatever the other rows show.
    `weights` is as in `pool_folds`.
    """
    max_fraction = max(_MAX_ROW_FRACTION, _MIN_OUTLIER_Z_SCORE**2 / len(codes))
    squares = codes.square()
    is_dominated = squares.amax(0) > max_fraction * squares.sum(0)
    if not is_dominated.any():
        return codes
    # The outlier shifts its own fold's mean, and shrinks the codes of the folds that trained on it.
    sizes = [*map(len, weights)]
    deviations = torch.cat([*map(_subtract_median, codes.split(sizes), weights)])
    clipped = _clip_columns(deviations, max_fraction).split(sizes)
    standardized = torch.cat([*map(_standardize_fold, clipped, weights)])
    return _clip_columns(standardized, max_fraction).where(is_dominated, codes)


def _center_fold(block: Tensor, weights: Tensor) -> Tensor:
    return (block - (weights @ block / weights.sum()).nan_to_num()) * weights.sign()[:, None]


def _standardize_fold(block: Tensor, weights: Tensor) -> Tensor:
    centered = _center_fold(block, weights)
    std = centered.square().mean(0).sqrt()
    return centered / std.where(std > _MIN_STD, torch.inf)


def _subtract_median(block: Tensor, weights: Tensor) -> Tensor:
    observed = block.where(weights[:, None] > 0, torch.nan)
    # torch gives the lower median, which would depend on the codes' arbitrary signs.
    median = (observed.nanmedian(0).values - observed.neg().nanmedian(0).values) / 2
    return (observed - median).nan_to_num()


def _clip_columns(codes: Tensor, max_fraction: float) -> Tensor:
    """Clip each column until no row has over `max_fraction` of its sum of squares."""
    # With the k largest squares clipped to c², c² = max_fraction·(k·c² + the sum of the others).
    counts = torch.arange(ceil(1 / max_fraction), device=codes.device, dtype=codes.dtype)[:, None]
    remainders = codes.square().sort(0).values.cumsum(0).flip(0)[: len(counts)]
    limits = (max_fraction * remainders / (1 - max_fraction * counts)).amin(0).sqrt()
    return codes.clamp(-limits, limits)
