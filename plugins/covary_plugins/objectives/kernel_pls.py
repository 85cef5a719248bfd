"""The kernel algorithm of PLS regression (Dayal and MacGregor 1997), with soft thresholding.

It deflates only the cross-covariance, so a component costs one product with the covariance.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from covary_plugins.objectives.variable_counts import normalize_vectors, soft_threshold

_RELATIVE_TOLERANCE = 1e-11  # what deflation leaves below this fraction is rounding error


@dataclass(frozen=True)
class PLSComponents:
    """The solution for each setting. Tensors have shape (n_settings, n_components, width).

    Attributes:
        directions: The unit weights on the deflated predictors.
        weights: The same scores' weights on the predictors before deflation.
        target_weights: The weights of the target's codes.
        loadings: The coefficients of the target on each score.
        is_sparse: Whether any count is below its view's width.
        converged: Whether every component converged.
    """

    directions: Tensor
    weights: Tensor
    target_weights: Tensor
    loadings: Tensor
    is_sparse: bool
    converged: bool


class KernelPLS:
    """PLS regression of the last columns on the others.

    Args:
        matrix: The covariance of the predictors and then the target, or a factor F of it.
        is_factor: Whether the covariance is FᵀF.
        widths: The number of columns of each predictor view.
        variances: If given, the fit is that of the columns rescaled to these variances. A column
            with 0 is left as it is.
    """

    def __init__(
        self, matrix: Tensor, is_factor: bool, widths: Sequence[int], variances: Tensor | None
    ) -> None:
        self.is_factor, self.widths, width = is_factor, list(widths), sum(widths)
        self.variances = matrix.square().sum(0) if is_factor else matrix.diagonal()
        scales = torch.ones_like(self.variances)
        if variances is not None:
            varies = self.variances > _RELATIVE_TOLERANCE * variances
            scales = (variances / self.variances).sqrt().where(varies, 0).where(variances > 0, 1)
        self.scales, self.target_scales = scales[:width], scales[width:]
        self.matrix = matrix[:, :width] if is_factor else matrix[:width, :width]
        cross = matrix[:, width:].T @ self.matrix if is_factor else matrix[width:, :width]
        self.cross = self.target_scales[:, None] * cross * self.scales  # targets × predictors

    def extract_components(
        self, counts: Tensor, tolerance: float, max_sweeps: int
    ) -> PLSComponents:
        """Extract components in order, for `counts` of shape (settings, views, components)."""
        setting_count, _, component_count = counts.shape
        is_sparse = bool((counts < counts.new_tensor(self.widths)[:, None]).any())
        counts, cross = counts.to(self.cross.device), self.cross.repeat(setting_count, 1, 1)
        min_norm, converged = _RELATIVE_TOLERANCE * self.cross.norm(), True
        shape = (setting_count, component_count)
        directions, weights, predictor_loadings = cross.new_zeros(3, *shape, cross.shape[2])
        loadings = cross.new_zeros(*shape, cross.shape[1])
        for index in range(component_count):
            direction = normalize_vectors(_compute_leading_direction(cross), min_norm)
            if is_sparse:
                direction, is_converged = self._threshold_direction(
                    cross, direction, counts[:, :, index], tolerance, max_sweeps
                )
                converged &= is_converged
            weight = direction - direction @ predictor_loadings.mT @ weights
            image = self._multiply_covariance(weight[:, 0] * self.scales)[:, None] * self.scales
            precision = (weight @ image.mT).reciprocal_().nan_to_num_(posinf=0)
            loading = direction @ cross.mT * precision
            cross.baddbmm_(loading.mT, image, alpha=-1)
            at = slice(index, index + 1)
            directions[:, at], weights[:, at] = direction, weight
            predictor_loadings[:, at], loadings[:, at] = image * precision, loading
        return PLSComponents(
            directions,
            weights * self.scales,
            normalize_vectors(loadings) * self.target_scales,
            (loadings / self.target_scales).nan_to_num(),
            is_sparse,
            converged,
        )

    def compute_view_deviations(self, weights: Tensor) -> Tensor:
        """Compute the standard deviation of each view's part of the scores: views × components."""
        masks = torch.block_diag(*(weights.new_ones(1, width) for width in self.widths))
        parts = masks[:, None] * weights
        return (self._multiply_covariance(parts) * parts).sum(-1).clamp_min(0).sqrt()

    def _multiply_covariance(self, vectors: Tensor) -> Tensor:
        return (vectors @ self.matrix.T if self.is_factor else vectors) @ self.matrix

    def _threshold_direction(
        self, cross: Tensor, direction: Tensor, counts: Tensor, tolerance: float, max_sweeps: int
    ) -> tuple[Tensor, bool]:
        """Run the power method with a soft threshold in each view (Lê Cao et al. 2008)."""
        for _ in range(max_sweeps):
            blocks = (direction @ cross.mT @ cross).split(self.widths, dim=-1)
            blocks = tuple(map(soft_threshold, blocks, counts.T[..., None]))
            previous, direction = direction, normalize_vectors(torch.cat(blocks, dim=-1))
            if (direction - previous).abs().max() <= tolerance:
                return direction, True
        return direction, False


def _compute_leading_direction(cross: Tensor) -> Tensor:
    """Compute the first right singular vector times its singular value, shape (settings, 1, p)."""
    if cross.shape[1] <= cross.shape[2]:
        return torch.linalg.eigh(cross @ cross.mT).eigenvectors[..., -1:].mT @ cross
    values, vectors = torch.linalg.eigh(cross.mT @ cross)
    is_varying = cross.any(1, keepdim=True)  # keeps a constant column's weight at exactly 0
    return vectors[..., -1:].mT * values[:, None, -1:].clamp_min(0).sqrt() * is_varying
