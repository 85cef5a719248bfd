"""Refitting a model on sampling units drawn with replacement."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from covary.base.spec import per_view
from covary.inference.context import InferenceContext, get_batch_sizes

# Relative to the largest, a variance this small is the rounding error of a null direction.
_MIN_RELATIVE_VARIANCE = 1e-12
_PERFECT_CORRELATION = 1 - 1e-9
_RIDGE_REQUIRED = "Its correlations would be 1 by construction. Give the model a ridge."


@dataclass(frozen=True)
class Refits:
    """The results of a batch of fits.

    Attributes:
        counts: How often each row was drawn, shape (fits, n_rows).
        codes: Those of every row, drawn or not, shape (fits, views, n_rows, components).
        loadings: By view, shape (fits, n_features, components).
        weights: The same, for each view with a linear encoder.
        selections: For those views, whether each component selects each column.
    """

    counts: Tensor
    codes: Tensor
    loadings: dict[str, Tensor]
    weights: dict[str, Tensor]
    selections: dict[str, Tensor]


def iter_resampled_refits(
    context: InferenceContext, count: int, rng: np.random.Generator
) -> Iterator[Refits]:
    """Yield the refits on `count` resamples of the sampling units, in batches."""
    units, model = context.units, context.model
    width = len(model.views_) * model.n_components_
    width = max(width, context.rows.n_columns) if _can_batch(context) else width
    for batch_size in get_batch_sizes(count, len(context.rows) * width):
        draws = rng.multinomial(units.count, np.full(units.count, 1 / units.count), batch_size)
        counts = torch.from_numpy(draws[:, units.indices]).to(context.rows.device, torch.float64)
        try:
            yield refit_on_counts(context, counts)
        except ValueError as error:
            raise ValueError(
                f"A resample, which has about 63% of the distinct rows, cannot be fitted. {error}"
            ) from error


def refit_on_counts(context: InferenceContext, counts: Tensor) -> Refits:
    """Refit the model once for each row of `counts`, which says how often each row is used."""
    return (refit_cca_batch if _can_batch(context) else refit_sequentially)(context, counts)


def get_selected_params(context: InferenceContext) -> dict[str, Any]:
    """Return the ridge and kernel width that a closed-form model selected, as its parameters."""
    model = context.model
    if model.fitted_.network.layout.trained:
        return {}
    names = model.get_params(deep=False).keys() & {"ridge", "width"}
    params = {name: getattr(model, f"{name}_", {}) for name in names}
    return {name: value for name, value in params.items() if list(value) == model.views_}


def get_linear_views(context: InferenceContext) -> list[str]:
    """Return the views whose weights apply to their own columns."""
    encoders = context.model.fitted_.network.layout.encoders
    return [view for view, encoder in encoders.items() if encoder.linear]


def refit_sequentially(context: InferenceContext, counts: Tensor) -> Refits:
    """Refit any model, one fit at a time, with the ridge and kernel width that it selected."""
    model, params = context.model, get_selected_params(context)
    linear_views = get_linear_views(context)
    codes, loadings, weights, selections = [], [], [], []
    for row_counts in counts.long().cpu().numpy():
        indices = np.repeat(np.arange(len(row_counts)), row_counts)
        # As one group, the copies of a unit cannot be on both sides of a fit's own held-out split.
        refit = context.refit(indices, context.units.indices[indices], **params)
        largest, original = (each.correlations_.max(initial=0) for each in (refit, model))
        is_perfect = largest > _PERFECT_CORRELATION > original
        if is_perfect and not any(model.ridge_.values()):
            raise ValueError(_RIDGE_REQUIRED)
        codes.append(context.compute_codes(refit))
        loadings.append({view: refit.fitted_.loadings(view) for view in model.views_})
        weights.append({view: refit.fitted_.weights(view) for view in linear_views})
        selections.append({v: refit.fitted_.get_selection_weights(v) != 0 for v in linear_views})
    return Refits(counts, torch.stack(codes), *map(_stack_by_view, (loadings, weights, selections)))


def refit_cca_batch(context: InferenceContext, counts: Tensor) -> Refits:
    """Refit two-view linear CCA in one batch, with the result of `refit_sequentially`."""
    model, row_weights = context.model, counts * context.rows.counts
    row_weights = (row_weights / row_weights.sum(1, keepdim=True))[:, None, :]

    def compute_inverse_std(centered: Tensor) -> Tensor:
        return (row_weights @ centered.square()).rsqrt().nan_to_num(posinf=0)

    scales = per_view(model.scale, model.views_, "scale")
    standardized, factors, whitened, unwhiten = [], [], [], []
    for view, ridge in model.ridge_.items():
        columns = context.rows.read(view).flatten(1)
        # Relative to a drawn row, a column that is constant on the drawn rows is exactly 0 there.
        centered = columns - columns[counts.argmax(1)][:, None]
        centered -= row_weights @ centered
        inverse_std = compute_inverse_std(centered)
        standardized.append(centered * inverse_std)
        is_scaled = scales[view] in (True, "standard") or not ridge
        factor = context.rows.scalers[view].factor.view(1, 1, -1)
        factors.append(factor * inverse_std if is_scaled else factor)
        rows, to_weights = _whiten_rows(
            standardized[-1] if is_scaled else centered, row_weights, ridge
        )
        whitened.append(rows)
        unwhiten.append(to_weights)
    total_ranks = sum(rows.any(1).sum(1) for rows in whitened)
    if not any(model.ridge_.values()) and (total_ranks >= counts.count_nonzero(1)).any():
        raise ValueError(_RIDGE_REQUIRED)
    left, _, right = torch.linalg.svd(whitened[0].mT * row_weights @ whitened[1], False)
    codes, loadings, weights = [], {}, {}
    for index, (view, vectors) in enumerate(zip(model.ridge_, (left, right.mT), strict=True)):
        vectors = vectors[..., : model.n_components_]
        vectors = vectors * compute_inverse_std(whitened[index] @ vectors)
        codes.append(whitened[index] @ vectors)
        loadings[view] = standardized[index].mT @ (codes[-1] * row_weights.mT)
        weights[view] = factors[index].mT * unwhiten[index](vectors)
    selections = {view: matrix != 0 for view, matrix in weights.items()}
    return Refits(counts, torch.stack(codes, dim=1), loadings, weights, selections)


def _can_batch(context: InferenceContext) -> bool:
    is_affine = all(scaler.is_affine for scaler in context.rows.scalers.values())
    is_plain = is_affine and not context.confounds.shape[1]
    return context.is_two_view_cca and is_plain and not context.has_imputed_entries


def _stack_by_view(results: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {view: torch.stack([result[view] for result in results]) for view in results[0]}


def _whiten_rows(
    rows: Tensor, row_weights: Tensor, ridge: float
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Whiten all rows by the weighted covariance plus the ridge.

    Returns:
        The whitened rows, and a function from directions among them to weights on the columns.
    """
    weighted = rows * row_weights.mT.sqrt()
    is_wide = rows.shape[2] > rows.shape[1]
    gram = weighted @ weighted.mT if is_wide else weighted.mT @ weighted
    variances, axes = torch.linalg.eigh(gram)
    gains = (variances + ridge).rsqrt()
    if is_wide:  # the axes combine rows, and not columns
        rows, gains = rows @ weighted.mT, gains * variances.rsqrt()
    transform = (
        axes * gains.where(variances > _MIN_RELATIVE_VARIANCE * variances[:, -1:], 0)[:, None]
    )

    def to_weights(vectors: Tensor) -> Tensor:
        return weighted.mT @ (transform @ vectors) if is_wide else transform @ vectors

    return rows @ transform, to_weights
