"""Whitening: by Cholesky factors, which can be differentiated, or by principal axes."""

from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import combinations
from typing import Literal

import torch
from torch import Tensor

from covary.linalg.decompositions import principal_axes, unitless_axes
from covary.linalg.moments import Moments
from covary.linalg.polar import compute_polar_factor

# `ridge="auto"` for network outputs, relative to their mean variance. It keeps dead units from
# making the covariance singular, and leaves the loss independent of the scale of the codes.
RELATIVE_RIDGE = 1e-6
_MIN_VARIANCE_PER_SQUARED_MEAN = 1e-14
# A column whose rounding error exceeds this fraction of its variance is discrete, not rounded.
_MAX_ROUNDING_FRACTION = 1e-2


def regularised(covariance: Tensor, ridge: float | Literal["auto"]) -> Tensor:
    """Add a ridge to a covariance's diagonal. `"auto"` is 1e-6 of its mean variance."""
    amount = RELATIVE_RIDGE * covariance.diagonal().mean() + 1e-60 if ridge == "auto" else ridge
    identity = torch.eye(len(covariance), dtype=covariance.dtype, device=covariance.device)
    return covariance + amount * identity


def whiteners(moments: Moments, ridges: Mapping[str, float | Literal["auto"]]) -> dict[str, Tensor]:
    """Compute for each view the matrix W with Wᵀ(Σ + ridge·I)W = I.

    It uses the Cholesky factor, whose gradient is finite at repeated eigenvalues, where that of
    `eigh` is NaN.

    Raises:
        torch.linalg.LinAlgError: If Σ + ridge·I is not positive definite. On a GPU, where that
            check would wait for the device, the matrix is NaN instead.
    """
    matrices = {}
    for view in moments.views:
        covariance = regularised(moments.covariance(view), ridges[view])
        if ridges[view] == "auto":  # constant codes have a variance of rounding error, of any sign
            floor = _MIN_VARIANCE_PER_SQUARED_MEAN * moments.mean(view).detach().square().sum()
            covariance = covariance + (floor - covariance.detach().diagonal()).relu().diag()
        matrices[view] = _compute_cholesky_whitener(covariance)
    return matrices


def _compute_cholesky_whitener(covariance: Tensor) -> Tensor:
    factor, failed = torch.linalg.cholesky_ex(covariance, check_errors=covariance.is_cpu)
    identity = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
    identity = identity.where(failed[..., None, None] == 0, torch.nan)
    return torch.linalg.solve_triangular(factor.mT, identity, upper=True)


def whiten(moments: Moments, ridges: Mapping[str, float | Literal["auto"]]) -> Moments:
    """Return the moments of the views after multiplication by their `whiteners`."""
    return moments.projected(whiteners(moments, ridges))


def inverse_root(covariance: Tensor) -> Tensor:
    """Compute the symmetric Σ^-½, which whitens with the least rotation. It has no gradient."""
    if covariance.is_cpu:
        variances, axes = torch.linalg.eigh(covariance)
        return axes * variances.rsqrt()[..., None, :] @ axes.mT
    whitener = _compute_cholesky_whitener(covariance)  # Σ^-½ times a rotation
    return whitener @ compute_polar_factor(whitener).mT.to(whitener.dtype)


def remove_rounding_directions(moments: Moments, rounding_variances: Tensor) -> Moments:
    """Project out the directions whose variance is only the columns' rounding error.

    Rounded percentages nearly sum to a constant. Whitening would amplify that sum's rounding
    error to unit variance; afterwards it has none, as it would without rounding.
    """
    maps = {}
    for view, columns in moments.spans.items():
        covariance = moments.covariance(view)
        scales = covariance.diagonal().rsqrt().nan_to_num(posinf=0)
        noise = rounding_variances[columns] * scales.square()
        noise = noise.where(noise < _MAX_ROUNDING_FRACTION, 0)
        correlation = scales[:, None] * covariance * scales + (scales == 0).diag()
        maps[view] = torch.ones_like(scales).diag()
        if noise.any() and torch.linalg.cholesky_ex(correlation - (2 * noise).diag()).info:
            variances, axes = torch.linalg.eigh(correlation)
            axes = axes[:, variances < 2 * noise @ axes.square()]
            stds = covariance.diagonal().sqrt()
            maps[view] -= scales[:, None] * (axes @ axes.T) * stds
    is_unchanged = all(bool((m.diagonal() == 1).all()) for m in maps.values())
    return moments if is_unchanged else moments.projected(maps)


class Eigendecomposition:
    """Each view's principal axes, along which any ridge is only a rescaling.

    Args:
        moments: The views' moments.
        standardized_views: Views that will have no ridge. They use `unitless_axes`.

    Attributes:
        axes: By view, shape (width, rank).
        variances: By view, the variance along each axis, shape (rank,).
        ranks: By view, the number of axes.
    """

    def __init__(self, moments: Moments, standardized_views: Collection[str] = ()) -> None:
        self.moments = moments
        self.axes: dict[str, Tensor] = {}
        self.variances: dict[str, Tensor] = {}
        for view in moments.views:
            decompose = unitless_axes if view in standardized_views else principal_axes
            covariance = moments.covariance(view)
            self.variances[view], axes = decompose(covariance)
            self.axes[view] = axes * (covariance.diagonal() > 0)[:, None]  # exact zeros
        self.ranks = {view: len(variances) for view, variances in self.variances.items()}

    @cached_property
    def cross_covariances(self) -> dict[tuple[str, str], Tensor]:
        """For each pair of views, in order, their covariance along the axes."""
        return {
            (a, b): self.axes[a].T @ self.moments.covariance(a, b) @ self.axes[b]
            for a, b in combinations(self.axes, 2)
        }

    def get_mean_eigenvalues(self) -> dict[str, float]:
        """Return each view's mean nonzero eigenvalue, the unit in which ridges are searched."""
        return {view: float(v.mean().nan_to_num(1.0)) for view, v in self.variances.items()}
