"""The singular functions of a kernel estimate of the density ratio p(x, y)/p(x)p(y)."""

import warnings
from collections.abc import Callable, Sequence
from math import acosh

import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize, pad

from covary.numerics import leading_eigenvectors

_MAX_DENSE_POINTS = 400  # up to this, a dense decomposition is faster than iteration
_EXTRA_VECTORS = 6  # so that convergence does not depend on one small eigenvalue gap
_MAX_ITERATIONS, _MAX_DEGREE = 40, 20
_MAX_LOG_GAIN = 14  # a larger filter gain would lose the weakest vector to rounding
_NULL_TOLERANCE = 1e-12  # for squared singular values, the largest of which is 1
_SINKHORN_ITERATIONS = 10


class DensityRatio:
    """The sparse operator S = A·J·Bᵀ between two views' distinct points.

    J holds the total row weight of each pair of points. A and B hold the kernels, with each row
    divided by its density. Without duplicate rows, S is N times the paper's WˣWʸ.

    Args:
        kernels: For each view, every point's kernel weights and neighbour indices.
        pairs: Shape (2, n_samples): each row's point index in each view.
        row_weights: Shape (n_samples,), summing to 1.
    """

    def __init__(
        self, kernels: Sequence[tuple[Tensor, Tensor]], pairs: Tensor, row_weights: Tensor
    ):
        point_counts = [len(weights) for weights, _ in kernels]
        self.masses = [
            p.bincount(row_weights, size) for p, size in zip(pairs, point_counts, strict=True)
        ]
        self.joint, self.smoothers = _build_csr_pair(pairs, row_weights, point_counts), []
        for (weights, neighbour_indices), mass in zip(kernels, self.masses, strict=True):
            weights = weights / (weights * mass[neighbour_indices]).sum(1, keepdim=True)
            nonzero = weights.nonzero(as_tuple=True)
            indices = torch.stack([nonzero[0], neighbour_indices[nonzero]])
            self.smoothers.append(_build_csr_pair(indices, weights[nonzero], [len(mass)] * 2))

    def multiply_inner(self, view: int, block: Tensor) -> Tensor:
        """Compute JBᵀ·block for view 0, or JᵀAᵀ·block for view 1, omitting the view's kernel."""
        return self.joint[view] @ (self.smoothers[1 - view][1] @ block)

    def multiply(self, view: int, block: Tensor) -> Tensor:
        """Compute S·block for view 0, or Sᵀ·block for view 1."""
        return self.smoothers[view][0] @ self.multiply_inner(view, block)

    def compute_tables(
        self, n_components: int, balance: bool, tolerance: float
    ) -> tuple[list[tuple[Tensor, Tensor]], bool]:
        """Return each view's (mass, values) table, and whether the eigensolver converged.

        Local means of a table give the Nyström extension of the `n_components` singular functions
        after the constant one.
        """
        masses = [mass[:, None] for mass in self.masses]
        smaller_view = int(len(masses[1]) < len(masses[0]))
        scales, divisors = [mass.sqrt() for mass in masses], masses
        # Without balancing, the first singular pair is unknown: compute it, then drop it.
        constant_vector, dropped_count = masses[smaller_view][:, :0], 1
        if balance:
            balanced = list(masses)
            for view in (0, 1) * _SINKHORN_ITERATIONS:
                balanced[view] = masses[view] / self.multiply(view, balanced[1 - view])
            # Dividing by the remaining marginals makes the first pair exactly constant.
            scales = [
                (balanced[view] / self.multiply(view, balanced[1 - view])).sqrt() for view in (0, 1)
            ]
            divisors = [self.multiply_inner(view, balanced[1 - view]) for view in (0, 1)]
            constant_vector = normalize(
                (balanced[smaller_view] / scales[smaller_view]).nan_to_num(), dim=0
            )
            dropped_count = 0

        def multiply_scaled(view: int, block: Tensor) -> Tensor:
            return scales[view] * self.multiply(view, scales[1 - view] * block)

        def multiply_gram(block: Tensor) -> Tensor:
            block = multiply_scaled(smaller_view, multiply_scaled(1 - smaller_view, block))
            return block - constant_vector @ (constant_vector.T @ block)

        eigenvalues, eigenvectors, converged = _compute_leading_eigenpairs(
            multiply_gram, masses[smaller_view], dropped_count + n_components, tolerance
        )
        eigenvalues, eigenvectors = eigenvalues[dropped_count:], eigenvectors[:, dropped_count:]
        inverse_singular_values = torch.where(eigenvalues > _NULL_TOLERANCE, eigenvalues.rsqrt(), 0)
        vectors = {
            smaller_view: eigenvectors,
            1 - smaller_view: multiply_scaled(1 - smaller_view, eigenvectors)
            * inverse_singular_values,
        }
        tables = []
        for view, divisor in enumerate(divisors):
            sums = self.multiply_inner(
                view, scales[1 - view] * vectors[1 - view] * inverse_singular_values
            )
            values = pad(sums / divisor, (0, n_components - len(inverse_singular_values)))
            tables.append((divisor[:, 0], values.nan_to_num()))
        return tables, converged


