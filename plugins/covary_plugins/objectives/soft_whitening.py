"""Shared code of objectives that decorrelate components by a penalty instead of whitening."""

from abc import abstractmethod
from itertools import combinations

import torch
from torch import Tensor

from covary import Layout, Loss, MomentObjective, Moments
from covary.numerics import regularised


class PairObjective(MomentObjective):
    """Averages a two-view loss over pairs of views. The code width may exceed the batch size."""

    equal_widths = True

    @abstractmethod
    def compute_pair_loss(self, moments: Moments, left: str, right: str) -> Tensor:
        """Compute the loss of the views `left` and `right`."""

    def loss(self, moments: Moments) -> Tensor:
        """Compute the scalar loss."""
        pairs = combinations(moments.views, 2)
        return torch.stack([self.compute_pair_loss(moments, *pair) for pair in pairs]).mean()

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        loss = super().build(layout)
        loss.min_rows, loss.pairwise = 2, True
        return loss


def standardize_moments(moments: Moments) -> Moments:
    """Rescale the moments so that each component has unit variance."""
    variances = [regularised(moments.covariance(v), "auto").diagonal() for v in moments.views]
    return moments.scaled(torch.cat(variances).rsqrt())


def zero_diagonal(matrix: Tensor) -> Tensor:
    """Return a copy of a square matrix with its diagonal set to zero."""
    return matrix - matrix.diagonal().diag()
