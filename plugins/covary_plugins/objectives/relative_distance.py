"""The distance between a row's codes, relative to their size."""

from itertools import combinations

import torch
from torch import Tensor

from covary import RowObjective


class RelativeDistance(RowObjective):
    """Minimises the distance between a row's codes, relative to their norms.

    The loss is (1/N) Σ ‖f − g‖² / (‖f‖² + ‖g‖²): the term of DistAE-1 (Wang, Arora, Livescu and
    Bilmes 2016, section 2.5). With more than two views, it is the mean over pairs. It is invariant
    to scale, but constant codes minimise it, so combine it with a term such as `reconstruction`.
    """

    equal_widths = True

    def loss(self, *codes: Tensor) -> Tensor:
        """Compute the loss of each row, with shape (n_samples,)."""
        ratios = []
        for f, g in combinations(codes, 2):
            squared_norms = f.square().sum(1) + g.square().sum(1)
            # Two zero codes have distance 0.
            ratios.append((f - g).square().sum(1) / squared_norms.where(squared_norms > 0, 1))
        return torch.stack(ratios).mean(0)