def _build_csr_pair(indices: Tensor, entries: Tensor, shape: list[int]) -> tuple[Tensor, Tensor]:
    """Build a sparse matrix and its transpose, both in CSR layout for fast products."""
    # SciPy converts by counting, in a tenth of the time of torch's sort.
    matrix = sparse.csr_array((entries.cpu().numpy(), tuple(indices.cpu().numpy())), shape=shape)
    return _to_csr_tensor(matrix, entries.device), _to_csr_tensor(matrix.T.tocsr(), entries.device)


def _to_csr_tensor(matrix: sparse.csr_array, device: torch.device) -> Tensor:
    arrays = [torch.from_numpy(a) for a in (matrix.indptr, matrix.indices, matrix.data)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")  # torch calls the layout a beta
        return torch.sparse_csr_tensor(
            arrays[0], arrays[1], arrays[2], matrix.shape, check_invariants=False
        ).to(device)


def _compute_leading_eigenpairs(
    multiply: Callable[[Tensor], Tensor], reference: Tensor, n_components: int, tolerance: float
) -> tuple[Tensor, Tensor, bool]:
    """Compute eigenpairs of a PSD operator by Chebyshev-filtered subspace iteration."""
    size = len(reference)
    if size <= max(_MAX_DENSE_POINTS, 4 * n_components):
        return *leading_eigenvectors(multiply(torch.eye(size).to(reference)), n_components), True
    generator = torch.Generator().manual_seed(0)
    block = multiply(
        torch.randn(size, n_components + _EXTRA_VECTORS, generator=generator).to(reference)
    )
    for _ in range(_MAX_ITERATIONS):
        basis = torch.linalg.qr(block).Q.contiguous()
        products = multiply(basis)
        values, rotation = leading_eigenvectors(basis.T @ products, basis.shape[1])
        vectors, products = basis @ rotation, products @ rotation
        residual = (products - vectors * values)[:, :n_components].norm(dim=0).max()
        if converged := bool(residual <= tolerance * values[0] + _NULL_TOLERANCE):
            break
        # The polynomial is bounded by 1 below the last Ritz value, and grows fastest above.
        half_width = float(values[-1].clamp_min(_NULL_TOLERANCE)) / 2
        degree = min(
            _MAX_DEGREE, int(_MAX_LOG_GAIN / acosh(max(float(values[0]) / half_width - 1, 1.001)))
        )
        previous, block = vectors, products / half_width - vectors
        for _ in range(degree - 1):
            previous, block = block, 2 * (multiply(block) / half_width - block) - previous
    return values[:n_components], vectors[:, :n_components], converged
