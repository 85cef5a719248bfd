"""The rows that a test randomizes, and their residuals after nuisance variables."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
import torch
from scipy.fft import dct
from scipy.linalg import qr
from torch import Tensor

from covary.data.sampling_units import FEW_GROUPS, SamplingUnits
from covary.inference.context import InferenceContext
from covary.inference.randomization import Permutations, Randomization, SignFlips
from covary.inference.splits import is_serial
from covary.utils.errors import Argument, ArgumentError

type Exchange = Literal["within", "between"]

# A residual below this fraction of its column's norm is rounding error.
_RESIDUAL_TOLERANCE = 1e-7
_MIN_GROUPS_TO_COMPARE = 4
_MIN_SCALE_STD = 0.05  # weights that vary less leave the residuals all but uncorrelated
_MAX_DECORRELATED_ROWS = 1000  # the cost is cubic in their number
_MIN_VARIANCE_CORRELATION = 0.4  # between two views, of the rows' log squared norms
_MIN_PRIORITY = 1e-3  # so that a confound confined to unusual rows can still select one


@dataclass(frozen=True)
class Design:
    """Maps the input rows to the rows that are randomized.

    Exact duplicates merge into one row with their total weight. Between groups, each group merges
    into its mean. Every row is multiplied by the square root of its weight, so that weighted
    moments become plain inner products.

    Attributes:
        row_indices: For each input row, the row that it merges into.
        input_weights: The input rows' sample weights.
        scales: The square root of each row's weight, with a mean square of 1: shape (n_rows, 1).
        strata: Each row's stratum. Their means are removed, and rows are permuted within them.
        clusters: Each row's group, if signs are flipped for whole groups.
        is_serial: Whether consecutive rows are dependent.
    """

    row_indices: np.ndarray
    input_weights: Tensor
    scales: Tensor
    strata: np.ndarray
    clusters: np.ndarray | None = None
    is_serial: bool = False

    @classmethod
    def from_context(
        cls, context: InferenceContext, exchange: Exchange, indices: np.ndarray | None = None
    ) -> Self:
        """Build the design of the rows at `indices`; by default, of all rows."""
        _check_exchange(context, exchange)
        flips_groups = exchange == "within" and has_many_groups(context)
        context = context if indices is None else context.take(indices)
        weights, units, groups = context.rows.counts, context.units, context.groups
        strata = np.zeros(len(weights), np.int64) if groups is None else groups
        row_indices = np.arange(len(weights))
        if exchange == "between":
            row_indices, strata = units.indices, np.zeros_like(strata)
        elif context.copies is not None:
            row_indices = pd.factorize(context.copies * (strata.max() + 1) + strata)[0]
        totals = sum_by_index(weights[:, None], row_indices)
        if exchange == "between":  # a group counts once, however many rows it has
            totals /= sum_by_index(torch.ones_like(weights)[:, None], row_indices)
        first_rows = np.unique(row_indices, return_index=True)[1]
        return cls(
            row_indices,
            weights,
            (totals / totals.mean()).sqrt(),
            strata[first_rows],
            units.indices[first_rows] if flips_groups else None,
            exchange == "within" and is_serial(units.within_groups or units),
        )

    @property
    def stratum_count(self) -> int:
        """The number of strata."""
        return int(self.strata.max()) + 1

    def merge_rows(self, values: Tensor) -> Tensor:
        """Convert a matrix over the input rows to one over the design's rows."""
        if len(self.scales) < len(values):
            weights = self.input_weights[:, None]
            totals = sum_by_index(weights, self.row_indices)
            values = sum_by_index(values * weights, self.row_indices) / totals
        return values * self.scales

    def center_strata(self, values: Tensor) -> Tensor:
        """Remove the strata's weighted means."""
        axis = self._mean_axis
        if self.stratum_count == 1:
            return values - axis * (axis.T @ values)
        return values - axis * sum_by_index(axis * values, self.strata)[self.strata]

    def compute_basis(self, nuisance: Tensor) -> Tensor:
        """Compute orthonormal columns that span the centered `nuisance`, whatever its units."""
        shifted = nuisance - self.scales * (nuisance[:1] / self.scales[:1])
        normalized = self.center_strata((shifted / shifted.norm(dim=0)).nan_to_num())
        axes, singular_values, _ = torch.linalg.svd(normalized, full_matrices=False)
        return axes[:, singular_values > _RESIDUAL_TOLERANCE]

    def compute_residuals(self, values: Tensor, basis: Tensor) -> Tensor:
        """Center `values` and remove `basis`. A fully explained column becomes exactly 0."""
        residuals = self.center_strata(values)
        residuals -= basis @ (basis.T @ residuals)
        return residuals * (residuals.norm(dim=0) > _RESIDUAL_TOLERANCE * values.norm(dim=0))

    def make_randomizations(self, blocks: list[Tensor], basis: Tensor) -> list[Randomization]:
        """Remove `basis` from each block, and prepare the randomizations that the rows call for.

        All of them keep the residuals' inner products, and so the observed statistic.
        """
        residuals = [self.compute_residuals(block, basis) for block in blocks]
        uniform, priorities = torch.ones_like(self.scales), _compute_row_priorities(residuals)
        reflected, fixed_indices = _reflect_onto_rows(residuals, basis, uniform, self.center_strata)
        randomizations: list[Randomization] = [Permutations(reflected, self.strata, fixed_indices)]
        if self.clusters is not None:  # flipping a whole group keeps it centered
            reflected, _ = _reflect_onto_rows(residuals, basis, priorities, self.center_strata)
            return [*randomizations, SignFlips(reflected, self.clusters)]
        indicators = torch.from_numpy(self.strata[:, None] == np.arange(self.stratum_count))
        basis = torch.cat([self._mean_axis * indicators.to(basis.device), basis], dim=1)
        coordinates = [_reflect_onto_rows(residuals, basis, priorities)[0]]
        # Only a statistic that searches over many columns can exploit the residuals' correlation.
        if residuals[0].shape[1] * residuals[-1].shape[1] > 1:
            if self.scales.std() > _MIN_SCALE_STD:
                coordinates.append(_decorrelate_rows(residuals, basis, self.scales.square()))
            elif (variances := _estimate_shared_variances(residuals)) is not None:
                coordinates.append(_decorrelate_rows(residuals, basis, variances))
        if self.is_serial:
            # The cosine coefficients of a stationary series are nearly uncorrelated, and differ
            # only in variance. Flipping their signs keeps each view's autocorrelation.
            basis, *spectra = map(_compute_cosine_transform, [basis, *residuals])
            coordinates.append(
                _reflect_onto_rows(spectra, basis, _compute_row_priorities(spectra))[0]
            )
        return randomizations + [SignFlips(each, np.arange(len(basis))) for each in coordinates]

    @cached_property
    def _mean_axis(self) -> Tensor:
        """`scales`, with unit norm in each stratum."""
        return self.scales * sum_by_index(self.scales.square(), self.strata).rsqrt()[self.strata]


