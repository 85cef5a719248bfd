"""A penalty on heavy-tailed codes."""

import torch
from torch import Tensor

from covary import BatchObjective, Layout, Loss
from covary.numerics import regularised

# Correlated codes need some skew for their product to have a nonzero mean. Dividing by L alone
# would force low-dimensional codes to ±1, whose product can be 1 without any correlation.
_WIDTH_OFFSET = 15


class HeavyTails(BatchObjective):
    """Penalises codes whose variance is concentrated in a few rows.

    The loss is the mean over M views and their rows of ‖w‖^(M+2)/(L + 15), for whitened codes w of
    width L. Add it to `tensor`: with three or more views, networks can increase the mean product of
    the codes without bound by concentrating the variance in a few rows, and this penalty grows
    faster than that product.
    """

    min_views = 1

    def loss(self, *codes: Tensor) -> Tensor:
        """Compute the scalar loss."""
        penalties = []
        for view in codes:
            centred = view - view.mean(0)
            covariance = regularised(centred.T @ centred / len(view), "auto")
            squared_distances = (torch.linalg.solve(covariance, centred.T).T * centred).sum(1)
            penalties.append(
                squared_distances.pow(len(codes) / 2 + 1).mean() / (view.shape[1] + _WIDTH_OFFSET)
            )
        return torch.stack(penalties).mean()

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        loss = super().build(layout)
        loss.min_rows = max(layout.widths.values()) + 1  # else a covariance is singular
        return loss
