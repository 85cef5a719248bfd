"""Ranks, eigenvectors and singular vectors. Only the leading ones are computed, if faster."""

from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import combinations

import torch
from torch import Tensor

from covary.utils.errors import Argument, ArgumentError

# Relative to the largest eigenvalue, and per column: float64 rounding, with a margin.
_NULL_VARIANCE_PER_COLUMN = 1e-15
# Data that was once float32 has rounding noise of this relative variance in its null space.
_MIN_NULL_VARIANCE = 1e-13
# Up to these sizes, a full decomposition takes a few milliseconds.
_MAX_DENSE_SIZE, _MAX_DENSE_SIZE_APPROXIMATE = 200, 100
_MAX_DIRECT_SVD_SIZE = 16
_TOLERANCE, _TOLERANCE_APPROXIMATE = 1e-11, 1e-2
# Extra vectors in a Lanczos block, so that convergence does not depend on one small eigengap.
_OVERSAMPLING = 6


def compute_component_limit(ranks: Collection[int]) -> int:
    """Return `most_components`, or the rank of a single view, which needs no partner."""
    return most_components(ranks) if len(ranks) > 1 else max(ranks)


def most_components(ranks: Collection[int]) -> int:
    """Return the maximum number of components for views of these ranks.

    A component needs a direction in the widest view, and a partner in some other.
    """
    return min(max(ranks), sum(ranks) - max(ranks))


def find_degenerate_views(
    ranks: Mapping[str, int], n_rows: int, pairs: Iterable[tuple[str, str]] | None = None
) -> dict[str, int]:
    """Find views that would correlate perfectly without a ridge, whatever their values.

    Centered rows span `n_rows − 1` dimensions. Two views whose ranks add up to more must share a
    direction, and one view of full rank shares every direction.

    Returns:
        The ranks of the first such pair or view; empty if there is none.
    """
    pairs = combinations(ranks, 2) if pairs is None else pairs
    intersecting = [(a, b) for a, b in pairs if ranks[a] + ranks[b] >= n_rows]
    full_rank = [(view,) for view, rank in ranks.items() if rank >= n_rows - 1]
    return {view: ranks[view] for view in next(iter([*intersecting, *full_rank]), ())}


def require_apart(
    ranks: Mapping[str, int], n_rows: int, pairs: Iterable[tuple[str, str]] | None = None
) -> None:
    """Check that views without a ridge are not forced to correlate perfectly by their ranks.

    Args:
        ranks: The rank of each view that has no ridge.
        n_rows: The number of rows.
        pairs: The pairs of views to check; by default, all.

    Raises:
        ValueError: If two ranks add up to `n_rows` or more, or one is `n_rows − 1`.
    """
    if degenerate := find_degenerate_views(ranks, n_rows, pairs):
        raise ArgumentError(
            "With ",
            Argument("ridge", 0),
            f", {n_rows} rows and ranks {degenerate}, every leading correlation would be 1, "
            "whatever the data. Use ",
            Argument("ridge", "auto"),
            ".",
        )


