"""Correlation of corresponding components, without CCA's decorrelation constraint."""

from itertools import combinations

import torch
from torch import Tensor

from covary import Layout, MomentObjective, Moments, PerView, Ridge, per_view
from covary.numerics import regularised


class Correlation(MomentObjective):
    """Maximises the correlation of corresponding components, without decorrelating them.

    The loss is −Σₖ corr(fₖ, gₖ) for codes f and g. With more than two views, it is the mean over
    pairs. This is Wang, Arora, Livescu and Bilmes 2016, section 2.4, with the directions uₖ and vₖ
    as the encoders' last layers. Used alone, it learns copies of the strongest component.

    Args:
        ridge: Added to each component's variance. `"auto"` is 1e-6 of the view's mean variance.
    """

    equal_widths = True
    ridge: PerView[Ridge] = "auto"

    def check(self, layout: Layout) -> None:
        """Raise `ValueError` if the widths differ or `ridge` does not match the views."""
        super().check(layout)
        per_view(self.ridge, list(layout.widths), "ridge")

    def loss(self, moments: Moments) -> Tensor:
        """Compute the scalar loss."""
        std = {
            view: regularised(moments.covariance(view), ridge).diagonal().sqrt()
            for view, ridge in per_view(self.ridge, moments.views, "ridge").items()
        }
        pair_correlations = [
            (moments.covariance(a, b).diagonal() / std[a] / std[b]).sum()
            for a, b in combinations(moments.views, 2)
        ]
        return -torch.stack(pair_correlations).mean()