def has_many_groups(context: InferenceContext) -> bool:
    """Tell whether the variation within groups is spread over enough of them to compare them."""
    if context.units.kind != "groups":
        return False
    sizes = np.bincount(context.units.indices)
    group_units = SamplingUnits(np.arange(len(sizes)), "groups")
    return group_units.compute_effective_count(sizes - 1.0) >= FEW_GROUPS


def make_no_variance_error(subject: str) -> ValueError:
    """Create the error for a view, or labels, that the nuisance variables fully explain."""
    return ArgumentError(
        f"Nothing is left of {subject} once the confounds and the groups' means are removed. Use "
        "fewer confounds or, if it is constant within groups, ",
        Argument("exchange", "between"),
        ".",
    )


def sum_by_index(values: Tensor, indices: np.ndarray) -> Tensor:
    """Sum the rows of a matrix that have the same index."""
    sums = values.new_zeros(int(indices.max()) + 1, values.shape[1])
    return sums.index_add_(0, torch.from_numpy(indices).to(values.device), values)


def _check_exchange(context: InferenceContext, exchange: Exchange) -> None:
    groups = context.groups
    if exchange == "between":
        group_count = 0 if groups is None else context.units.count
        if group_count < _MIN_GROUPS_TO_COMPARE:
            raise ArgumentError(
                Argument("exchange", "between"),
                f" needs at least {_MIN_GROUPS_TO_COMPARE} groups in the side column 'group', "
                f"not {group_count}.",
            )
    elif groups is not None and np.bincount(groups).max() == 1:
        raise ValueError(
            "Every group has one row, so none can be permuted within its group. Remove the side "
            "column 'group'."
        )


