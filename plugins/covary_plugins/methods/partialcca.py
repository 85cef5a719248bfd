"""Partial canonical correlation analysis."""

from collections.abc import Sequence
from typing import Any

from covary import Method, PerView, Ridge


class PartialCCA(Method):
    """Partial CCA: CCA of each view's residuals on the side column `confounds`.

    Rao 1969. The confounds are a vector, a matrix, a table or a dict of columns. Strings and pandas
    categories are one-hot encoded; numbers, including integers, are used as numbers. Collinear
    confounds are allowed.

    Every correlation, score and p-value is a partial one, and needs the confounds of its rows.
    Codes are adjusted with the regression fitted on the training rows. Without confounds, `encode`
    and `transform` raise an error, unless given `unadjusted=True`. `predict` gives a view at the
    confounds' training mean.

    `Method` describes the other arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        ridge: Added to the diagonal of each view's 1/N partial covariance, with the columns scaled
            before the confounds are removed. `"auto"` is as in `CCA`, with a separate regression in
            each fold.

    Example:
        >>> import numpy as np
        >>> from covary import CCA, Views
        >>> site = np.repeat(["Leeds", "York"], 250)
        >>> noise = np.random.default_rng(0).normal(size=(2, 500, 3))
        >>> views = Views(list(noise + 4 * (site == "York")[:, None]), {"confounds": site})
        >>> CCA(1).fit(list(views.values())).correlations_.round(1)  # without the confounds
        array([0.9])
        >>> PartialCCA(1).fit(views).correlations_.round(1)
        array([0.1])
    """

    ridge: PerView[Ridge] = "auto"

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        return {
            "encoders": "identity",
            "objective": {"partial_cca": {"ridge": self.ridge}},
            "optimizer": "exact",
        }
