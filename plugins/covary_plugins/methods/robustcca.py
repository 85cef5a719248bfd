"""Canonical correlation analysis that withstands outliers."""

from collections.abc import Sequence
from typing import Any

from covary import Method, PerView, Ridge


class RobustCCA(Method):
    """Robust CCA: excludes rows with a large robust Mahalanobis distance over all views.

    This is the reweighted plug-in estimator (Croux and Dehon 2002), computed deterministically. The
    scaling, the ridge, `correlations_` and `loadings_` all come from the inliers. With more than
    two views, the inliers are fitted by `MCCA`.

    `Method` describes the other arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        ridge: Added to the diagonal of each view's 1/N covariance after scaling: one value, or a
            list or dict with one per view. `"auto"` is 0 if there are ten independent rows for each
            feature of all views, and is otherwise selected on held-out rows.
        max_outliers: The largest fraction of the rows that may be excluded, below 0.5.

    Attributes:
        outliers_: A boolean array of shape (n_samples,) that marks the excluded training rows.

    Example:
        >>> import numpy as np
        >>> x, y = np.random.default_rng(0).normal(size=(2, 500, 3))
        >>> x[:50] += 20
        >>> y[:50] += 20  # plain CCA would report 0.99
        >>> model = RobustCCA(1).fit(x, y)
        >>> bool(model.outliers_[:50].all()), bool(model.correlations_[0] < 0.2)
        (True, True)
    """

    ridge: PerView[Ridge] = "auto"
    max_outliers: float = 0.25

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        return {
            "encoders": "identity",
            "objective": {"robust_cca": {"ridge": self.ridge, "max_outliers": self.max_outliers}},
            "optimizer": "exact",
        }
