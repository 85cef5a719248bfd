"""A contrastive loss with a margin."""

from itertools import combinations

import torch
from torch import Tensor

from covary import BatchObjective
from covary.specs import Positive


class Margin(BatchObjective):
    """Contrastive hinge loss: paired rows must be closer than unpaired rows by a margin.

    The loss is the mean of max(0, m + ‖fᵢ − gᵢ‖² − ‖fᵢ − gⱼ‖²) over j ≠ i in the batch, in both
    directions (Hermann and Blunsom 2014). Scaling up the codes would satisfy any margin, so each
    view's codes are first centred and scaled to a mean squared norm of 1. With more than two views,
    it is the mean over pairs.

    Args:
        margin: m. The mean squared distance between unrelated rows is 2.
    """

    equal_widths = True
    margin: Positive = 1.0

    def loss(self, *codes: Tensor) -> Tensor:
        """Compute the scalar loss."""
        centred = [view - view.mean(0) for view in codes]
        scaled = [view * (view.square().sum(1).mean() + 1e-60).rsqrt() for view in centred]
        row_count, hinge_sums = len(codes[0]), []
        for f, g in combinations(scaled, 2):
            distances = torch.addmm(
                f.square().sum(1)[:, None] + g.square().sum(1), f, g.T, alpha=-2
            )
            thresholds = self.margin + distances.diagonal()
            hinge_sums += [
                (threshold - distances).relu().sum()
                for threshold in (thresholds[:, None], thresholds)
            ]
        # Remove the j = i terms, each of which equals the margin.
        return (torch.stack(hinge_sums).mean() / row_count - self.margin) / (row_count - 1)
