"""The sum of the covariances between all pairs of views."""

from collections.abc import Sequence

import torch
from torch import Tensor

from covary import Layout, Loss, MomentLoss, Moments, Objective, Whitened, per_view
from covary.capabilities import Factors
from covary.numerics import leading_eigenvectors, most_components, whiten
from covary.specs import PerView, Ridge
from covary_plugins.objectives.covariance import zero_within_view_blocks


class MCCA(Objective):
    """Maximises the sum of the covariances between all pairs of views.

    Each component maximises Σ_{m≠j} hₘᵀCₘⱼhⱼ subject to Σₘ hₘᵀ(Cₘₘ + rI)hₘ = 1 (Kettenring 1971).

    The loss is minus the sum of the top `n_components` such maxima, over M − 1 for M views. For two
    views it is the loss `cca`, with any ridge.

    Args:
        ridge: r, added to the diagonal of each view's 1/N covariance: one value, or a list or dict
            with one per view. `"auto"` is 1e-6 of the mean variance during training; a closed-form
            fit selects it as the method `CCA` does.
    """

    ridge: PerView[Ridge] = "auto"

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return _PairwiseCovarianceLoss(layout, per_view(self.ridge, list(layout.widths), "ridge"))


class _PairwiseCovarianceLoss(MomentLoss):
    """The leading eigenvalues of the whitened between-view covariance."""

    def __init__(self, layout: Layout, ridges: dict[str, Ridge]) -> None:
        super().__init__(layout)
        self.ridges = ridges
        self.n_components = min(layout.n_components, most_components(self.widths.values()))

    def of_moments(self, moments: Moments) -> Tensor:
        between = zero_within_view_blocks(
            whiten(moments, self.ridges).joint, moments.widths.values()
        )
        # Eigenvalues, unlike eigenvectors, have finite gradients where they repeat.
        return -torch.linalg.eigvalsh(between)[-self.n_components :].sum() / (len(self.widths) - 1)

    def solve(self, whitened: Whitened, n_components: int) -> Factors:
        between = zero_within_view_blocks(whitened.joint(), whitened.ranks)
        _, vectors = leading_eigenvectors(between, n_components, whitened.approximate)
        return list(vectors.split(whitened.ranks))

    def targets(self, codes: Sequence[Tensor]) -> Sequence[Tensor]:
        total = torch.stack(list(codes)).sum(0)
        return [total - view_codes for view_codes in codes]
