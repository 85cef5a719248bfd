"""Filling missing entries for inference, where the column means of a fit would bias the result."""

from collections.abc import Iterator
from math import prod

import numpy as np
import torch
from torch import Tensor

from covary.data.arrays import is_raw, iter_chunk_slices, read
from covary.inference.context import InferenceContext
from covary.inference.exchangeability import Design

# The error of a filled entry shrinks by about the missing fraction in each iteration.
_REGRESSION_ITERATIONS = 30
_BURN_IN_ITERATIONS, _ITERATIONS_PER_DRAW = 20, 5
_MAX_RANK, _MIN_ROWS_PER_FACTOR = 64, 4
_MIN_NOISE_VARIANCE = 1e-6  # of standardized columns; it keeps collinear ones invertible


def impute_from_nuisance(context: InferenceContext) -> InferenceContext:
    """Fill each missing entry with its regression on the groups and confounds.

    A column mean would leave minus their effect in the residual. That residual is correlated
    between views whose entries are missing in the same rows.
    """
    groups, confounds = context.groups, context.confounds
    if (groups is None and not confounds.shape[1]) or not context.has_imputed_entries:
        return context
    values, weights = _read_columns(context), context.rows.counts
    rows, scales = np.arange(len(values)), (weights / weights.mean()).sqrt()[:, None]
    design = Design(rows, weights, scales, np.zeros_like(rows) if groups is None else groups)
    basis, missing_mask = design.compute_basis(design.merge_rows(confounds)), values.isnan()
    means = values.nanmean(0).nan_to_num()
    filled = design.merge_rows((values - means).nan_to_num())
    for _ in range(_REGRESSION_ITERATIONS):
        filled -= design.compute_residuals(filled, basis) * missing_mask
    return _replace_columns(context, torch.where(missing_mask, filled / scales + means, values))


def iter_multiple_imputations(
    context: InferenceContext, count: int, rng: np.random.Generator
) -> Iterator[InferenceContext]:
    """Yield `count` copies of the rows, with missing entries drawn given the observed ones.

    This is data augmentation (Tanner and Wong 1987) under a Gaussian model of all columns, whose
    covariance has a low rank plus noise. A Bayesian bootstrap of the sampling units supplies the
    uncertainty of its parameters.
    """
    columns = _read_columns(context)
    values = torch.cat([columns, context.confounds], dim=1)
    missing_mask, means = values.isnan(), values.nanmean(0).nan_to_num()
    stds = (values - means).square().nanmean(0).sqrt().nan_to_num()
    filled = ((values - means) / stds).nan_to_num(0, 0, 0)
    rank = max(
        min(int(stds.count_nonzero()) - 1, len(values) // _MIN_ROWS_PER_FACTOR, _MAX_RANK), 1
    )
    for index in range(count):
        for _ in range(_ITERATIONS_PER_DRAW if index else _BURN_IN_ITERATIONS):
            unit_weights = rng.exponential(size=context.units.count)[context.units.indices]
            weights = context.rows.counts * torch.from_numpy(unit_weights).to(values.device)
            _redraw_missing_entries(filled, missing_mask, stds > 0, weights, rank, rng)
        completed = torch.where(missing_mask, filled * stds + means, values)
        yield _replace_columns(context, completed[:, : columns.shape[1]])


def _redraw_missing_entries(
    filled: Tensor,
    missing_mask: Tensor,
    has_variance: Tensor,
    weights: Tensor,
    rank: int,
    rng: np.random.Generator,
) -> None:
    """Fit probabilistic PCA to `filled`, and redraw its missing entries in place."""

    def draw_normal(*shape: int) -> Tensor:
        return torch.from_numpy(rng.standard_normal(shape)).to(filled.device)

    weights = weights / weights.sum()
    mean = weights @ filled
    _, values, axes = torch.linalg.svd((filled - mean) * weights.sqrt()[:, None], False)
    variances, noise_rank = values.square(), max(int(has_variance.sum()) - rank, 1)
    noise = (variances[rank:].sum() / noise_rank).clamp_min(_MIN_NOISE_VARIANCE)
    loadings = axes[:rank].T * (variances[:rank] - noise).clamp_min(0).sqrt()
    for chunk in iter_chunk_slices(len(filled), loadings.numel(), products=False):
        mask = missing_mask[chunk]
        observed_loadings = loadings * ~mask[:, :, None]  # rows × columns × rank
        precision = observed_loadings.mT @ loadings / noise
        precision.diagonal(dim1=1, dim2=2).add_(1)
        factor = torch.linalg.cholesky(precision)
        projection = observed_loadings.mT @ (filled[chunk] - mean)[:, :, None] / noise
        # The factors' posterior has this precision, and the mean precision⁻¹·projection.
        factors = torch.cholesky_solve(
            projection + factor @ draw_normal(len(mask), rank, 1), factor
        )
        draws = mean + factors[..., 0] @ loadings.T + noise.sqrt() * draw_normal(*mask.shape)
        filled[chunk] = torch.where(mask & has_variance, draws, filled[chunk])


def _read_columns(context: InferenceContext) -> Tensor:
    """Read the unscaled columns of all views side by side, with NaN where they are missing."""
    blocks = [read(view, slice(None)).flatten(1) for view in context.views.values()]
    return torch.cat(blocks, dim=1).to(context.rows.device)


def _replace_columns(context: InferenceContext, columns: Tensor) -> InferenceContext:
    """Invert `_read_columns`. A row that lacked a whole view still lacks it."""
    shapes = {name: view.shape for name, view in context.views.items()}
    blocks = columns.split([prod(shape[1:]) for shape in shapes.values()], dim=1)
    arrays = {}
    for (name, shape), block in zip(shapes.items(), blocks, strict=True):
        block = block.where(context.rows.get_observed_mask(name)[:, None], torch.nan)
        view = context.views[name]
        arrays[name] = view if is_raw(view) else block.reshape(tuple(shape)).cpu().numpy()
    return context.with_arrays(arrays)
