"""Kernel CCA on random Fourier features."""

from collections.abc import Sequence
from typing import Any

from covary import PerView
from covary_plugins.methods.kernels import WidthMethod


class FKCCA(WidthMethod):
    """CCA on M random Fourier features of the RBF kernel (Lopez-Paz et al. 2014).

    Args:
        rank: M.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).normal(size=(200, 1))
        >>> model = FKCCA(n_components=1, rank=50).fit([x, x**2])
        >>> bool(model.heldout_correlations_[0] > 0.95)
        True
    """

    rank: PerView[int] = 1000

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        return {
            "encoders": self.feature_maps("fourier", views, rank=self.rank),
            "objective": {"cca": {"ridge": self.ridge}},
            "optimizer": "exact",
        }
