"""Canonical correlation of the rows that are not outliers."""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from covary import Batch, Features, Layout, Loss, Objective, Stats, Whitened, require_memory
from covary.capabilities import Factors, Preprocessor
from covary.specs import PerView, Ridge
from covary_plugins.objectives.correlation_loss import build_correlation_loss
from covary_plugins.objectives.outliers import find_inliers


class RobustCCA(Objective):
    """Maximises the canonical correlations of the rows that are not outliers.

    The loss is that of `cca`, or of `mcca` for more than two views, on the rows with a small robust
    Mahalanobis distance in the concatenated views. That is CCA of a reweighted high-breakdown
    scatter matrix (Croux and Dehon 2002). Outliers are detected once, in the encoders' outputs,
    before any training.

    Args:
        ridge: r, added to the diagonal of each view's 1/N covariance. `"auto"` is as for the
            objective `cca`.
        max_outliers: The largest fraction of the rows, by weight, that may be excluded, below 0.5.
    """

    ridge: PerView[Ridge] = "auto"
    max_outliers: Annotated[float, Field(ge=0, lt=0.5)] = 0.25

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return _RobustCorrelationLoss(build_correlation_loss(self.ridge, layout), self.max_outliers)


class _RobustCorrelationLoss(Loss, Preprocessor):
    """Selects the inlier rows, and delegates the rest to `base_loss`."""

    def __init__(self, base_loss: Any, max_outliers: float) -> None:
        super().__init__()
        self.base_loss: Any = base_loss
        self.ridges = base_loss.ridges
        self.min_rows = base_loss.min_rows
        self.max_outliers = max_outliers

    def select_rows(self, features: Features) -> Tensor:
        n_rows, widths = len(features), features.widths
        require_memory(
            8 * n_rows * (5 * sum(widths.values()) + 200),
            f"Finding outliers among {n_rows:,} rows with {widths} features",
            "Fit a sample of the rows.",
            features.rows.device,
        )
        rows = torch.cat([features.materialize_view(view) for view in widths], dim=1)
        return find_inliers(rows, features.rows.counts, self.max_outliers)

    def statistics(self, batch: Batch) -> Stats:
        stats: Stats = self.base_loss.statistics(batch)
        return stats

    def value(self, stats: Stats) -> Tensor:
        value: Tensor = self.base_loss.value(stats)
        return value

    def solve(self, whitened: Whitened, n_components: int) -> Factors:
        return list(self.base_loss.solve(whitened, n_components))

    def targets(self, codes: Sequence[Tensor]) -> Sequence[Tensor]:
        return list(self.base_loss.targets(codes))
