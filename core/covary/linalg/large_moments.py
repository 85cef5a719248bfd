"""Faster covariances of large input: by sparse products, or in float32 with a correction."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from math import isfinite
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from covary.linalg.moments import Chunk, Moments
from covary.utils.device import disable_tf32

# float32 leaves errors of about 5e-8 in a correlation matrix. Whitening a direction of this
# variance amplifies them to at most 5e-5, so directions with less are recomputed in float64.
_MIN_FLOAT32_VARIANCE = 1e-3
_UNDERFLOW = 1e-30
_MAX_DENSITY = 0.03  # above it, dense products are faster


def compute_sparse_moments(
    views: Mapping[str, Any], indices: np.ndarray | None, device: torch.device
) -> Moments | None:
    """Compute the moments of some rows by a sparse product; `None` if that is slow or inexact."""
    matrices = list(views.values())
    if not all(sparse.issparse(matrix) and matrix.ndim == 2 for matrix in matrices):
        return None
    widths = {name: view.shape[1] for name, view in views.items()}
    entry_count = matrices[0].shape[0] * sum(widths.values())
    if sum(matrix.nnz for matrix in matrices) > _MAX_DENSITY * entry_count:
        return None
    joint = sparse.hstack(matrices, format="csr", dtype=np.float64)
    joint = joint if indices is None else joint[indices]
    n_rows = joint.shape[0]
    # Uncentered products lose no precision in a column that is at least half zeros.
    if np.bincount(joint.indices, minlength=1).max() > n_rows / 2:
        return None
    sums = {"first": np.asarray(joint.sum(0)).ravel(), "second": (joint.T @ joint).toarray()}
    means = {key: torch.from_numpy(total / n_rows).to(device) for key, total in sums.items()}
    return replace(Moments.from_statistics(means, widths), count=float(n_rows))


@disable_tf32()
def compute_mixed_precision_moments(
    iter_chunks: Callable[[torch.dtype], Iterable[Chunk]],
) -> Moments | None:
    """Compute moments in float32, then recompute the low-variance directions in float64.

    Returns:
        The moments, or `None` if float32 overflows or too many directions need recomputing.
    """
    approximate = Moments.of(iter_chunks(torch.float32), is_large=True)
    if not isfinite(approximate.joint.trace()):
        return None
    pairs = [_find_low_variance_directions(approximate.covariance(v)) for v in approximate.views]
    probes, duals = (torch.block_diag(*blocks) for blocks in zip(*pairs, strict=True))
    if not probes.shape[1]:
        return approximate
    if probes.shape[1] > len(probes) / 8:
        return None
    mean = approximate.joint_mean
    error, mean_error = -probes.T @ approximate.joint, torch.zeros_like(mean)
    for blocks, weights in iter_chunks(torch.float64):
        rows = torch.cat(list(blocks.values()), dim=1).sub_(mean)
        weights = (rows.new_ones(len(rows)) if weights is None else weights) / approximate.count
        mean_error += weights @ rows
        error.addmm_(probes.T @ rows.T * weights, rows)
    error -= torch.outer(mean_error @ probes, mean_error)
    half = duals @ (error - error @ probes @ duals.T / 2)
    joint = approximate.joint + half + half.T
    return replace(approximate, joint=joint, joint_mean=mean + mean_error)


def _find_low_variance_directions(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Return the directions as columns, and their duals: probesᵀ·duals = I."""
    is_constant = covariance.diagonal() <= _UNDERFLOW
    scales = covariance.diagonal().rsqrt().masked_fill(is_constant, 0)
    shifted = (scales[:, None] * covariance * scales).fill_diagonal_(1 - _MIN_FLOAT32_VARIANCE)
    probes = duals = torch.ones_like(scales).diag()[:, is_constant]
    if torch.linalg.cholesky_ex(shifted).info:
        values, vectors = torch.linalg.eigh(shifted)
        directions = vectors[:, values < 0]
        stds = (1 / scales).masked_fill(is_constant, 0)
        probes = torch.cat([probes, scales[:, None] * directions], dim=1)
        duals = torch.cat([duals, stds[:, None] * directions], dim=1)
    return probes, duals
