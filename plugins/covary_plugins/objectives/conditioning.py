"""The conditional distribution of a Gaussian row's missing entries, given the observed ones."""

import numpy as np
import torch
from torch import Tensor

from covary_plugins.objectives.unrolled_solve import solve_unrolled

_BATCH_ENTRIES = 2**22  # bounds the per-row or per-pattern matrices held at once: 32 MB


class MissingPatterns:
    """Rows grouped by their pattern of missing entries, so that each is factorised once."""

    def __init__(self, missing_mask: Tensor) -> None:
        """Group the rows of a boolean mask of shape (n_samples, n_features)."""
        self.missing_mask, mask = missing_mask, missing_mask.cpu().numpy()
        packed = np.ascontiguousarray(np.packbits(mask, axis=1))
        _, pattern_indices, row_counts = np.unique(
            packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True, return_counts=True
        )
        order = np.argsort(pattern_indices, kind="stable")
        shapes = np.stack([mask.sum(1), row_counts[pattern_indices]], axis=1)[order]
        self.batches: list[tuple[Tensor, Tensor]] = []  # patterns × rows; patterns × columns
        incomplete_shapes: np.ndarray = shapes[shapes[:, 0] > 0]
        for missing_count, row_count in np.unique(incomplete_shapes, axis=0).tolist():
            rows = order[(shapes == (missing_count, row_count)).all(1)].reshape(-1, row_count)
            columns = mask[rows[:, 0]].nonzero()[1].reshape(-1, missing_count)
            batch_size = max(1, _BATCH_ENTRIES // missing_count**2)
            indices = (torch.from_numpy(array).to(missing_mask.device) for array in (rows, columns))
            self.batches += zip(*(index.split(batch_size) for index in indices), strict=True)

    def compute_conditionals(
        self, centred: Tensor, precision: Tensor, row_weights: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the imputed rows, their mean conditional covariance and mean log determinant.

        With precision Λ, the missing entries m have covariance Λₘₘ⁻¹ and mean −Λₘₘ⁻¹Λₘₒxₒ, so the
        cost depends on the number of missing entries, not of observed ones.
        """
        imputed, width = centred.masked_fill(self.missing_mask, 0), len(precision)
        products = imputed @ precision
        mean_covariance, log_determinant = precision.new_zeros(width**2), row_weights.new_zeros(())
        for rows, columns in self.batches:
            block = columns[:, :, None] * width + columns[:, None]
            entries = rows[:, :, None] * width + columns[:, None]
            factor = torch.linalg.cholesky(precision.take(block))
            eye = torch.eye(columns.shape[1], dtype=factor.dtype, device=factor.device)
            root = torch.linalg.solve_triangular(factor, eye, upper=False)
            covariance, pattern_weights = root.mT @ root, row_weights[rows].sum(1)
            imputed.put_(entries, -products.take(entries) @ covariance)
            weighted = pattern_weights[:, None, None] * covariance
            mean_covariance.index_add_(0, block.flatten(), weighted.flatten())
            log_determinant -= 2 * pattern_weights @ factor.diagonal(dim1=1, dim2=2).log().sum(1)
        return imputed, mean_covariance.view(width, width), log_determinant


def compute_conditional_mean(centred: Tensor, covariance: Tensor) -> Tensor:
    """Compute E[x | observed entries] at the NaN entries of rows x ~ N(0, covariance)."""
    missing_mask = centred.isnan()
    if torch.compiler.is_exporting():
        # Each row solves Σₒₒ·a = xₒ, padded with the identity so that all systems have one shape.
        observed = (~missing_mask).to(centred.dtype)[:, :, None]
        padding = covariance.diagonal().diag() * (1 - observed)
        systems = observed * covariance * observed.mT + padding
        right_sides = centred.masked_fill(missing_mask, 0)[:, :, None]
        return solve_unrolled(systems, right_sides)[:, :, 0] @ covariance
    precision = torch.cholesky_inverse(torch.linalg.cholesky(covariance))
    row_weights = centred.new_ones(len(centred))
    return MissingPatterns(missing_mask).compute_conditionals(centred, precision, row_weights)[0]


def compute_low_rank_conditional_mean(centred: Tensor, factor: Tensor, variance: Tensor) -> Tensor:
    """Compute `compute_conditional_mean` for the covariance FFᵀ + variance·I, with F = `factor`.

    By the Woodbury identity it is F(FₒᵀFₒ + variance·I)⁻¹Fₒᵀxₒ, where o marks the observed entries.
    """
    ridge = (variance * torch.ones_like(factor[0])).diag()
    is_exporting = torch.compiler.is_exporting()

    def compute_chunk(rows: Tensor) -> Tensor:
        missing_mask = rows.isnan()
        systems = (~missing_mask).to(rows.dtype)[:, None] * factor.T @ factor + ridge
        right_sides = (rows.masked_fill(missing_mask, 0) @ factor)[:, :, None]
        solve = solve_unrolled if is_exporting else torch.linalg.solve
        return solve(systems, right_sides)[:, :, 0] @ factor.T

    if is_exporting:
        return compute_chunk(centred)
    incomplete = centred.isnan().any(1)
    chunks = centred[incomplete].split(max(1, _BATCH_ENTRIES // factor.numel()))
    return centred.index_put((incomplete,), torch.cat([*map(compute_chunk, chunks)]))
