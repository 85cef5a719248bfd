"""Canonical correlation analysis."""

from collections.abc import Sequence
from typing import Any

from covary import PerView, Ridge, StreamingMethod


class CCA(StreamingMethod):
    """Canonical correlation analysis: the most correlated linear projections of two views.

    Each component maximises corr(Xu, Yv), and is uncorrelated with the previous ones if the ridge
    is 0 (Hotelling 1936).

    `Method` describes the other arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        ridge: Added to the diagonal of each view's 1/N covariance after scaling: one value, or a
            list or dict with one per view. `"auto"` is 0 if there are ten independent rows for each
            feature of all views, and is otherwise selected on held-out rows.

    Example:
        >>> from sklearn.datasets import load_linnerud
        >>> exercise, body = load_linnerud(return_X_y=True)
        >>> CCA(n_components=2).fit(exercise, body).correlations_.round(3)
        array([0.796, 0.201])
    """

    ridge: PerView[Ridge] = "auto"

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        return {
            "encoders": "identity",
            "objective": {"cca": {"ridge": self.ridge}},
            "optimizer": "exact",
        }
