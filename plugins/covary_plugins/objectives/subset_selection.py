"""Sparse weights by subset selection: rank the columns, then solve CCA on the best ones.

Unlike soft thresholding, this whitens each view, so a strong factor of one view alone does not
mask the shared ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from covary.numerics import gram, leading_eigenvectors, principal_axes
from covary_plugins.objectives.covariance import zero_within_view_blocks
from covary_plugins.objectives.thresholding import TIE_TOLERANCE, CovarianceFactor

_ROUND_COUNT = 3  # each ranks the columns against the codes of the previous round
_EXTRA_DENSE_COMPONENTS = 2  # a sparse component may deflate any dense one


@dataclass(frozen=True)
class _RidgeRegression:
    """The ridge regression on the columns of a matrix A, whose covariance is AᵀA."""

    columns: Tensor
    whitened: Tensor  # A·(AᵀA + ridge·I)^-½, on the principal axes
    whitener: Tensor  # columns × axes: the map from A to `whitened`
    variances: Tensor  # along the axes
    noise_variance: float
    ridge: float

    @classmethod
    def from_columns(
        cls, columns: Tensor, row_count: int, noise_variance: float | None = None
    ) -> "_RidgeRegression":
        """Decompose A. The ridge is the noise variance times the columns per row."""
        if columns.shape[1] > len(columns):
            variances, left = principal_axes(gram(columns.T))
            axes = columns.T @ left * variances.rsqrt()
        else:
            variances, axes = principal_axes(gram(columns))
        columns_per_row = int(columns.any(0).sum()) / row_count
        if noise_variance is None:  # the median is unaffected by a few strong factors
            noise_variance = float(variances.median()) / max(1, columns_per_row)
        ridge = noise_variance * columns_per_row
        whitener = axes * (variances + ridge).rsqrt()
        return cls(columns, columns @ whitener, whitener, variances, noise_variance, ridge)

    @cached_property
    def partial_stds(self) -> Tensor:
        """Each column's standard deviation given the others, with the ridge added."""
        return (self.ridge / (1 - self.whitener.square() @ self.variances).clamp_min(1e-15)).sqrt()

    def compute_importances(self, target: Tensor) -> Tensor:
        """Compute the square root of the loss that omitting each column would add."""
        return (self.whitener @ (self.whitened.T @ target)).abs() * self.partial_stds


def estimate_noise_variances(data: CovarianceFactor, row_count: int) -> list[float]:
    """Estimate each view's variance per column, apart from that of a few strong factors."""
    views = map(data.weight_and_center, data.views)
    return [_RidgeRegression.from_columns(view, row_count).noise_variance for view in views]


def solve_subset_weights(
    data: CovarianceFactor, settings: Sequence[Sequence[int]], n_components: int, row_count: int
) -> list[Tensor]:
    """Return each view's weights, of shape (n_settings, n_features, n_components).

    Args:
        data: The views.
        settings: For each solution, the number of nonzero weights in each view.
        n_components: The number of components.
        row_count: The number of training rows.
    """
    views = [data.weight_and_center(view) for view in data.views]
    regressions = [_RidgeRegression.from_columns(view, row_count) for view in views]
    whitened = [regression.whitened for regression in regressions]
    directions = _solve_directions(whitened, n_components + _EXTRA_DENSE_COMPONENTS)
    dense_codes = [*map(torch.mm, whitened, directions)]
    weights = [view.new_zeros(len(settings), view.shape[1], n_components) for view in views]
    for index, counts in enumerate(settings):
        bases = [view[:, :0] for view in views]  # the earlier codes, orthonormal
        for component in range(n_components):
            residuals = [*map(_project_out, dense_codes, bases)]
            codes = [*map(torch.mm, residuals, _solve_directions(residuals, 1))]
            for _ in range(_ROUND_COUNT):
                solution, codes = _select_and_solve(regressions, counts, codes, bases, row_count)
            for view_weights, vector in zip(weights, solution, strict=True):
                view_weights[index, :, component] = vector
            bases = [torch.cat(pair, dim=1) for pair in zip(bases, codes, strict=True)]
    # Folds are pooled, so the signs must not depend on the eigensolver.
    signs = torch.ones_like(weights[0][:, :1]).copysign(weights[0].pow(3).sum(1, keepdim=True))
    return [signs * view_weights for view_weights in weights]


def _select_and_solve(
    regressions: list[_RidgeRegression],
    counts: Sequence[int],
    codes: list[Tensor],
    bases: list[Tensor],
    row_count: int,
) -> tuple[list[Tensor], list[Tensor]]:
    """Select each view's best predictors of the other codes, and return their weights and codes."""
    total, supports, subsets = torch.stack(codes).sum(0), [], []
    for regression, count, code, basis in zip(regressions, counts, codes, bases, strict=True):
        importances = regression.compute_importances(_project_out(total - code, basis)[:, 0])
        supports.append(importances >= importances.topk(count).values[-1] * (1 - TIE_TOLERANCE))
        columns = _project_out(regression.columns[:, supports[-1]], basis)
        subsets.append(_RidgeRegression.from_columns(columns, row_count, regression.noise_variance))
    directions = _solve_directions([subset.whitened for subset in subsets], 1)
    weights, codes = [], []
    for support, subset, direction in zip(supports, subsets, directions, strict=True):
        vector = (subset.whitener @ direction)[:, 0]
        weights.append(vector.new_zeros(len(support)).masked_scatter(support, vector))
        codes.append(normalize(subset.whitened @ direction, dim=0, eps=1e-300))
    return weights, codes


def _solve_directions(views: list[Tensor], count: int) -> Sequence[Tensor]:
    """Return each view's part of the directions with the largest covariance between views."""
    widths = [view.shape[1] for view in views]
    if not any(widths):  # the selected columns have no variance left
        return [view.new_zeros(0, count) for view in views]
    between = zero_within_view_blocks(gram(torch.cat(views, dim=1)), widths)
    return leading_eigenvectors(between, min(count, len(between)))[1].split(widths)


def _project_out(columns: Tensor, basis: Tensor) -> Tensor:
    return columns - basis @ (basis.T @ columns)
