"""Kernel canonical correlation analysis."""

from collections.abc import Sequence
from typing import Any

from covary_plugins.methods.kernels import KernelMethod


class KCCA(KernelMethod):
    """CCA in the feature spaces of two centred kernels (Lai and Fyfe 2000; Bach and Jordan 2002).

    Maximises tr(AᵀKₓKᵧB)/N subject to Aᵀ(Kₓ²/N + rKₓ)A = I, and likewise for B. Memory grows with
    the square of the rows; beyond some thousands, use `NKCCA`.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).normal(size=(200, 1))
        >>> model = KCCA(n_components=1).fit([x, x**2])
        >>> bool(model.heldout_correlations_[0] > 0.95)
        True
    """

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        return {
            "encoders": self.kernel_encoders("kernel", views),
            "objective": {"cca": {"ridge": self.ridge}},
            "optimizer": "exact",
        }
