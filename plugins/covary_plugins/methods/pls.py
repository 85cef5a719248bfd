"""Symmetric partial least squares."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from covary import StreamingMethod


class PLS(StreamingMethod):
    """Symmetric partial least squares: the directions of greatest covariance between views.

    The weights are the top singular vectors of the cross-covariance (Tucker 1958). It is also
    called PLS-SVD or PLS correlation, and `PLSSVD` in scikit-learn. It is the limit of `CCA`, or of
    `MCCA` for more views, as the ridge grows, and has no hyperparameter.

    The `n_components` components of largest covariance are found. As in every method, they are then
    sorted by correlation and scaled so that codes have unit variance.
    `np.argsort(-model.covariances_)` gives the order of the SVD. The codes of one view may
    correlate with each other.

    `Method` describes the other arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.

    Attributes:
        covariances_: The covariance of each component, of shape (n_components,). For two views
            these are the singular values.

    Example:
        >>> from sklearn.datasets import load_linnerud
        >>> exercise, body = load_linnerud(return_X_y=True)
        >>> model = PLS(n_components=1).fit(exercise, body)
        >>> model.covariances_.round(3), model.correlations_.round(3)
        (array([1.128]), array([0.554]))
    """

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        return {"encoders": "identity", "objective": "pls", "optimizer": "exact"}

    @property
    def covariances_(self) -> np.ndarray:
        """Each component's 1/N covariance, as the mean over pairs of views.

        The weights are taken with unit norm on the scaled columns.
        """
        components = self.fitted_.components
        norms = {view: weights.norm(dim=0) for view, weights in components.weights.items()}
        slices = {view: components.get_code_slice(view) for view in norms}
        pairs = [
            components.covariance[slices[a], slices[b]].diagonal() / norms[a] / norms[b]
            for a, b in combinations(norms, 2)
        ]
        return np.asarray(np.mean([pair.nan_to_num().cpu().numpy() for pair in pairs], axis=0))
