"""Ridge regression on one large view, for the iterative solver.

A direction d has the codes B·d and the penalty dᵀΩd. With S the rows' weights and an intercept,
`compute_correction` solves (BᵀSB + ridge·Ω)·d = Bᵀ·errors − Ω·shrinkage, exactly or approximately.
"""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from covary.linalg.moments import gram
from covary.linalg.packed_triangular import PackedTriangular

# The preconditioner's sample size. Its products cost as much as a few passes over all rows.
SKETCH_ROWS = 3000
_RELATIVE_JITTER = 1e-14  # of the trace: a hundred times the rounding error of the products


class Regression(Protocol):
    """One view's regression.

    Attributes:
        size: The length of a direction.
        mean_eigenvalue: That of the view's covariance.
        epsilon: The machine epsilon of its arithmetic.
    """

    size: int
    mean_eigenvalue: float
    epsilon: float

    def factorize(self, ridge: float, weights: Tensor) -> None:
        """Prepare for corrections with this ridge and these row weights."""

    def compute_correction(
        self, errors: Tensor, shrinkage: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return d, B·d and Ω·d."""

    def compute_codes(self, directions: Tensor) -> Tensor:
        """Return B·d."""


class DualRegression(Regression):
    """Directions are combinations of the training rows, so only inner products are needed.

    `products` has a column for each training row, and a row for those and any validation rows.
    """

    epsilon = torch.finfo(torch.float64).eps

    def __init__(self, products: Tensor, view: str) -> None:
        self.products, self.view, self.size = products, view, products.shape[1]
        # Without jitter, the norms of combinations in the null space would be rounding error.
        products.diagonal().add_(_RELATIVE_JITTER * products.diagonal().sum())
        total_variance = float(products.diagonal().mean() - products[: self.size].mean())
        self.mean_eigenvalue = total_variance / self.size

    def factorize(self, ridge: float, weights: Tensor) -> None:
        """Factorize the regularized products of the rows with positive weight."""
        self.ridge, self.active, self.inactive = ridge, weights.nonzero()[:, 0], weights == 0
        self.inactive_products = self.products[self.inactive]
        self.weights, self.factor = weights[self.active, None], self.products.new_empty(0)
        if len(self.active) == self.size:
            regularized = self.products[: self.size].clone()
        else:
            regularized = self.products[self.active[:, None], self.active]
        regularized.diagonal().add_(ridge / self.weights[:, 0])
        self.factor, failed = torch.linalg.cholesky_ex(regularized.T)
        if failed:
            raise ValueError(
                f"The kernel of the view {self.view!r} is not positive semi-definite, or its ridge "
                "is below rounding error. It must hold similarities, not distances."
            )
        self.intercept_solution = _solve_cholesky(self.factor, torch.ones_like(self.weights))

    def compute_correction(
        self, errors: Tensor, shrinkage: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Solve exactly."""
        targets = (errors[self.active] - shrinkage[self.active]) / self.weights
        solution = _solve_cholesky(self.factor, targets)
        intercept = solution.sum(0) / self.intercept_solution.sum()
        solution -= self.intercept_solution * intercept
        step = torch.zeros_like(shrinkage).index_copy_(0, self.active, solution)
        # For the active rows, the system just solved gives the product at no cost.
        codes = torch.empty_like(errors)
        codes[self.active] = targets - intercept - self.ridge / self.weights * solution
        codes[self.inactive] = _multiply_narrow(self.inactive_products, step)
        return step, codes, codes[: self.size]

    def compute_codes(self, directions: Tensor) -> Tensor:
        """Return B·d."""
        return _multiply_narrow(self.products, directions)


class SketchedRegression(Regression):
    """Directions are weights on the features, which are `basis`·`factor`⁻¹ if there is a factor.

    The preconditioner is the covariance of a sample of rows, inverted by Woodbury's identity.
    """

    def __init__(
        self, basis: Tensor, factor: PackedTriangular | None, sample: Sequence[int]
    ) -> None:
        self.basis, self.factor, self.size = basis, factor, basis.shape[1]
        self.epsilon = torch.finfo(basis.dtype).eps
        sketch = basis[sample[: min(SKETCH_ROWS, 4 * basis.shape[1])]]
        sketch.sub_(sketch.mean(0)).div_(len(sketch) ** 0.5)
        self.sketch = self._solve_factor(sketch.T, transposed=True).T
        self.products = gram(self.sketch.T)
        self.mean_eigenvalue = float(self.products.trace()) / min(basis.shape)
        self.min_ridge = 10 * self.epsilon * float(self.products.trace())
        # The last pivots are the variance of a row outside the span of the others. The sample has
        # no information about those directions, so a ridge of that order replaces it.
        pivots = self._factorize_products(self.min_ridge).diagonal().square()
        self.min_ridge += float(pivots[-50:-1].mean())

    def factorize(self, ridge: float, weights: Tensor) -> None:
        """Factorize the preconditioner."""
        self.ridge = ridge + self.min_ridge
        self.products_factor = self._factorize_products(self.ridge)

    def compute_correction(
        self, errors: Tensor, shrinkage: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Solve approximately, with the preconditioner."""
        gradient = _multiply_narrow(self.basis.T, errors.to(self.basis.dtype))
        gradient = (self._solve_factor(gradient, transposed=True) - shrinkage).to(self.basis.dtype)
        coefficients = _solve_cholesky(
            self.products_factor, _multiply_narrow(self.sketch, gradient)
        )
        step = (gradient - _multiply_narrow(self.sketch.T, coefficients)).double() / self.ridge
        return step, self.compute_codes(step), step

    def compute_codes(self, directions: Tensor) -> Tensor:
        """Return B·d."""
        return _multiply_narrow(self.basis, self.to_basis_weights(directions)).double()

    def to_basis_weights(self, directions: Tensor) -> Tensor:
        """Convert directions to weights on the basis."""
        return self._solve_factor(directions.to(self.basis.dtype), transposed=False)

    def _solve_factor(self, columns: Tensor, transposed: bool) -> Tensor:
        return columns if self.factor is None else self.factor.solve(columns, transposed)

    def _factorize_products(self, ridge: float) -> Tensor:
        regularized = self.products.to(torch.float64, copy=True)
        regularized.diagonal().add_(ridge)
        return torch.linalg.cholesky(regularized).to(self.products.dtype)


def _multiply_narrow(matrix: Tensor, columns: Tensor) -> Tensor:
    """Compute matrix·columns as its transpose: BLAS is faster for a short, wide result."""
    return (columns.T.contiguous() @ matrix.T).T


def _solve_cholesky(factor: Tensor, columns: Tensor) -> Tensor:
    """Solve as `cholesky_solve` does, without its copy of the factor."""
    half = torch.linalg.solve_triangular(factor, columns, upper=False)
    return torch.linalg.solve_triangular(factor.T, half, upper=True)
