"""Covariance computations that several objectives share."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from covary import Moments


def compute_moments(views: Mapping[str, Tensor]) -> Moments:
    """Compute differentiable joint moments of matrices with the same number of rows."""
    widths = {name: view.shape[1] for name, view in views.items()}
    return Moments.from_statistics(Moments.statistics(views), widths)


def zero_within_view_blocks(joint: Tensor, widths: Iterable[int]) -> Tensor:
    """Return a copy of a joint covariance matrix with each view's diagonal block set to zero."""
    view_indices = torch.repeat_interleave(torch.tensor(list(widths), device=joint.device))
    return joint.masked_fill(view_indices[:, None] == view_indices, 0)
