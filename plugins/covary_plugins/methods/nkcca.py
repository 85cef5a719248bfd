"""Kernel CCA on Nyström features."""

from collections.abc import Sequence
from typing import Any

from covary import PerView
from covary_plugins.methods.kernels import KernelMethod


class NKCCA(KernelMethod):
    """CCA on the Nyström features of M landmark rows (Wang et al. 2016).

    Args:
        rank: M.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).normal(size=(200, 1))
        >>> model = NKCCA(n_components=1, rank=50).fit([x, x**2])
        >>> bool(model.heldout_correlations_[0] > 0.95)
        True
    """

    rank: PerView[int] = 1000

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        return {
            "encoders": self.kernel_encoders("nystrom", views, self.rank),
            "objective": {"cca": {"ridge": self.ridge}},
            "optimizer": "exact",
        }
