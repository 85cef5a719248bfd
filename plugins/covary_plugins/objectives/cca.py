"""The total canonical correlation of two views."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from covary import Batch, Layout, Loss, MomentLoss, Moments, Objective, Stats, Whitened, per_view
from covary.numerics import (
    inverse_root,
    leading_singular_vectors,
    regularised,
    sum_singular_values,
    whiten,
)
from covary.specs import PerView, Ridge


class CCA(Objective):
    """Maximises the sum of the leading canonical correlations of two views.

    The loss is −Σₖ σₖ(Σ_ff^-½ Σ_fg Σ_gg^-½) over the top `n_components` singular values, where Σ is
    the covariance of the codes f and g. Hotelling 1936; as a loss for networks, Andrew, Arora,
    Bilmes and Livescu 2013.

    Args:
        ridge: r, added to the diagonal of each view's 1/N covariance: one value, or a list or dict
            with one per view. `"auto"` is 1e-6 of the mean variance during training; a closed-form
            fit selects it as the method `CCA` does.
    """

    max_views = 2
    ridge: PerView[Ridge] = "auto"

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return _TotalCorrelationLoss(layout, per_view(self.ridge, list(layout.widths), "ridge"))


class _TotalCorrelationLoss(MomentLoss):
    """Minus the sum of the singular values of the whitened cross-covariance."""

    is_canonical_correlation = True

    def __init__(self, layout: Layout, ridges: dict[str, Ridge]) -> None:
        super().__init__(layout)
        self.ridges, self.n_components = ridges, layout.n_components
        self.capturable = min(self.widths.values()) <= self.n_components  # else it needs an SVD

    def of_moments(self, moments: Moments) -> Tensor:
        cross = whiten(moments, self.ridges).covariance(*moments.views)
        return -sum_singular_values(cross, self.n_components)

    def solve(self, whitened: Whitened, n_components: int) -> list[Tensor]:
        cross = whitened.covariance(*whitened.views)
        return list(leading_singular_vectors(cross, n_components, whitened.approximate))

    def targets(self, codes: Sequence[Tensor]) -> Sequence[Tensor]:
        return codes[::-1]

    def regression(self, memory: float) -> Loss | None:
        if len(set(self.widths.values())) > 1:  # one view's codes are the other's targets
            return None
        return _NOIRegressionLoss(self.widths, self.ridges, memory)


class _NOIRegressionLoss(Loss):
    """(1/2n)‖F − G̃(S_g + rI)^-½‖² and its mirror image, with running moments in the targets."""

    splittable = False  # each call updates the running moments
    capturable = True
    min_rows = 2
    means: Tensor
    covariances: Tensor
    started: Tensor

    def __init__(self, widths: dict[str, int], ridges: Mapping[str, Ridge], memory: float) -> None:
        super().__init__()
        self.ridges, self.memory, width = ridges, memory, max(widths.values())
        self.register_buffer("means", torch.zeros(2, width, dtype=torch.float64))
        self.register_buffer("covariances", torch.zeros(2, width, width, dtype=torch.float64))
        self.register_buffer("started", torch.zeros((), dtype=torch.float64))

    def statistics(self, batch: Batch) -> Stats:
        codes = torch.stack(list(batch.codes.values()))  # views × rows × width
        with torch.no_grad():
            update_rate = 1 - self.memory * self.started
            self.started.fill_(1)
            centred = codes - self.means.lerp_(codes.mean(1), update_rate)[:, None]
            self.covariances.lerp_(centred.mT @ centred / len(batch), update_rate)
            regularized = map(regularised, self.covariances, self.ridges.values())
            targets = centred @ inverse_root(torch.stack(list(regularized)))
        return {"error": (codes - targets.flip(0)).square().sum() / (2 * len(batch))}
