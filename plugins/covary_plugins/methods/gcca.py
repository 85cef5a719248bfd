"""Generalised canonical correlation analysis, or CCA-MAXVAR."""

from collections.abc import Sequence
from typing import Any

from covary import PerView, Ridge, StreamingMethod


class GCCA(StreamingMethod):
    """Generalised CCA (MAXVAR): the shared variables that all views predict best.

    Minimises Σₘ ‖z − Xₘhₘ‖² over the weights hₘ and a shared z of unit variance (Carroll 1968;
    Kettenring 1971). `n_components` may exceed the narrowest view's column count. For tall views,
    no n_samples × n_samples matrix is formed.

    `Method` describes the other arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        ridge: Added to the diagonal of each view's 1/N covariance after scaling: one value, or a
            list or dict with one per view. `"auto"` is 0 if there are ten independent rows for each
            feature of all views, and is otherwise selected on held-out rows.
        output: What `transform` returns. The default, `"concat"`, concatenates all views' codes.

    Example:
        >>> import numpy as np
        >>> shared, *noise = np.random.default_rng(0).normal(size=(4, 500, 3))
        >>> views = [shared + error / 3 for error in noise]
        >>> GCCA(n_components=2).fit(views).correlations_.round(1)
        array([0.9, 0.9])
    """

    ridge: PerView[Ridge] = "auto"
    output: str = "concat"

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        return {
            "encoders": "identity",
            "objective": {"maxvar": {"ridge": self.ridge}},
            "optimizer": "exact",
        }
