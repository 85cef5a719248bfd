"""Imputing missing entries from the confounds.

A column's mean would leave minus the confounds' effect in the residual of a missing entry. Views
that lack entries in the same rows would then correlate through the confounds.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from covary.data.arrays import is_raw, read
from covary.data.confounds import CENTER_WITHIN, CONFOUNDS, ConfoundEncoder, to_class_names
from covary.data.rows import Rows
from covary.data.scaling import Scaler
from covary.data.views import Views
from covary.linalg.moments import Moments
from covary.linalg.whitening import Eigendecomposition

_MAX_ITERATIONS, _RELATIVE_TOLERANCE = 100, 1e-10


def compute_confound_whitener(rows: Rows) -> tuple[Tensor, Tensor]:
    """Return the confounds' mean, and the matrix that whitens them, shape (n_confounds, rank)."""
    moments = Moments.of([({CONFOUNDS: rows.side[CONFOUNDS]}, rows.weights)])
    decomposition = Eigendecomposition(moments, [CONFOUNDS])
    variances = decomposition.variances[CONFOUNDS]
    return moments.joint_mean, decomposition.axes[CONFOUNDS] * variances.rsqrt()


def fit_confound_imputation(rows: Rows) -> None:
    """Regress each column on the confounds, and store the coefficients in its fitted scaler."""
    mean, whitener = compute_confound_whitener(rows)
    design = pad((rows.side[CONFOUNDS] - mean) @ whitener, (0, 1), value=1)
    for view, scaler in rows.scalers.items():
        if not is_raw(rows.views[view]):
            solution = _regress_observed_entries(rows, view, design)
            coefficients = whitener @ solution[:-1]
            intercept = scaler.mean.flatten() + solution[-1] - mean @ coefficients
            scaler.confound_coefficients = torch.cat([coefficients, intercept[None]])


def impute_new_classes(
    views: Views, encoder: ConfoundEncoder | None, scalers: Mapping[str, Scaler]
) -> Views:
    """Fill in the entries of each class of `center_within` that training lacked, from its mean."""
    if (
        encoder is None
        or CENTER_WITHIN not in (encoder.names or ())
        or CENTER_WITHIN not in views.side
    ):
        return views
    names, arrays = to_class_names(views.side[CENTER_WITHIN]), dict(views.items())
    names = names.mask(names.isin(encoder.categories[-1] or ()))
    if names.isna().all() or all(each.confound_coefficients is None for each in scalers.values()):
        return views
    confounds = torch.from_numpy(encoder.apply(views.side[CONFOUNDS], views.index, False))
    for view, array in views.items():
        if (scaler := scalers[view]).confound_coefficients is None:
            continue
        values = read(array, slice(None)).flatten(1).cpu().numpy()
        expected = scaler.predict_entries(confounds.to(scaler.mean.device)).flatten(1).cpu().numpy()
        offsets = pd.DataFrame(values - expected).groupby(names).transform("mean").to_numpy()
        is_filled = np.isnan(values) & ~np.isnan(values).all(1, keepdims=True)
        arrays[view] = np.where(is_filled, expected + offsets, values).reshape(tuple(array.shape))
    return views.with_arrays(arrays)


def _regress_observed_entries(rows: Rows, view: str, design: Tensor) -> Tensor:
    """Solve each centered column's normal equations on its observed rows, by conjugate gradients.

    `design` is whitened, so a column without missing entries needs one iteration.
    """
    mean, weighted = rows.scalers[view].mean.flatten(), design * rows.normalized_weights[:, None]
    residual, masks = design.new_zeros(design.shape[1], len(mean)), []
    for chunk in rows.iter_chunk_slices():
        block = rows.read_unscaled(view, chunk).flatten(1) - mean
        masks.append((chunk, ~block.isnan()))
        residual += weighted[chunk].T @ block.nan_to_num()
    solution, direction, squared_norms = (
        torch.zeros_like(residual),
        residual,
        residual.square().sum(0),
    )
    thresholds = _RELATIVE_TOLERANCE**2 * squared_norms
    for _ in range(_MAX_ITERATIONS):
        if not (is_pending := squared_norms > thresholds).any():
            break
        product = torch.zeros_like(residual)
        for chunk, mask in masks:
            product += weighted[chunk].T @ (design[chunk] @ direction * mask)
        step = (squared_norms / (direction * product).sum(0)).where(is_pending, 0)
        solution, residual = solution + step * direction, residual - step * product
        previous_norms, squared_norms = squared_norms, residual.square().sum(0)
        direction = residual + (squared_norms / previous_norms).where(is_pending, 0) * direction
    return solution
