"""Random transformations of residuals that leave their null distribution unchanged."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Permutations:
    """Permutations within strata. They are exact for independent, identically distributed rows.

    Attributes:
        residuals: Each view's residuals, shape (n_rows, width).
        strata: Each row's stratum.
        fixed_indices: The rows that no permutation moves.
    """

    residuals: list[Tensor]
    strata: np.ndarray
    fixed_indices: np.ndarray

    def draw_orders(self, count: int, rng: np.random.Generator) -> Tensor:
        """Draw permutations of the row indices, shape (count, n_rows)."""
        orders = np.tile(np.arange(len(self.strata)), (count, 1))
        movable = np.delete(orders[0], self.fixed_indices)
        if self.strata.any():
            movable = movable[np.argsort(self.strata[movable], kind="stable")]
            orders[:, movable] = movable[
                (self.strata[movable] + rng.random((count, len(movable)))).argsort(1)
            ]
        else:
            orders[:, movable] = rng.permuted(
                np.broadcast_to(movable, (count, len(movable))), axis=1
            )
        return torch.from_numpy(orders).to(self.residuals[0].device)

    def randomize_rows(self, block: Tensor, count: int, rng: np.random.Generator) -> Tensor:
        """Return `count` permuted copies of `block`, shape (n_rows, count, width)."""
        indices = self.draw_orders(count, rng).T.flatten()
        return block.index_select(0, indices).view(len(block), count, -1)


@dataclass(frozen=True)
class SignFlips:
    """Random signs for whole units. They keep each unit's variance and its internal dependence.

    Attributes:
        residuals: Each view's residuals, shape (n_rows, width).
        unit_indices: Each row's unit, numbered from 0.
    """

    residuals: list[Tensor]
    unit_indices: np.ndarray

    def draw_signs(self, count: int, rng: np.random.Generator) -> Tensor:
        """Draw each row's sign, shape (count, n_rows)."""
        bits = rng.integers(2, size=(self.unit_indices.max() + 1, count), dtype=np.int8)
        return torch.from_numpy((2 * bits - 1)[self.unit_indices]).to(self.residuals[0].device).T

    def randomize_rows(self, block: Tensor, count: int, rng: np.random.Generator) -> Tensor:
        """Return `count` copies of `block` with random signs, shape (n_rows, count, width)."""
        return self.draw_signs(count, rng).T.to(block.dtype)[:, :, None] * block[:, None, :]


type Randomization = Permutations | SignFlips


def compute_p_values(exceedance_counts: np.ndarray, draw_count: int) -> np.ndarray:
    """Convert counts of shape (components, randomizations) to a p-value for each component.

    The largest p-value over the randomizations is valid if the assumptions of any one hold. It is
    never below that of an earlier component.
    """
    return np.maximum.accumulate((1 + exceedance_counts.max(1)) / (1 + draw_count))
