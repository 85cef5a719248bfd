"""The canonical variates of two views, after removing confounds and group means."""

from dataclasses import dataclass
from math import sqrt
from typing import Self

import torch
from torch import Tensor

from covary.base.parts import MIN_UNITS_PER_FEATURE
from covary.base.spec import Ridge
from covary.inference.context import InferenceContext
from covary.inference.exchangeability import Design, make_no_variance_error
from covary.linalg.decompositions import principal_axes
from covary.linalg.moments import gram


@dataclass(frozen=True)
class CanonicalVariates:
    """All variates of both views, including those without a partner in the other view.

    Attributes:
        left: The first view's variates, shape (n_rows, rank).
        right: The second view's.
        singular_values: The diagonal of leftᵀ·right, which has no other entries.
        ridges: The ridge of each view.
        confound_basis: Orthonormal columns that span the confounds.
        degrees_of_freedom: The number of rows, less the means and confounds that were removed.
    """

    left: Tensor
    right: Tensor
    singular_values: Tensor
    ridges: dict[str, float]
    confound_basis: Tensor
    degrees_of_freedom: int

    @classmethod
    def from_context(
        cls, context: InferenceContext, design: Design, ridges: dict[str, Ridge]
    ) -> Self:
        """Solve CCA. A ridge of `"auto"` depends on each view alone, never on how rows pair up."""
        basis = design.compute_basis(design.merge_rows(context.confounds))
        degrees_of_freedom = len(basis) - design.stratum_count - basis.shape[1]
        blocks = [
            design.compute_residuals(design.merge_rows(context.rows.read(view).flatten(1)), basis)
            for view in ridges
        ]
        widths = [int(block.any(0).sum()) for block in blocks]
        # Unequal weights reduce the degrees of freedom as they do Kish's effective sample size.
        effective_count = degrees_of_freedom / float(design.scales.pow(4).mean())
        is_tall = effective_count + 1 >= MIN_UNITS_PER_FEATURE * sum(widths)
        resolved, whitened = {}, []
        for (name, ridge), block, width in zip(ridges.items(), blocks, widths, strict=True):
            if not width:
                raise make_no_variance_error(f"the view {name!r}")
            if ridge == "auto":  # columns / rows, times the mean eigenvalue
                ridge = 0 if is_tall else float(block.square().sum()) / len(block) / effective_count
            resolved[name] = float(ridge)
            whitened.append(_whiten_block(block, resolved[name]))
        left, values, right = torch.linalg.svd(whitened[0].T @ whitened[1])
        variates = whitened[0] @ left, whitened[1] @ right.T
        return cls(*variates, values, resolved, basis, degrees_of_freedom)

    @property
    def correlations(self) -> Tensor:
        """Each pair's Pearson correlation. Without a ridge, these are the singular values."""
        count = len(self.singular_values)
        left, right = (variates[:, :count].norm(dim=0) for variates in (self.left, self.right))
        return (self.singular_values / left / right).clamp_max(1)


def _whiten_block(block: Tensor, ridge: float) -> Tensor:
    """Compute block·(Σ + rI)^-½ / √N along the principal axes, of which there are at most N."""
    block = block / sqrt(len(block)) if ridge else (block / block.norm(dim=0)).nan_to_num()
    if block.shape[1] > len(block):
        variances, axes = principal_axes(gram(block.T))
        return axes * (variances / (variances + ridge)).sqrt()
    variances, axes = principal_axes(gram(block))
    return block @ (axes * (variances + ridge).rsqrt())
