"""The views in whitened coordinates: by Cholesky factors for one ridge, or by axes for many."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor

from covary.distributed import collectives
from covary.linalg.moments import Moments
from covary.linalg.whitening import Eigendecomposition
from covary.network.features import Features

type Factors = list[Tensor]
"""For each view, a matrix with one column per component."""
type Solver = Callable[["Whitened", int], Factors]
"""Computes the given number of directions in whitened coordinates."""

# A column with less than this fraction of its variance to itself may be redundant, which only
# the principal axes can determine.
_MIN_RELATIVE_PIVOT = 1e-9
# Whitened rows are stored up to this many entries (256 MB), and read in chunks beyond it.
_MAX_STORED_ENTRIES = 2**25


class Whitened(ABC):
    """The views in coordinates where each covariance plus its ridge is the identity.

    A loss's `solve` or `alternate` receives it, and returns directions in these coordinates.

    Attributes:
        moments: The moments of the features before whitening.
        features: The features; `None` under `partial_fit`.
        ridges: Each view's ridge.
        ranks: Each view's number of whitened coordinates.
        approximate: Whether the solution only serves to compare ridges, so two digits suffice.
    """

    moments: Moments
    features: Features | None
    ridges: Mapping[str, float]
    ranks: list[int]
    approximate = False

    @property
    def views(self) -> list[str]:
        """The names of the views."""
        return self.moments.views

    @abstractmethod
    def covariance(self, view: str, other: str) -> Tensor:
        """Compute the covariance of two whitened views, or of one with itself."""

    @abstractmethod
    def _to_feature_weights(self, view: str, factor: Tensor) -> Tensor: ...

    def weights(self, factors: Factors) -> dict[str, Tensor]:
        """Convert directions in these coordinates to weights on the features."""
        pairs = zip(self.views, factors, strict=True)
        return {view: self._to_feature_weights(view, factor) for view, factor in pairs}

    @cached_property
    def maps(self) -> dict[str, Tensor]:
        """By view, the matrix that whitens centered features, shape (width, rank)."""
        return self.weights([self.moments.joint.new_ones(rank).diag() for rank in self.ranks])

    def joint(self) -> Tensor:
        """Compute the covariance of all whitened views side by side."""
        views = self.views
        upper = {(a, b): self.covariance(a, b) for i, a in enumerate(views) for b in views[i:]}
        blocks = [[upper[a, b] if (a, b) in upper else upper[b, a].T for b in views] for a in views]
        return torch.cat([torch.cat(row, dim=1) for row in blocks])

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self._get_features())

    @property
    def is_held(self) -> bool:
        """Whether `rows` returns every row, and not a sample."""
        width = sum(self.ranks)
        return self.n_rows * width <= _MAX_STORED_ENTRIES or self.n_rows <= width

    def rows(self) -> tuple[list[Tensor], Tensor]:
        """Return each view's whitened rows and their normalized weights; a sample, if many."""
        features = self._get_features()
        if not self.is_held:
            sample_size = _MAX_STORED_ENTRIES // sum(self.ranks) // 2
            features = features.take(features.rows.draw(sample_size))
        rows = [
            features.materialize_view(view, whitener).sub_(self.moments.mean(view) @ whitener)
            for view, whitener in self.maps.items()
        ]
        return rows, features.normalized_weights

    def total(self, term: Callable[[list[Tensor], Tensor], Tensor], shape: Sequence[int]) -> Tensor:
        """Sum `term(each view's centered features, normalized weights)` over all chunks.

        The features are not whitened, since that can cost more than using them: apply `maps`
        where it is cheap. `shape` is that of the result.
        """
        features = self._get_features()
        local, total = features.get_local_rows(), self.moments.joint.new_zeros(shape)
        for chunk in local.iter_chunk_slices():
            rows = [local.compute(view, chunk) - self.moments.mean(view) for view in self.views]
            total += term(rows, local.rows.counts[chunk] / self.moments.count)
        return collectives.all_reduce_sum(total) if features.rows.shard else total

    def random_factors(self, n_components: int) -> Factors:
        """Draw random combinations of the rows, the same in all views and for any row order."""
        features = self._get_features()
        indices = features.rows.draw(max(64, 4 * n_components))
        coefficients = torch.randn(len(indices), n_components, dtype=torch.float64)
        coefficients = coefficients.to(features.rows.device)
        return [
            whitener.T @ ((features.compute(v, indices) - self.moments.mean(v)).T @ coefficients)
            for v, whitener in self.maps.items()
        ]

    def _get_features(self) -> Features:
        if self.features is None:
            raise ValueError("This objective needs the rows, which partial_fit does not keep.")
        return self.features


class CholeskyWhitener(Whitened):
    """The faster whitener, for one set of ridges. It is valid only if `is_well_conditioned`."""

    def __init__(
        self,
        moments: Moments,
        features: Features | None,
        ridges: Mapping[str, float],
        standardized_views: Collection[str] = (),
    ) -> None:
        self.moments, self.features, self.ridges = moments, features, ridges
        self.ranks, self.is_well_conditioned = list(moments.widths.values()), True
        self.factors: dict[str, Tensor] = {}
        for view in moments.views:
            regularized = moments.covariance(view).clone()
            diagonal = regularized.diagonal().add_(ridges[view])
            max_variance = diagonal.max()
            diagonal.masked_fill_(diagonal == 0, max_variance)  # a constant column gets no weight
            self.factors[view], failed = torch.linalg.cholesky_ex(regularized)
            reference = diagonal if view in standardized_views else max_variance
            min_pivot = float((self.factors[view].diagonal().square() / reference).min())
            self.is_well_conditioned &= not failed and min_pivot > _MIN_RELATIVE_PIVOT

    def covariance(self, view: str, other: str) -> Tensor:
        """Compute the covariance of two whitened views."""
        block, solve = self.moments.covariance(view, other), torch.linalg.solve_triangular
        half = solve(self.factors[view], block, upper=False)
        return solve(self.factors[other].T, half, upper=True, left=False)

    def _to_feature_weights(self, view: str, factor: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.factors[view].T, factor, upper=True)


class EigenWhitener(Whitened):
    """A whitener for any rank. Many ridges can share one decomposition."""

    def __init__(
        self,
        decomposition: Eigendecomposition,
        features: Features | None,
        ridges: Mapping[str, float],
        approximate: bool = False,
    ) -> None:
        self.decomposition, self.moments = decomposition, decomposition.moments
        self.features, self.ridges, self.approximate = features, ridges, approximate
        self.ranks = list(decomposition.ranks.values())
        self.scales = {v: (x + ridges[v]).rsqrt() for v, x in decomposition.variances.items()}

    def covariance(self, view: str, other: str) -> Tensor:
        """Compute the covariance of two whitened views."""
        if view == other:
            return (self.decomposition.variances[view] * self.scales[view] ** 2).diag()
        cross_covariances = self.decomposition.cross_covariances
        if (view, other) not in cross_covariances:
            return self.covariance(other, view).T
        return self.scales[view][:, None] * cross_covariances[view, other] * self.scales[other]

    @cached_property
    def maps(self) -> dict[str, Tensor]:
        """By view, the matrix that whitens centered features."""
        return {view: axes * self.scales[view] for view, axes in self.decomposition.axes.items()}

    def _to_feature_weights(self, view: str, factor: Tensor) -> Tensor:
        return self.decomposition.axes[view] @ (self.scales[view][:, None] * factor)
