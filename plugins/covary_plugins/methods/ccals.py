"""Canonical correlation analysis of many views by least squares."""

from collections.abc import Sequence
from typing import Any

from covary import PerView, Ridge, StreamingMethod
from covary.specs import Auto


class CCALS(StreamingMethod):
    """CCA of two or more views by alternating least squares.

    Minimises Σ_{m,j} ‖Xₘhₘ − Xⱼhⱼ‖² by regressing each view on the mean code in turn (Vía,
    Santamaría and Pérez 2007). It converges to the components of `GCCA`.

    `Method` describes the other arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        ridge: Added to the diagonal of each view's 1/N covariance after scaling: one value, or a
            list or dict with one per view. `"auto"` is 0 if there are ten independent rows for each
            feature of all views, and is otherwise selected on held-out rows.
        sweeps: The maximum number of sweeps over the views.
        tolerance: The stopping tolerance of the optimizer `als`.
        output: What `transform` returns. The default, `"concat"`, concatenates all views' codes.

    Example:
        >>> import numpy as np
        >>> rng, model = np.random.default_rng(0), CCALS(n_components=2)
        >>> for part in range(5):
        ...     shared, *noise = rng.normal(size=(4, 100, 3))
        ...     model = model.partial_fit([shared + error / 3 for error in noise])
        >>> model.correlations_.round(1), model.converged_
        (array([0.9, 0.9]), True)
    """

    ridge: PerView[Ridge] = "auto"
    sweeps: int = 2000
    tolerance: float | Auto = "auto"
    output: str = "concat"

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        return {
            "encoders": "identity",
            "objective": {"maxvar": {"ridge": self.ridge}},
            "optimizer": {"name": "als", "sweeps": self.sweeps, "tolerance": self.tolerance},
        }
