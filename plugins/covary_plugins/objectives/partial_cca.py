"""Canonical correlation after regressing out confounds."""

from typing import Any

import torch
from torch import Tensor

from covary import Batch, Layout, Loss, Moments, Objective, Stats, Whitened
from covary.capabilities import Factors, Residualizer
from covary.numerics import unitless_axes
from covary.specs import PerView, Ridge
from covary_plugins.objectives.correlation_loss import build_correlation_loss

# A confound whose variance is below this fraction of its mean square is constant.
_CONSTANT_TOLERANCE = 1e-14


class PartialCCA(Objective):
    """Maximises the canonical correlations that remain after regressing out confounds.

    The loss is that of `cca` on the partial covariance Σ_fg − Σ_fz Σ_zz⁺ Σ_zg, where z is the side
    column `confounds` (Rao 1969). With more than two views it is that of `mcca`. The head also
    regresses out z.

    Only linear effects of z are removed, and a nonlinear encoder can learn the others: if age
    affects both views, so does its square. Pass such a confound as a spline basis, or bin it into
    categories. For confounds that interact, pass one category per combination.

    Args:
        ridge: r, added to the diagonal of each view's 1/N partial covariance. `"auto"` is as for
            the objective `cca`.
    """

    side = ("confounds",)
    ridge: PerView[Ridge] = "auto"

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return _PartialCorrelationLoss(build_correlation_loss(self.ridge, layout), layout)


class _PartialCorrelationLoss(Loss, Residualizer):
    """Applies `base_loss` to the partial covariance of the codes."""

    def __init__(self, base_loss: Any, layout: Layout) -> None:
        super().__init__()
        self.base_loss, self.ridges, self.widths = base_loss, base_loss.ridges, layout.widths
        self.min_rows = base_loss.min_rows + layout.side["confounds"]
        self.is_canonical_correlation = base_loss.is_canonical_correlation

    def statistics(self, batch: Batch) -> Stats:
        codes = torch.cat(list(batch.codes.values()), dim=1)
        return Moments.statistics({"codes": codes, "confounds": batch.side["confounds"]})

    def value(self, stats: Stats) -> Tensor:
        width = sum(self.widths.values())
        block_widths = {"codes": width, "confounds": len(stats["first"]) - width}
        moments = Moments.from_statistics(stats, block_widths)
        covariance = moments.covariance("confounds").detach()  # independent of the parameters
        nonzero_variance = (
            covariance.diagonal() > _CONSTANT_TOLERANCE * stats["second"].diagonal()[width:]
        )
        variances, axes = unitless_axes(
            covariance.where(nonzero_variance[:, None] & nonzero_variance, 0)
        )
        explained = moments.covariance("codes", "confounds") @ axes * variances.rsqrt()
        joint = moments.covariance("codes") - explained @ explained.T
        return self.base_loss.of_moments(Moments(self.widths, moments.mean("codes"), joint))

    def solve(self, whitened: Whitened, n_components: int) -> Factors:
        return self.base_loss.solve(whitened, n_components)
