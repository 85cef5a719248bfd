"""CP decomposition: approximation of a tensor 𝓜 by a sum of rank-one terms.

Factors have unit-norm columns. A sweep returns the fit ‖𝓜‖² − ‖𝓜 − approximation‖², which can be
computed without ‖𝓜‖.
"""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor

from covary.capabilities import Factors
from covary_plugins.objectives.moment_tensor import Contraction

# Keeps a step finite when components coincide, or when there are more than the tensor's rank.
_DAMPING = 1e-12
# Initialisation fits 2 * n_components terms, with at least this many extra, for this many sweeps.
_MIN_EXTRA_TERMS, _INITIAL_SWEEPS = 4, 4
# With this ridge, nearly collinear terms count as redundant during pruning.
_PRUNING_RIDGE = 1e-6


def run_als_sweep(contract: Contraction, factors: Factors) -> tuple[Factors, float]:
    """Update each view's factor by least squares, all components at once (Harshman 1970)."""
    factors = [_normalize_columns(factor, factor) for factor in factors]
    grams = [factor.T @ factor for factor in factors]
    for view in range(len(factors)):
        target, gram_product = contract(factors, view), _multiply_other_views(grams, view)
        damped = gram_product.diagonal_scatter(gram_product.diagonal() + _DAMPING)
        solution = torch.linalg.solve(damped, target.T).T
        factors[view] = _normalize_columns(solution, factors[view])
        grams[view] = factors[view].T @ factors[view]
    return factors, float((solution * (2 * target - solution @ gram_product)).sum())


def initialize_by_pruning(
    contract: Contraction, sample_factors: Callable[[int], Factors], n_components: int
) -> Factors:
    """Fit extra terms from a random start, and keep the `n_components` that fit best.

    Each term converges to its nearest local optimum, which may be weak. Extra terms find the strong
    optima at lower cost than restarts.
    """
    factors = sample_factors(n_components + max(n_components, _MIN_EXTRA_TERMS))
    for _ in range(_INITIAL_SWEEPS):
        factors, _ = run_als_sweep(contract, factors)
    moments = (contract(factors, 0) * factors[0]).sum(0)
    gram_product = reduce(torch.mul, (factor.T @ factor for factor in factors))
    inverse = torch.linalg.inv(
        gram_product.diagonal_scatter(gram_product.diagonal() + _PRUNING_RIDGE)
    )
    keep_mask = torch.ones_like(moments, dtype=torch.bool)
    for _ in range(len(moments) - n_components):  # backward elimination, as in a regression
        fit_decreases = (inverse @ moments).square() / inverse.diagonal()
        weakest = int(fit_decreases.where(keep_mask, torch.inf).argmin())
        inverse = inverse - torch.outer(
            inverse[weakest], inverse[weakest] / inverse[weakest, weakest]
        )
        keep_mask[weakest] = False
    return [factor[:, keep_mask] for factor in factors]


class Deflation:
    """The higher-order power method (De Lathauwer, De Moor and Vandewalle 2000), term by term."""

    def __init__(self, empty_factors: Factors) -> None:
        """Start from factors with zero columns."""
        self.factors = empty_factors
        self.weights = empty_factors[0].new_zeros(0, 1)

    def sweep(self, contract: Contraction, vectors: Factors) -> tuple[Factors, float]:
        """Run one power iteration for the next term, on the residual tensor."""
        vectors = [_normalize_columns(vector, vector) for vector in vectors]
        for view in range(len(vectors)):
            contracted = self._contract_residual(contract, vectors, view)
            vectors[view] = _normalize_columns(contracted, vectors[view])
        return vectors, float(contracted.square().sum())

    def subtract_term(self, contract: Contraction, vectors: Factors) -> None:
        """Subtract the rank-one term with these vectors from the residual tensor."""
        self.weights = torch.cat(
            [self.weights, vectors[0].T @ self._contract_residual(contract, vectors, 0)]
        )
        self.factors = [torch.cat(pair, dim=1) for pair in zip(self.factors, vectors, strict=True)]

    def _contract_residual(self, contract: Contraction, vectors: Factors, view: int) -> Tensor:
        """Contract 𝓜 minus the extracted terms with the vectors of all views but `view`."""
        cosines = [factor.T @ vector for factor, vector in zip(self.factors, vectors, strict=True)]
        removed = self.factors[view] @ (self.weights * _multiply_other_views(cosines, view))
        return contract(vectors, view) - removed


def _multiply_other_views(matrices: list[Tensor], view: int) -> Tensor:
    """Return the elementwise product of all matrices except that of `view`."""
    return reduce(torch.mul, matrices[:view] + matrices[view + 1 :])


def _normalize_columns(columns: Tensor, fallback: Tensor) -> Tensor:
    """Scale columns to unit norm, taking zero columns from `fallback`."""
    norms = columns.square().sum(0).sqrt()
    return torch.where(norms > 0, columns / norms, fallback)
