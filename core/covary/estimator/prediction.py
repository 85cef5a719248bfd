"""Reconstructing a view from codes: by a trained decoder, or else by least squares."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from covary.base.capabilities import SupportsDecoding
from covary.data.views import Views
from covary.estimator.fitted_state import FittedState
from covary.estimator.view_codes import get_source_view
from covary.utils.device import disable_tf32

_RANK_TOLERANCE = 1e-10  # relative to the largest singular value


def predict_view(fitted: FittedState, views: Views, target: str) -> np.ndarray:
    """Predict the view `target`, in its own units, from the given views."""
    names = fitted.get_encoded_views(views)
    if (posterior := fitted.get_posterior()) is not None:
        return _unscale_predictions(
            fitted, target, posterior.generate(fitted.compute_mean_codes(views), target)
        )
    return _reconstruct_view(
        fitted,
        target,
        lambda: {name: fitted.codes(views, name, head=False) for name in names},
        lambda: _regress_view(
            fitted, {n: fitted.compute_observed_codes(views, n) for n in names}, target
        ),
    )


def compute_completed_codes(fitted: FittedState, views: Views, unadjusted: bool) -> list[Tensor]:
    """Compute each view's codes, estimating those that a row lacks from its other views."""
    names, components = fitted.get_encoded_views(views), fitted.components
    blocks = {name: fitted.compute_observed_codes(views, name, unadjusted) for name in names}
    completed = []
    for name, codes in blocks.items():
        if (is_missing := codes.isnan().any(1, keepdim=True)).any():
            cross = components.covariance[:, components.get_code_slice(name)]
            codes = _regress_on_codes(fitted, blocks, name, cross, False).where(is_missing, codes)
        completed.append(codes)
    return completed


def invert_codes(
    fitted: FittedState, codes: Any, sources: Sequence[str], is_mean: bool, target: str | None
) -> np.ndarray:
    """Reconstruct a view, in its own units, from codes.

    Args:
        fitted: The model.
        codes: A dict by view, or one matrix from `sources`.
        sources: The views whose codes lie side by side in a matrix.
        is_mean: Whether a matrix is their mean instead.
        target: The view to reconstruct. `None` is the first view that the codes came from.
    """
    if (source := get_source_view(codes)) is not None:
        codes = {source: codes}
    blocks = _split_codes(fitted, codes, sources, is_mean)
    target = next(iter(blocks)) if target is None else target
    if target not in fitted.schema.shapes:
        raise ValueError(f"view must be one of {list(fitted.schema.shapes)}, not {target!r}.")
    is_mean = is_mean and not isinstance(codes, Mapping)
    if (posterior := fitted.get_posterior()) is not None and (is_mean or len(blocks) == 1):
        return _unscale_predictions(
            fitted, target, posterior.generate(next(iter(blocks.values())), target)
        )
    return _reconstruct_view(
        fitted,
        target,
        lambda: {} if is_mean else _invert_head(fitted, blocks),
        lambda: _regress_view(fitted, blocks, target, is_mean),
    )


@torch.no_grad()
@disable_tf32()
def _reconstruct_view(
    fitted: FittedState,
    target: str,
    get_outputs: Callable[[], dict[str, Tensor]],
    regress: Callable[[], Tensor],
) -> np.ndarray:
    """Decode the encoders' outputs if a decoder leads to `target`, and otherwise regress."""
    network, scaler = fitted.network, fitted.network.scalers[target]
    if target in network.raw_views:
        raise ValueError(
            f"The view {target!r} is a raw view, so it has no columns to predict. Compare codes "
            "from encode to find the nearest items."
        )
    decoders = [t.loss for t in network.terms if t.weight and isinstance(t.loss, SupportsDecoding)]
    outputs = {v: z.to(network.dtype) for v, z in get_outputs().items()} if decoders else {}
    decoded = (decoder.decode(outputs, target) for decoder in decoders if outputs)
    scaled = next((rows for rows in decoded if rows is not None), None)
    if scaled is None:
        scaled = regress() + scaler(scaler.mean).flatten()
    return _unscale_predictions(fitted, target, scaled)


def _unscale_predictions(fitted: FittedState, target: str, scaled: Tensor) -> np.ndarray:
    """Convert predictions of the scaled rows to the view's own shape and units."""
    scaler = fitted.network.scalers[target]
    rows = scaler.undo(scaled.double().view(len(scaled), *scaler.mean.shape))
    rows[scaled.flatten(1).isnan().any(1)] = torch.nan  # constant columns would hide the NaN
    rows.view(len(rows), -1)[:, fitted.unobserved_columns.get(target, [])] = torch.nan
    return (rows[:, 0] if target in fitted.schema.vectors else rows).cpu().numpy()


def _regress_view(
    fitted: FittedState, blocks: Mapping[str, Tensor], target: str, is_mean: bool = False
) -> Tensor:
    """Predict the centered, scaled columns of `target`."""
    predicted = _regress_on_codes(fitted, blocks, target, fitted.components.cross[target], is_mean)
    if fitted.missing == "drop":
        predicted[torch.stack([z.isnan().any(1) for z in blocks.values()]).all(0)] = torch.nan
    return predicted


