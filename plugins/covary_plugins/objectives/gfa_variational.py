"""Coordinate ascent on the variational bound of group factor analysis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from covary import Result
from covary.numerics import principal_axes
from covary_plugins.objectives.gfa_posteriors import (
    EntrywisePosterior,
    FactorPosterior,
    LoadingPosterior,
    invert_precisions,
)
from covary_plugins.objectives.gfa_rotation import optimize_basis

# With more rows and more columns than this, the starting factors come from subspace iteration.
_MAX_EXACT_START_SIZE, _POWER_ITERATIONS, _OVERSAMPLING = 300, 2, 10
# After this many sweeps the factors have separated, and a factor that is inactive in a view gets
# this multiple of the data's precision as its loadings' prior precision, which keeps them at 0.
_WARMUP_SWEEPS, _INACTIVE_PRECISION = 5, 1e4


@dataclass(frozen=True)
class VariationalFit:
    """The inputs of a fit. `run` updates `posteriors` in place.

    Attributes:
        posteriors: Each view's posterior, which holds its data.
        row_weights: Each row's multiplier in the bound.
        groups: Each row's group index. Every group has its own prior variance for each factor.
        find_active: Returns whether each factor is active in each view, given the current
            posteriors, shape (n_views, n_factors).
        max_sweeps: The maximum number of sweeps.
        tolerance: Stop when a sweep adds less than this to the bound, per observed entry.
    """

    posteriors: Sequence[LoadingPosterior]
    row_weights: Tensor
    groups: Tensor
    find_active: Callable[[], Tensor]
    max_sweeps: int
    tolerance: float

    def run(self, factor_count: int, row_order: np.ndarray) -> tuple[Tensor, Result]:
        """Fit from the leading principal components, drawing any rows through `row_order`.

        Returns:
            Each factor's variance in each group, shape (n_groups, n_factors), and the result.
        """
        posteriors, weights, start_time = self.posteriors, self.row_weights, perf_counter()
        patterns, representatives = self._find_patterns()
        factors = self._initialize_factors(factor_count, row_order, patterns)
        column_counts = weights.new_tensor([len(each.variances) for each in posteriors])
        row_counts = self._sum_by_group(weights)
        entry_count = float(
            sum(weights @ p.observed_rows.double() * len(p.variances) for p in posteriors)
        )
        ones = torch.ones_like(factors.means[0])
        loading_precisions = torch.stack([ones / each.variances.mean() for each in posteriors])
        factor_precisions = ones.expand(len(row_counts), -1)
        history: list[dict[str, Any]] = []
        active, stable_count = None, 0
        inactive_precisions = _INACTIVE_PRECISION * weights.sum() * loading_precisions[:, :1]
        while True:
            factors, bound = self._update_posteriors(
                factors, loading_precisions, factor_precisions[self.groups], representatives
            )
            loss, factor_count = -float(bound) / entry_count, factors.means.shape[1]
            active, previous_active = self.find_active(), active
            selected = active.any(0).nonzero()[:, 0]
            # Deactivating a factor may lower the bound, so only later sweeps are compared.
            is_same = previous_active is not None and torch.equal(active, previous_active)
            stable_count = stable_count + 1 if is_same and len(history) >= _WARMUP_SWEEPS else 0
            has_plateaued = stable_count > 1 and history[-1]["loss"] - loss < self.tolerance
            converged = has_plateaued or not len(selected)
            seconds = perf_counter() - start_time
            history.append(
                {
                    "epoch": len(history) + 1,
                    "loss": loss,
                    "factors": factor_count,
                    "seconds": seconds,
                }
            )
            factors = self._center_factors(factors, factor_precisions[self.groups])
            factor_moments = self._compute_group_moments(factors)
            if converged or len(history) == self.max_sweeps:
                variances = factor_moments.diagonal(dim1=1, dim2=2) / row_counts[:, None]
                message = (
                    f"{'converged' if converged else 'not converged'} in {len(history)} sweeps"
                )
                return variances, Result(message, history, converged)

            factor_moments = factor_moments[:, selected][:, :, selected]
            loading_moments = torch.stack(
                [p.second_moment[selected][:, selected] for p in posteriors]
            )
            basis = optimize_basis(
                loading_moments,
                column_counts,
                factor_moments,
                row_counts,
                self.tolerance * entry_count,
            )
            inverse = torch.linalg.inv(basis)
            loading_precisions = column_counts[:, None] / (loading_moments @ basis * basis).sum(1)
            if len(history) >= _WARMUP_SWEEPS:
                loading_precisions = loading_precisions.where(
                    active[:, selected], inactive_precisions
                )
            factor_precisions = row_counts[:, None] / (inverse @ factor_moments * inverse).sum(2)
            # The loadings need no rotation, since the next sweep computes them from the factors.
            covariances = inverse @ factors.covariances[:, selected][:, :, selected] @ inverse.T
            factors = FactorPosterior(factors.means[:, selected] @ inverse.T, covariances, patterns)

    def _update_posteriors(
        self,
        factors: FactorPosterior,
        loading_precisions: Tensor,
        row_precisions: Tensor,
        representatives: Tensor,
    ) -> tuple[FactorPosterior, Tensor]:
        """Update every view's loadings and then the factors. Return those, and the bound."""
        precisions = row_precisions[representatives].diag_embed()
        linear, bound = torch.zeros_like(factors.means), row_precisions.new_zeros(())
        for posterior, prior in zip(self.posteriors, loading_precisions, strict=True):
            message = posterior.update_loadings(factors, prior)
            linear += message.linear
            precisions += posterior.observed_rows[representatives, None, None] * message.precision
            log_prior = len(posterior.variances) * (prior.log() + 1).sum()
            bound += message.bound + (log_prior - prior @ posterior.second_moment.diagonal()) / 2
        covariances, log_determinants = invert_precisions(precisions)
        means = (covariances[factors.patterns] @ linear[:, :, None])[:, :, 0]
        evidence = (means * linear + row_precisions.log()).sum(1) + log_determinants[
            factors.patterns
        ]
        bound += self.row_weights @ evidence / 2
        return FactorPosterior(means, covariances, factors.patterns), bound

    def _find_patterns(self) -> tuple[Tensor, Tensor]:
        """Return each row's pattern index, and the index of one row of each pattern."""
        device = self.groups.device
        if any(isinstance(each, EntrywisePosterior) for each in self.posteriors):
            indices = torch.arange(len(self.groups), device=device)
            return indices, indices
        keys = torch.stack([self.groups, *(p.observed_rows.long() for p in self.posteriors)], 1)
        _, first_rows, patterns = np.unique(
            keys.cpu().numpy(), axis=0, return_index=True, return_inverse=True
        )
        return torch.from_numpy(patterns).to(device), torch.from_numpy(first_rows).to(device)

    def _initialize_factors(
        self, factor_count: int, row_order: np.ndarray, patterns: Tensor
    ) -> FactorPosterior:
        """Return the posterior under the leading principal components, with unit noise."""
        matrix = torch.cat([each.standardize_predictor() for each in self.posteriors], dim=1)
        weights = (self.row_weights / self.row_weights.sum())[:, None]
        if min(matrix.shape) > max(_MAX_EXACT_START_SIZE, 2 * factor_count):
            basis = matrix[row_order[: factor_count + _OVERSAMPLING]].T
            for _ in range(_POWER_ITERATIONS):
                basis = torch.linalg.qr(((weights * (matrix @ basis)).T @ matrix).T).Q
            matrix = matrix @ basis
        elif matrix.shape[1] > len(matrix):
            variances, axes = principal_axes(matrix @ matrix.T)
            matrix = axes * variances.sqrt()
        variances, axes = principal_axes(matrix.T @ (weights * matrix))
        variances, leading = variances.topk(min(factor_count, len(variances)))
        uncertainty = (1 + variances).reciprocal()
        covariances = uncertainty.diag().expand(int(patterns.max()) + 1, -1, -1)
        return FactorPosterior(
            matrix @ axes[:, leading] * uncertainty.sqrt(), covariances, patterns
        )

    def _center_factors(self, factors: FactorPosterior, row_precisions: Tensor) -> FactorPosterior:
        """Subtract the shift that the prior favors. The intercepts absorb it."""
        weights = self.row_weights[:, None] * row_precisions
        means = factors.means - (weights * factors.means).sum(0) / weights.sum(0)
        return FactorPosterior(means, factors.covariances, factors.patterns)

    def _compute_group_moments(self, factors: FactorPosterior) -> Tensor:
        """Compute E[ZᵀZ] in each group."""
        moments = factors.covariances[factors.patterns]
        moments.baddbmm_(factors.means[:, :, None], factors.means[:, None])
        return self._sum_by_group(moments.mul_(self.row_weights[:, None, None]))

    def _sum_by_group(self, values: Tensor) -> Tensor:
        sums = values.new_zeros(int(self.groups.max()) + 1, *values.shape[1:])
        return sums.index_add_(0, self.groups, values)
