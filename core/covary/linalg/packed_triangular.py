"""A large triangular factor, stored without its zeros."""

import torch
from torch import Tensor

_STRIP_HEIGHT = 512  # rows: enough for products at full speed


class PackedTriangular:
    """An upper triangular matrix U, as strips of rows that each begin at the diagonal."""

    def __init__(self, upper: Tensor, dtype: torch.dtype) -> None:
        self.strips = {
            start: upper[start : start + _STRIP_HEIGHT, start:].to(dtype, copy=True)
            for start in range(0, len(upper), _STRIP_HEIGHT)
        }

    def solve(self, columns: Tensor, transposed: bool) -> Tensor:
        """Compute U⁻¹·columns, or U⁻ᵀ·columns."""
        rows = columns.T.clone(memory_format=torch.contiguous_format)
        for start in sorted(self.strips, reverse=not transposed):
            strip = self.strips[start]
            stop, (diagonal_block, off_diagonal) = (
                start + len(strip),
                strip.tensor_split([len(strip)], dim=1),
            )
            current, remaining = rows[:, start:stop], rows[:, stop:]
            if transposed:
                current.copy_(
                    torch.linalg.solve_triangular(diagonal_block, current, upper=True, left=False)
                )
                remaining.addmm_(current, off_diagonal, alpha=-1)
            else:
                current.addmm_(remaining, off_diagonal.T, alpha=-1)
                current.copy_(
                    torch.linalg.solve_triangular(
                        diagonal_block.T, current, upper=False, left=False
                    )
                )
        return rows.T