def _decorrelate_rows(residuals: list[Tensor], basis: Tensor, weights: Tensor) -> list[Tensor]:
    """Rotate the rows onto the eigenvectors of P·W·P, where P removes `basis`.

    That is the covariance between the residuals of rows whose variances are `weights`. The rows
    with the largest variances dominate what is removed, and the others are correlated through it.
    """
    indices = weights[:, 0].argsort(descending=True, stable=True)[:_MAX_DECORRELATED_ROWS]
    weighted = basis * weights
    cross = basis[indices] @ (weighted - basis @ (basis.T @ weighted) / 2)[indices].T
    axes = torch.linalg.eigh(weights[indices, 0].diag() - cross - cross.T).eigenvectors
    return [block.index_copy(0, indices, axes.T @ block[indices]) for block in residuals]


def _estimate_shared_variances(residuals: list[Tensor]) -> Tensor | None:
    """Estimate each row's variance, shape (n_rows, 1), if rows are large in all views at once."""
    norms = torch.stack([block.square().sum(1) for block in (residuals[0], residuals[-1])])
    logs = (norms / norms.mean(1, keepdim=True)).clamp_min(_MIN_PRIORITY).log()
    is_shared = torch.corrcoef(logs)[0, 1] > _MIN_VARIANCE_CORRELATION
    return logs.mean(0).exp()[:, None] if is_shared else None


def _compute_row_priorities(residuals: list[Tensor]) -> Tensor:
    """Score each row by how typical its variance is, shape (n_rows, 1).

    A reflection spreads one row over all the others. An unusually large or small row would give
    every view a common direction of unusual variance.
    """
    squares = [block.square().sum(1, keepdim=True) for block in residuals]
    variances = torch.stack([(each / each.mean()).nan_to_num() for each in squares]).mean(0)
    return variances.log().abs().mul(-2).exp().clamp_min(_MIN_PRIORITY)


def _reflect_onto_rows(
    residuals: list[Tensor],
    basis: Tensor,
    priorities: Tensor,
    center: Callable[[Tensor], Tensor] = torch.clone,
) -> tuple[list[Tensor], np.ndarray]:
    """Reflect the q columns of `basis` onto q rows, which become 0, and return their indices.

    All views' residuals lack the same q directions, a similarity that randomizing would destroy.
    The other rows change as little as possible, as in Theil's (1965) residuals. With `center`,
    they also stay centered. No inner product changes. The q rows are those with the largest
    leverage, after multiplying by `priorities`.
    """
    rank = basis.shape[1]
    if not rank:
        return residuals, np.zeros(0, dtype=np.int64)
    pivots = qr((basis * priorities).T.cpu().numpy(), mode="r", pivoting=True)[1]
    indices = pivots[:rank].astype(np.int64)
    indicators = torch.zeros_like(basis)
    indicators[indices.tolist(), list(range(rank))] = 1
    target = torch.linalg.qr(center(indicators)).Q
    left, cosines, right = torch.linalg.svd(basis.T @ target)
    normals = basis @ left + target @ right.T
    return [block - normals / (1 + cosines) @ (normals.T @ block) for block in residuals], indices


def _compute_cosine_transform(values: Tensor) -> Tensor:
    return torch.from_numpy(dct(values.cpu().numpy(), norm="ortho", axis=0)).to(values.device)
