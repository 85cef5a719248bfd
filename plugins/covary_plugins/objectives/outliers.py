"""Deterministic multivariate outlier detection."""

from math import ceil, floor

import torch
from torch import Tensor

from covary.numerics import gram, principal_axes

_NORMAL_MAD = 0.6745  # median absolute deviation of a standard normal
_MIN_RIDGE = 1e-4  # so that rounding errors in redundant columns make no outliers
_SEED_ROW_COUNT = 32  # evenly spaced by norm, so a cluster of 10% of the rows has three
_TAIL_QUANTILE = 0.91  # lies inside such a cluster
_PURSUIT_STEPS, _CONCENTRATION_STEPS, _REWEIGHTING_STEPS = 4, 2, 4
# Row norms are clipped to these multiples of the median norm: the first so that extreme rows do
# not dominate the search for directions, the second so that they do not exhaust the precision.
_SEARCH_CLIP, _OVERFLOW_CLIP = 3.0, 1e4
_FALSE_DISCOVERY_RATE = 0.025  # expected fraction of the flagged rows that are normal inliers
_MIN_SQUARED_DISTANCE = 9.0  # a row within three standard deviations is never an outlier
_MIN_CLASS_SIZE = 5  # in a smaller class, an outlier would determine the class mean
# Weights are capped at this quantile, so that a few heavy rows cannot become the majority.
_MAX_WEIGHT_QUANTILE = 0.75
_WEIGHT_TOLERANCE = 1e-6  # for rounding errors in sums of weights


def find_inliers(rows: Tensor, weights: Tensor, max_outliers: float) -> Tensor:
    """Return a boolean mask that excludes outliers with up to `max_outliers` of the rows' weight.

    The initial subset is the half of the rows that is least outlying along any of many directions
    (Stahel 1981; Donoho 1982). Concentration steps (Rousseeuw and Van Driessen 1999) grow it, and
    then every row that is not far from it is added back. No determinant is compared, since in many
    dimensions a subset with a tight cluster of outliers has the smallest.
    """
    inlier_mask = torch.ones(len(rows), dtype=torch.bool, device=rows.device)
    weights = (weights / weights.kthvalue(ceil(_MAX_WEIGHT_QUANTILE * len(rows))).values).clamp_max(
        1
    )
    total_weight = float(weights.sum())
    min_weight = (1 - max_outliers) * total_weight
    rows, ridge = _standardize_robustly(rows, weights)
    if not rows.shape[1] or min_weight > total_weight - float(weights.min()) + _WEIGHT_TOLERANCE:
        return inlier_mask
    rows = _clip_norms(rows, weights, _OVERFLOW_CLIP)
    if rows.shape[1] > len(rows):
        values, axes = principal_axes(gram(rows.T))
        rows = axes * values.sqrt()
    outlyingness = _compute_outlyingness(rows, weights, ridge)
    inlier_mask = _select_nearest(outlyingness, weights, (total_weight + 1) / 2)
    for _ in range(_CONCENTRATION_STEPS):
        distances = _compute_distances(rows, weights * inlier_mask, ridge)
        inlier_mask = _select_nearest(distances, weights, min_weight)
    for _ in range(_REWEIGHTING_STEPS):
        previous_mask = inlier_mask
        distances = _compute_distances(rows, weights * inlier_mask, ridge)
        outlier_mask = _flag_outliers(distances, weights, inlier_mask, rows.shape[1])
        inlier_mask = ~outlier_mask | _select_nearest(distances, weights, min_weight)
        if torch.equal(inlier_mask, previous_mask):
            break
    return inlier_mask


