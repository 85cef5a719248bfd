"""Multiset canonical correlation analysis."""

from collections.abc import Sequence
from typing import Any

from covary import PerView, Ridge, StreamingMethod


class MCCA(StreamingMethod):
    """Multiset CCA: maximises the sum of the covariances between all pairs of views.

    Maximises Σ_{m≠j} hₘᵀCₘⱼhⱼ subject to Σₘ hₘᵀ(Cₘₘ + rI)hₘ = 1, where r is `ridge` (Kettenring
    1971). Without a ridge it finds the components of `GCCA`. With one, it still rewards only
    between-view covariance, whereas `GCCA` also rewards within-view variance.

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
        >>> MCCA(n_components=2).fit_transform(views).shape
        (500, 6)
    """

    ridge: PerView[Ridge] = "auto"
    output: str = "concat"

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        return {
            "encoders": "identity",
            "objective": {"mcca": {"ridge": self.ridge}},
            "optimizer": "exact",
        }
