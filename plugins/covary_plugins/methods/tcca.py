"""Tensor canonical correlation analysis."""

from collections.abc import Sequence
from typing import Any

from covary_plugins.methods.tensors import TensorMethod


class TCCA(TensorMethod):
    """Tensor CCA: maximises the higher-order correlation of all views at once.

    Maximises mean(z₁ ⋯ z_M) over whitened codes, by a CP decomposition (Luo, Tao, Ramamohanarao, Xu
    and Wen 2015). The tensor is formed only if that is cheaper. Odd moments of symmetric
    distributions are zero, so on such data an odd number of views gives no signal.

    `Method` describes the other arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        ridge: Added to the diagonal of each view's 1/N covariance after scaling. `"auto"` is
            selected on held-out rows.
        solver: `"joint"` fits all components at once by alternating least squares. `"power"` uses
            the higher-order power method with deflation.
        restarts: The number of initialisations to try. `"auto"` is 4 for `"power"`, and 2 for
            `"joint"`, which initialises by pruning a larger decomposition.
        sweeps: The maximum number of sweeps over the views. `converged_` is `False` if it is
            reached.
        tolerance: The stopping tolerance of the optimizer `als`.
        output: What `transform` returns. The default, `"concat"`, concatenates all views' codes.

    Example:
        >>> import numpy as np
        >>> x, y = np.random.default_rng(0).choice([-1.0, 1.0], size=(2, 500, 3))
        >>> z = x[:, :1] * y[:, :1]  # unrelated to x alone, and to y alone
        >>> model = TCCA(n_components=1).fit([x, y, z])
        >>> abs(model.weights_["view0"].ravel()).round()
        array([1., 0., 0.])
    """

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        return super().parts(views) | {"encoders": "identity"}