def _standardize_robustly(rows: Tensor, weights: Tensor) -> tuple[Tensor, float]:
    """Return the non-binary columns, robustly scaled, and the ridge for their scatter matrix.

    A binary column has no outliers, but its classes may differ in mean, so it is regressed out of
    the other columns.
    """
    columns = rows.T.contiguous()
    is_min, is_max = columns == columns.amin(1, True), columns == columns.amax(1, True)
    is_binary = (is_min | is_max).all(1)
    classes = is_max[is_binary & (is_min.sum(1).minimum(is_max.sum(1)) >= _MIN_CLASS_SIZE)].T
    classes = classes[:, classes.any(0) & ~classes.all(0)]
    columns = columns[~is_binary]
    ratio = len(columns) / float(weights.sum())
    ridge = max(_MIN_RIDGE, min(ratio, ratio**2))
    if not len(columns):
        return columns.T, ridge
    columns -= _compute_median(columns, weights)
    tied = columns == 0
    scales = (
        _compute_median(columns.abs().masked_fill_(tied, torch.nan), weights)[:, 0] / _NORMAL_MAD
    )
    # A column with many ties can be constant on a subset, so give it a larger effective ridge.
    tie_fractions = (tied.sum(1) - 1) / len(rows)
    rows = columns.T / (scales * (1 + tie_fractions.double() ** 2 / ridge).sqrt())
    if 0 < classes.shape[1] <= len(rows) / _MIN_CLASS_SIZE:
        rows = _regress_out_classes(rows, weights, classes.double())
    return rows.contiguous(), ridge


def _regress_out_classes(rows: Tensor, weights: Tensor, classes: Tensor) -> Tensor:
    """Return residuals on the class indicators: an L1 fit, then one that ignores far rows."""
    design, factors = torch.cat([classes, torch.ones_like(rows[:, :1])], dim=1), 1.0
    for power in (1,) * 10 + (4,) * 5:
        weighted = (design * factors).T * weights
        inverse = torch.linalg.pinv(weighted @ design, rtol=1e-12, hermitian=True)
        residuals = rows - design @ (inverse @ (weighted @ rows))
        norms = residuals.norm(dim=1, keepdim=True)
        factors = (_compute_median(norms.T, weights) / norms).nan_to_num(1).clamp(1e-30, 1) ** power
    return residuals


def _compute_outlyingness(rows: Tensor, weights: Tensor, ridge: float) -> Tensor:
    """Compute each row's largest robust z-score over directions likely to contain clusters.

    The directions point at single rows, and at the heaviest tails that projection pursuit reaches
    from those rows in whitened space.
    """
    clipped = _clip_norms(rows, weights, _SEARCH_CLIP)
    centred = clipped - weights @ clipped / weights.sum()
    factor = _compute_scatter_cholesky(centred, weights, ridge)
    whitened = torch.linalg.solve_triangular(factor, centred, upper=True, left=False)
    ranks = torch.linspace(0, len(rows) - 1, min(_SEED_ROW_COUNT, len(rows))).long()
    pursuit_directions = whitened[whitened.norm(dim=1).argsort()[ranks]]
    for _ in range(_PURSUIT_STEPS):
        pursuit_directions = torch.nn.functional.normalize(
            (pursuit_directions @ whitened.T).relu_().square_().mul_(weights) @ whitened
        )
    pursuit_directions = torch.linalg.solve_triangular(factor, pursuit_directions.T, upper=True).T
    directions = torch.cat([pursuit_directions, rows[rows.norm(dim=1).argsort()[ranks]]])
    projections = torch.nn.functional.normalize(directions) @ rows.T
    projections = projections.sub_(_compute_median(projections, weights)).abs_()
    std = ((_compute_median(projections, weights) / _NORMAL_MAD) ** 2 + _MIN_RIDGE).sqrt()
    scores = projections / std
    # A cluster inflates the scale along its own direction, so upweight heavy-tailed directions.
    tail_scores = _compute_order_statistic(
        scores, weights, floor(_TAIL_QUANTILE * float(weights.sum()))
    )
    return (scores * (tail_scores / tail_scores.median()).nan_to_num(1).clamp(1, 2)).amax(0)


