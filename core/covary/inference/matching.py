"""Standardizing, correlating and matching the codes of several fits.

`codes` have shape (..., views, n_rows, components), `weights` (..., n_rows), and the observed
masks (views, n_rows). Any leading dimension indexes the fits.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from covary.data.sampling_units import SamplingUnits


def center_codes(codes: Tensor, weights: Tensor, observed: Tensor) -> Tensor:
    """Subtract each view's weighted mean. A row that lacks the view gets 0."""
    return (codes - _normalize_weights(weights, observed) @ codes) * observed[..., None]


def standardize_codes(codes: Tensor, weights: Tensor, observed: Tensor) -> Tensor:
    """Center the codes and give them unit weighted variance."""
    centered = center_codes(codes, weights, observed)
    variances = _normalize_weights(weights, observed) @ centered.square()
    return (centered * variances.rsqrt()).nan_to_num(0, 0, 0)


def center_on_units(
    codes: Tensor, weights: Tensor, observed: Tensor, units: SamplingUnits
) -> Tensor:
    """Center the codes on a mean in which the size of a sampling unit does not count.

    A large group pulls the plain training mean along the very direction that was fitted to it. All
    held-out rows would then have the same offset in every view, which looks like a correlation.
    """
    sizes = torch.from_numpy(np.bincount(units.indices)[units.indices]).to(weights.device)
    return center_codes(codes, weights / sizes, observed)


def correlate_codes(
    codes: Tensor, weights: Tensor, observed: Tensor, pairs: Sequence[tuple[int, int]]
) -> Tensor:
    """Compute Σwab / √(Σwa²·Σwb²) on each pair's shared rows, and average it over `pairs`.

    The codes are not centered again, so the rows may be pooled from folds of any size. Without
    any pairs, the result is 0.
    """
    correlations = [] if pairs else [torch.zeros_like(codes[..., 0, :1, :])]
    for first, second in pairs:
        shared = (weights * observed[first] * observed[second])[..., None, :]
        a, b = codes[..., first, :, :], codes[..., second, :, :]
        correlations.append(
            shared @ (a * b) / ((shared @ a.square()) * (shared @ b.square())).sqrt()
        )
    return torch.stack(correlations).nanmean(0).nan_to_num()[..., 0, :]


def compute_similarities(
    codes: Tensor, reference: Tensor, weights: Tensor, observed: Tensor
) -> Tensor:
    """Correlate each component of `reference` (rows) with each of the standardized `codes`."""
    standardized = standardize_codes(reference, weights, observed)
    return ((standardized.mT * _normalize_weights(weights, observed)) @ codes).mean(-3)


def match_components(similarities: Tensor) -> tuple[Tensor, Tensor]:
    """Return, for each fit, the index and the sign of its match to each reference component."""
    costs = -similarities.abs().cpu().numpy()
    order = torch.from_numpy(np.stack([linear_sum_assignment(cost)[1] for cost in costs]))
    order = order.to(similarities.device)
    return order, torch.where(similarities.gather(2, order[..., None])[..., 0] < 0, -1.0, 1.0)


def to_fisher_z(correlations: np.ndarray) -> np.ndarray:
    """Apply Fisher's transformation, keeping it finite at ±1."""
    return np.arctanh(correlations.clip(-1 + 1e-12, 1 - 1e-12))


def _normalize_weights(weights: Tensor, observed: Tensor) -> Tensor:
    """Return weights of shape (..., views, 1, n_rows) that sum to 1 over each view's rows."""
    masked = weights[..., None, :] * observed
    return (masked / masked.sum(-1, keepdim=True)).nan_to_num()[..., None, :]
