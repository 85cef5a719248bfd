"""A batched linear solver made of a fixed sequence of matrix products, for export to ONNX.

ONNX has no factorisation or solve operator, and an exported graph cannot branch on values.
"""

from math import ceil

import torch
from torch import Tensor

# The graph grows with the number of blocks, and the arithmetic with the square of their size.
_MIN_BLOCK_SIZE, _MAX_BLOCK_COUNT = 64, 6
# 2^48 terms of the series converge for eigenvalues down to about 1e-13 of the trace.
_SQUARING_COUNT = 48


def solve_unrolled(matrices: Tensor, right_sides: Tensor) -> Tensor:
    """Solve positive definite systems by block Gauss–Jordan elimination.

    Args:
        matrices: Shape (batch, n, n), in float64.
        right_sides: Shape (batch, n, k).

    Returns:
        The solutions, of shape (batch, n, k).
    """
    size = matrices.shape[1]
    block_size = max(_MIN_BLOCK_SIZE, ceil(size / _MAX_BLOCK_COUNT))
    identity = torch.eye(size, dtype=matrices.dtype, device=matrices.device)
    # With a unit diagonal, every pivot block has a trace of at most its size.
    scales = 1 / (matrices * identity).sum(2, keepdim=True).sqrt()
    augmented = scales * torch.cat([matrices * scales.mT, right_sides], dim=2)
    for start in range(0, size, block_size):
        stop = min(start + block_size, size)
        width = stop - start
        pivot_columns, remainder = augmented[:, :, :width], augmented[:, :, width:]
        # A⁻¹ = Σₖ Eᵏ / width = ∏ⱼ (I + E^(2^j)) / width, for E = I − A / width.
        power = identity[:width, :width] - pivot_columns[:, start:stop] / width
        solved = remainder[:, start:stop] / width
        for _ in range(_SQUARING_COUNT):
            solved, power = solved + power @ solved, power @ power
        remainder = remainder - pivot_columns @ solved
        augmented = torch.cat([remainder[:, :start], solved, remainder[:, stop:]], dim=1)
    return scales * augmented