def principal_axes(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Decompose a covariance of shape (d, d), dropping the directions without variance.

    Returns:
        The eigenvalues, shape (rank,), largest first, and the eigenvectors, shape (d, rank).
    """
    variances, axes = torch.linalg.eigh(covariance)
    relative_floor = max(_MIN_NULL_VARIANCE, _NULL_VARIANCE_PER_COLUMN * len(covariance))
    null_count = int((variances <= relative_floor * variances[-1].clamp_min(0)).sum())
    return variances[null_count:].flip(0), axes[:, null_count:].flip(1)


def unitless_axes(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Compute `principal_axes` of the standardized columns, as weights on the original ones.

    This is more precise where the result cannot depend on the columns' units.
    """
    scales = covariance.diagonal().rsqrt().nan_to_num(posinf=0)
    variances, axes = principal_axes(scales[:, None] * covariance * scales)
    return variances, scales[:, None] * axes


def leading_eigenvectors(matrix: Tensor, count: int, rough: bool = False) -> tuple[Tensor, Tensor]:
    """Compute the `count` largest eigenvalues of a symmetric matrix, and their eigenvectors.

    Args:
        matrix: Shape (d, d).
        count: How many to compute.
        rough: Accept two correct digits, which suffices for comparing ridges.

    Returns:
        The eigenvalues, shape (count,), and the eigenvectors, shape (d, count).
    """
    return _run_lanczos(matrix.matmul, matrix, count, rough) or _eigh_leading(matrix, count)


def leading_singular_vectors(
    matrix: Tensor, count: int, rough: bool = False
) -> tuple[Tensor, Tensor]:
    """Compute the first `count` singular vectors of a matrix of shape (p, q).

    `rough` is as in `leading_eigenvectors`.

    Returns:
        The left vectors, shape (p, count), and the right vectors, shape (q, count).
    """
    if min(matrix.shape) <= _MAX_DIRECT_SVD_SIZE:
        left, _, right = torch.linalg.svd(matrix, full_matrices=False)
        return left[:, :count], right[:count].T
    if matrix.shape[0] > matrix.shape[1]:
        right, left = leading_singular_vectors(matrix.T, count, rough)
        return left, right
    eigenpairs = _run_lanczos(lambda block: (block.T @ matrix @ matrix.T).T, matrix, count, rough)
    basis = (eigenpairs or _eigh_leading(matrix @ matrix.T, count))[1]
    # Squaring loses small singular values; a final small SVD pairs the vectors exactly.
    left, _, right = torch.linalg.svd(basis.T @ matrix, full_matrices=False)
    return basis @ left, right.T


def _eigh_leading(matrix: Tensor, count: int) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(matrix)
    return values[-count:].flip(0), vectors[:, -count:].flip(1)


def _run_lanczos(
    multiply: Callable[[Tensor], Tensor], matrix: Tensor, count: int, approximate: bool
) -> tuple[Tensor, Tensor] | None:
    """Run block Lanczos. Return `None` once a full decomposition would have been as cheap."""
    size, block_size = len(matrix), count + _OVERSAMPLING
    max_steps = size // (2 * block_size)
    max_dense_size = _MAX_DENSE_SIZE_APPROXIMATE if approximate else _MAX_DENSE_SIZE
    if size <= max_dense_size or max_steps < (4 if approximate else 8):
        return None
    if approximate:  # the start affects the result, so it must not depend on order or signs
        longest = torch.linalg.vector_norm(matrix, dim=1).topk(block_size).indices
        block = multiply(torch.nn.functional.one_hot(longest, size).T.to(matrix.dtype))
    else:
        generator = torch.Generator().manual_seed(0)
        block = torch.randn(size, block_size, generator=generator, dtype=matrix.dtype).to(matrix)
    basis, images = matrix.new_empty(2, max_steps * block_size, size).mT
    next_check = 4
    for step in range(1, max_steps + 1):
        start, stop = (step - 1) * block_size, step * block_size
        for _ in range(2):  # one pass is not enough if the block nearly lies in the basis
            block = block - basis[:, :start] @ (basis[:, :start].T @ block)
            block = torch.linalg.qr(block).Q
        basis[:, start:stop] = block
        images[:, start:stop] = block = multiply(block)
        if step in (next_check, max_steps):
            next_check = step * 3 // 2
            values, coefficients = _eigh_leading(basis[:, :stop].T @ images[:, :stop], count)
            vectors = basis[:, :stop] @ coefficients
            residual = (images[:, :stop] @ coefficients - vectors * values).norm(dim=0).max()
            norm_error = (vectors.norm(dim=0) - 1).abs().max()
            tolerance = (_TOLERANCE_APPROXIMATE if approximate else _TOLERANCE) * values[0].abs()
            if residual <= tolerance and norm_error <= _TOLERANCE:
                return values, vectors
    return None