def _compute_distances(rows: Tensor, inlier_weights: Tensor, ridge: float) -> Tensor:
    """Compute each row's leave-one-out squared Mahalanobis distance from the inliers.

    With few rows per column, including a row in its own scatter would understate its distance.
    """
    fractions, inlier_mask = inlier_weights / inlier_weights.sum(), inlier_weights > 0
    centred = rows - fractions @ rows
    factor = _compute_scatter_cholesky(centred[inlier_mask], inlier_weights[inlier_mask], ridge)
    whitened = torch.linalg.solve_triangular(factor, centred, upper=True, left=False)
    squared_distances = whitened.square_().sum(1)
    leverages = squared_distances * fractions / (1 - fractions)
    return squared_distances / (1 - fractions).square() / (1 - leverages).clamp_min(1e-12)


def _flag_outliers(distances: Tensor, weights: Tensor, inlier_mask: Tensor, width: int) -> Tensor:
    """Flag distant rows by the Benjamini–Hochberg procedure.

    The cube root of a squared distance is approximately normal (Wilson and Hilferty). Its location
    and scale are estimated, because the ridge and heavy tails change them.
    """
    cube_roots, inlier_weights = distances ** (1 / 3), weights[inlier_mask]
    median = _compute_median(cube_roots[inlier_mask], inlier_weights)
    std = _compute_median((cube_roots[inlier_mask] - median).abs(), inlier_weights) / _NORMAL_MAD
    std = std.maximum(median * (2 / 9 / width) ** 0.5)  # at least that of normal rows
    degrees_of_freedom = inlier_weights.sum() / 2  # with few rows the score has Student's t tails
    scores = (
        degrees_of_freedom
        * (((cube_roots - median) / std).relu() ** 2 / degrees_of_freedom).log1p()
    ).sqrt()
    p_values = torch.special.ndtr(-scores).where(distances > _MIN_SQUARED_DISTANCE, 1)
    sorted_p_values, order = p_values.sort()
    critical_values = _FALSE_DISCOVERY_RATE * weights[order].cumsum(0) / weights.sum()
    return p_values <= sorted_p_values.where(sorted_p_values <= critical_values, -1).max()


def _clip_norms(rows: Tensor, weights: Tensor, max_ratio: float) -> Tensor:
    """Shrink rows whose norm exceeds `max_ratio` times the median nonzero norm."""
    norms = rows.norm(dim=1, keepdim=True)
    median_norm = _compute_median(norms.where(norms > 0, torch.nan).T, weights)
    return rows * (max_ratio * median_norm / norms).nan_to_num(1).clamp_max(1)


def _compute_scatter_cholesky(centred: Tensor, weights: Tensor, ridge: float) -> Tensor:
    """Compute the upper Cholesky factor of the regularised scatter matrix."""
    scatter = gram(centred * weights.sqrt()[:, None]) / weights.sum()
    scatter.diagonal().add_(ridge)
    upper: Tensor = torch.linalg.cholesky(scatter, upper=True)
    return upper


def _compute_median(values: Tensor, weights: Tensor) -> Tensor:
    """Compute the weighted lower median along the last axis, ignoring NaN and keeping the axis."""
    if (weights == 1).all():
        return values.nanmedian(-1, keepdim=True).values
    weights = weights * ~values.isnan()
    return _compute_order_statistic(values, weights, weights.sum(-1, keepdim=True) / 2)


def _compute_order_statistic(values: Tensor, weights: Tensor, total: Tensor | float) -> Tensor:
    """Find the value along the last axis at which the sorted weights first sum to `total`."""
    if not isinstance(total, Tensor) and (weights == 1).all():
        return values.kthvalue(ceil(total - _WEIGHT_TOLERANCE), keepdim=True).values
    ordered, indices = values.sort()
    sums = weights.expand_as(values).gather(-1, indices).cumsum(-1)
    return ordered.gather(-1, (sums[..., :-1] < total - _WEIGHT_TOLERANCE).sum(-1, keepdim=True))


def _select_nearest(distances: Tensor, weights: Tensor, total: float) -> Tensor:
    """Select the nearest rows up to a weight of `total`, with any ties."""
    return distances <= _compute_order_statistic(distances, weights, total) * (1 + 1e-9)
