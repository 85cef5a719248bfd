"""Contractions of the moment tensor 𝓜 = Σₙ sₙ·w₁ₙ ∘ … ∘ w_Mₙ of whitened rows with weights s."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod

import torch
from torch import Tensor

from covary import Whitened
from covary.capabilities import Factors

type Contraction = Callable[[Factors, int], Tensor]
"""Contracts 𝓜 with the factors of all views but one. The result has the shape of that factor.

A factor may be replaced between calls, but not changed in place.
"""

# Below this many entries, contracting the rows takes less time than tensorly's overhead.
_MIN_ROW_ENTRIES = 50_000
# Forming 𝓜 costs rows × entries. Up to this many entries per column, 50 sweeps amortise it.
_MAX_ENTRIES_PER_COLUMN = 100
# A sweep over rows on disk is I/O-bound, so forming 𝓜 is amortised sooner.
_STREAMED_ENTRIES_A_COLUMN = 4000
# Entries of the outer products of rows that are held at once: 32 MB.
_CHUNK_ENTRIES = 2**22


def build_contraction(rows: Sequence[Tensor], row_weights: Tensor) -> Contraction:
    """Build a contraction from the rows, forming the dense tensor only if that is cheaper."""
    widths = [view.shape[1] for view in rows]
    tensor_entries, row_entries = prod(widths), len(row_weights) * sum(widths)
    is_small = tensor_entries <= min(
        _MAX_ENTRIES_PER_COLUMN * sum(widths), row_entries / (2 * len(widths))
    )
    if is_small and row_entries >= _MIN_ROW_ENTRIES:
        return DenseContraction(compute_moment_tensor(rows, row_weights))
    return ImplicitContraction(rows, row_weights)


def build_streaming_contraction(whitened: Whitened) -> Contraction:
    """Build a contraction over out-of-core rows: one pass if 𝓜 is small, else one per call."""
    maps = list(whitened.maps.values())
    if prod(whitened.ranks) <= _STREAMED_ENTRIES_A_COLUMN * sum(whitened.ranks):

        def compute_chunk_tensor(rows: list[Tensor], row_weights: Tensor) -> Tensor:
            return compute_moment_tensor([*map(torch.mm, rows, maps)], row_weights)

        return DenseContraction(whitened.total(compute_chunk_tensor, whitened.ranks))

    def contract(factors: Factors, view: int) -> Tensor:
        weights = [*map(torch.mm, maps, factors)]
        contracted = whitened.total(
            lambda *chunk: ImplicitContraction(*chunk)(weights, view), weights[view].shape
        )
        return maps[view].T @ contracted

    return contract


def compute_moment_tensor(rows: Sequence[Tensor], row_weights: Tensor) -> Tensor:
    """Compute the dense, differentiable tensor 𝓜, with one axis per view."""
    widths, half = [view.shape[1] for view in rows], len(rows) // 2
    chunk_size = max(1, _CHUNK_ENTRIES // max(prod(widths[:half]), prod(widths[half:])))
    chunks = zip(
        *(matrix.split(chunk_size) for matrix in (row_weights[:, None], *rows)), strict=True
    )
    chunk_tensors = (
        _compute_outer_products(chunk[: half + 1]).T @ _compute_outer_products(chunk[half + 1 :])
        for chunk in chunks
    )
    return reduce(torch.add, chunk_tensors).reshape(widths)


def _compute_outer_products(rows: Sequence[Tensor]) -> Tensor:
    """Compute each row's outer product over the views, flattened."""
    return reduce(lambda left, right: (left[:, :, None] * right[:, None]).flatten(1), rows)


class ImplicitContraction:
    """Computes Wₘᵀ(s ⊙ ⊙_{j≠m} WⱼUⱼ) from the rows, in O(rows × columns × components)."""

    def __init__(self, rows: Sequence[Tensor], row_weights: Tensor) -> None:
        self.rows, self.row_weights = rows, row_weights
        self.cache: dict[int, tuple[Tensor, Tensor]] = {}  # by view: the last factor, its codes

    def __call__(self, factors: Factors, view: int) -> Tensor:
        """Contract 𝓜 with the factors of all views except `view`."""
        codes = (self._get_codes(other, f) for other, f in enumerate(factors) if other != view)
        return (reduce(torch.mul, codes, self.row_weights) @ self.rows[view]).T

    def _get_codes(self, view: int, factor: Tensor) -> Tensor:
        """Return codes as components × rows, which BLAS computes twice as fast as the transpose."""
        if view not in self.cache or self.cache[view][0] is not factor:
            self.cache[view] = factor, factor.T.contiguous() @ self.rows[view].T
        return self.cache[view][1]


class DenseContraction:
    """Multiplies an unfolding of 𝓜 by the other factors, at a cost independent of the rows."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __call__(self, factors: Factors, view: int) -> Tensor:
        """Contract 𝓜 with the factors of all views except `view`."""
        import tensorly  # slow to import, and most fits never need it

        previous_backend = tensorly.get_backend()
        # `backend_context` would overwrite the backend of every thread as it ends.
        tensorly.set_backend("pytorch", local_threadsafe=True)
        try:
            return tensorly.tenalg.unfolding_dot_khatri_rao(self.tensor, (None, factors), view)
        finally:
            tensorly.set_backend(previous_backend, local_threadsafe=True)
