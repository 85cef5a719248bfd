"""Kernel tensor canonical correlation analysis."""

from collections.abc import Sequence
from typing import Any

from covary import PerView
from covary_plugins.methods.kernels import KernelMethod
from covary_plugins.methods.tensors import TensorMethod


class KTCCA(TensorMethod, KernelMethod):
    """Kernel tensor CCA: `TCCA` in the feature spaces of centred kernels.

    The codes are zₘ = Kₘaₘ, subject to aₘᵀ(Kₘ² + εKₘ)aₘ = N (Luo, Tao, Ramamohanarao, Xu and Wen
    2015). The paper's ε is N times `ridge`.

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
        solver: `"joint"` fits all components at once by alternating least squares. `"power"` uses
            the higher-order power method with deflation.
        restarts: The number of initialisations to try. `"auto"` is 4 for `"power"`, and 2 for
            `"joint"`, which initialises by pruning a larger decomposition.
        sweeps: The maximum number of sweeps over the views. `converged_` is `False` if it is
            reached.
        tolerance: The stopping tolerance of the optimizer `als`.
        output: What `transform` returns. The default, `"concat"`, concatenates all views' codes.

    Attributes:
        width_: The bandwidth of each view with an RBF kernel, by view name.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).uniform(-1, 1, size=(200, 1))
        >>> model = KTCCA(n_components=1, rank=20).fit([x, x**2, np.cos(3 * x)])
        >>> model.transform({"view1": x[:5] ** 2}).shape
        (5, 1)
    """

    rank: PerView[int] | None = None

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        name = "kernel" if self.rank is None else "nystrom"
        return super().parts(views) | {"encoders": self.build_kernel_specs(name, views, self.rank)}
