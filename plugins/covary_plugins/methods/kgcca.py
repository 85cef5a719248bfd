"""Kernel generalised canonical correlation analysis."""

from collections.abc import Sequence
from typing import Any

from covary import PerView
from covary_plugins.methods.kernels import KernelMethod


class KGCCA(KernelMethod):
    """Kernel generalised CCA: `GCCA` in the feature spaces of centred kernels.

    Minimises Σₘ ‖z − Kₘaₘ‖²/N + r·aₘᵀKₘaₘ over the aₘ and a shared z (Carroll 1968). z holds the
    top eigenvectors of Σₘ Kₘ(Kₘ + NrI)⁻¹.

    `Method` describes the other arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        rank: The number of landmark rows for Nyström features. `None` uses the exact kernel.
        kernel: `"rbf"`, `"linear"`, `"polynomial"`, `"precomputed"`, or a function that maps two
            matrices of rows to their kernel matrix.
        degree: The degree of the polynomial kernel (aᵀb/n_features + coef0)^degree.
        coef0: The constant term of the polynomial kernel.
        width: The bandwidth s in exp(−‖a − b‖²/2s²), on scaled rows: one value, or a list or dict
            with one per view. `"auto"` is selected on held-out rows, among multiples of the median
            distance between rows.
        ridge: Added to the diagonal of the 1/N covariance of the kernel features. `"auto"` is
            selected on held-out rows.
        output: What `transform` returns. The default, `"concat"`, concatenates all views' codes.

    Attributes:
        width_: The bandwidth of each view with an RBF kernel, by view name.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).uniform(-1, 1, size=(200, 1))
        >>> model = KGCCA(n_components=1, rank=20).fit([x, x**2, np.cos(3 * x)])
        >>> bool(model.heldout_correlations_[0] > 0.95)
        True
    """

    rank: PerView[int] | None = None
    output: str = "concat"

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        name = "kernel" if self.rank is None else "nystrom"
        return {
            "encoders": self.build_kernel_specs(name, views, self.rank),
            "objective": {"maxvar": {"ridge": self.ridge}},
            "optimizer": "exact",
        }