def _regress_on_codes(
    fitted: FittedState, blocks: Mapping[str, Tensor], target: str, cross: Tensor, is_mean: bool
) -> Tensor:
    """Predict variables of `target` whose covariance with all codes is `cross`.

    Each row uses the views whose codes are not NaN.
    """
    components = fitted.components
    identity = torch.ones_like(components.covariance[0]).diag()
    selectors = torch.stack([identity[components.get_code_slice(name)] for name in blocks])
    codes = torch.stack(list(blocks.values()), dim=1)  # rows × views × components
    if is_mean:
        selectors, codes = selectors.mean(0, keepdim=True), codes[:, :1]
    scales = {v: s for t in fitted.network.terms for v, s in t.loss.get_code_scales().items()}
    is_summed = len(blocks) > 1 and not is_mean and blocks.keys() <= scales.keys()
    observed = ~codes.isnan().any(2)
    predicted = codes.new_zeros(len(codes), cross.shape[1])
    for pattern in observed[:1] if observed.all() else observed.unique(dim=0):
        rows, selector = (observed == pattern).all(1), selectors[pattern].flatten(0, 1)
        if not len(selector):
            continue
        inputs = codes[rows][:, pattern].flatten(1)
        if is_summed:  # regress on the score that the views' codes add up to
            factors = normalize(
                torch.stack([scales[name] for name in blocks])[pattern], dim=0, eps=1e-300
            )
            to_scores = factors.diag_embed().flatten(0, 1)
            selector, inputs = to_scores.T @ selector, inputs @ to_scores
        covariance, target_cross, floor = components.covariance, cross, 0.0
        if len(selector) > codes.shape[2] and fitted.covariance_error:
            covariance, target_cross = _discount_overfit(fitted, cross, target)
            floor = fitted.covariance_error * float(covariance.diagonal().mean())
        variances, axes = torch.linalg.eigh(selector @ covariance @ selector.T)
        variances = variances.clamp_min(floor)
        inverse = torch.where(variances > _RANK_TOLERANCE * variances[-1], 1 / variances, 0)
        coefficients = axes * inverse @ axes.T @ selector @ target_cross
        predicted[rows] = inputs @ coefficients
    return predicted


def _discount_overfit(fitted: FittedState, cross: Tensor, target: str) -> tuple[Tensor, Tensor]:
    """Scale the covariances between views from their training level to their held-out level.

    With few rows, several views' codes agree almost exactly on the training rows. A regression on
    all of them would then put huge coefficients on their differences, which are large on new rows.
    """
    covariance, views = fitted.components.covariance, list(fitted.components.weights)
    if fitted.verdict is None or fitted.verdict.pair_correlations is None:
        return covariance, cross
    heldout = covariance.new_tensor(fitted.verdict.pair_correlations)  # views × views × components
    view_count, _, component_count = heldout.shape
    scales = covariance.diagonal().rsqrt()
    shape = (view_count, component_count) * 2
    training = (scales[:, None] * covariance * scales).view(shape).diagonal(dim1=1, dim2=3)
    ratios = (heldout / training).nan_to_num().clamp(0, 1)
    factors = (ratios.permute(0, 2, 1)[..., None] * ratios[:, None]).sqrt()
    if target in views:
        cross = cross * ratios[:, views.index(target)].reshape(-1, 1)
    return covariance * factors.reshape(covariance.shape), cross


def _invert_head(fitted: FittedState, blocks: dict[str, Tensor]) -> dict[str, Tensor]:
    """Recover the encoders' outputs, for the views whose head dropped no direction."""
    outputs = {}
    for name, codes in blocks.items():
        weights, bias = fitted.components.weights[name], fitted.components.biases[name]
        if torch.linalg.matrix_rank(weights, rtol=_RANK_TOLERANCE) == len(weights):
            outputs[name] = (codes - bias) @ torch.linalg.pinv(weights, rtol=_RANK_TOLERANCE)
    return outputs


def _split_codes(
    fitted: FittedState, codes: Any, sources: Sequence[str], is_mean: bool
) -> dict[str, Tensor]:
    encoded = list(fitted.components.weights)
    width = fitted.components.weights[encoded[0]].shape[1]
    if not isinstance(codes, Mapping):
        matrix = _to_matrix(fitted, codes, {width} if is_mean else {width, width * len(sources)})
        blocks = [matrix] * len(sources) if is_mean else matrix.split(width, dim=1)
        return dict(zip(sources, blocks, strict=False))  # a single block is the first view's
    if not codes or any(name not in encoded for name in codes):
        raise ValueError(f"Name the codes by the encoded views {encoded}, not {list(codes)}.")
    by_view = {name: _to_matrix(fitted, codes[name], {width}) for name in encoded if name in codes}
    if len(set(row_counts := [len(block) for block in by_view.values()])) > 1:
        raise ValueError(f"The views' codes have {row_counts} rows. Give the same rows of each.")
    return by_view


def _to_matrix(fitted: FittedState, codes: Any, widths: set[int]) -> Tensor:
    values = codes.detach().cpu().double().numpy() if isinstance(codes, Tensor) else codes
    matrix = torch.from_numpy(np.asarray(values).astype(np.float64, order="C"))
    if matrix.ndim != 2 or matrix.shape[1] not in widths or not len(matrix):
        raise ValueError(
            f"Codes are rows of {' or '.join(map(str, sorted(widths)))} columns, not of shape "
            f"{tuple(matrix.shape)}. Pass what transform returned or, for some of the views, the "
            "dict from encode."
        )
    is_invalid = (matrix.isinf() if fitted.missing == "drop" else ~matrix.isfinite()).any(1)
    if is_invalid.any():
        raise ValueError(f"Row {int(is_invalid.nonzero()[0])} of the codes is not finite. Drop it.")
    return matrix.to(fitted.device)
