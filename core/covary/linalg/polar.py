"""The polar factor and what follows from it, computed so that a GPU never waits for the host.

An SVD or `eigh` on a GPU reports its convergence to the host. Newton–Schulz iteration is a fixed
number of matrix products, so it can also be captured in a CUDA graph.
"""

from math import sqrt

import torch
from torch import Tensor

# Relative to the Frobenius norm. A smaller singular value is mapped to between 0 and 1.
_MIN_SINGULAR_VALUE = 1e-8
# Scaling for a wider interval would map some large singular values close to 0, and lose their
# digits (Nakatsukasa and Higham 2012).
_MIN_SCALED_BOUND = 0.05


def _compute_step_scales() -> list[float]:
    """Compute each step's α in x ↦ αx(3 − α²x²)/2, for the fastest growth (Chen and Chow 2014)."""
    scales, bound = [], _MIN_SINGULAR_VALUE
    while bound < 1 - 1e-14:
        low = max(bound, _MIN_SCALED_BOUND)
        scales.append(scale := sqrt(3 / (1 + low + low**2)))
        bound = scale * bound * (3 - (scale * bound) ** 2) / 2
    return scales


_STEP_SCALES = _compute_step_scales()


@torch.no_grad()
def compute_polar_factor(matrix: Tensor) -> Tensor:
    """Compute UVᵀ of matrices UΣVᵀ, shape (..., p, q), in float64. It has no gradient."""
    if matrix.shape[-2] < matrix.shape[-1]:
        return compute_polar_factor(matrix.mT).mT
    factor = matrix.double().reshape(-1, *matrix.shape[-2:])
    factor = factor / factor.norm(dim=(1, 2), keepdim=True).clamp_min(1e-300)
    for scale in _STEP_SCALES:
        factor = factor.baddbmm(factor, factor.mT @ factor, beta=1.5 * scale, alpha=-(scale**3) / 2)
    return factor.reshape(matrix.shape)


def sum_singular_values(matrix: Tensor, count: int) -> Tensor:
    """Sum the `count` largest singular values of a matrix, differentiably.

    On a GPU, the sum of all of them is the inner product with the polar factor, which is also its
    gradient, whether or not singular values repeat. It then has no second derivative.
    """
    if matrix.is_cpu or count < min(matrix.shape):
        return torch.linalg.svdvals(matrix)[:count].sum()
    return (compute_polar_factor(matrix).to(matrix.dtype) * matrix).sum()
