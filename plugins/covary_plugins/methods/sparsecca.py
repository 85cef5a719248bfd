"""Sparse canonical correlation analysis."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from covary import Method, PerView


class SparseCCA(Method):
    """Sparse CCA: components of two or more views that each use only a few variables.

    Maximises Σ_{m≠j} wₘᵀCₘⱼwⱼ under an ℓ1 penalty that leaves `n_variables` nonzero weights. The
    objective `sparse_cca` gives the updates. Components are sorted by the log-likelihood that they
    add to the previous ones.

    `Method` describes the other arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        n_variables: The number of nonzero weights per component, for all views or one per view.
            `"auto"` selects among 1, 2, 5, … 500 on held-out rows, and prefers the sparser of
            nearly equal candidates.
        penalty: `"pmd"`, the penalised matrix decomposition (Witten, Tibshirani and Hastie 2009),
            scores each variable separately, and so selects correlated ones together.
            `"elastic_net"` (Waaijenborg et al. 2008) regresses on all variables, and so accounts
            for their correlations. `"l0"` solves CCA on the best subset that it finds, so a strong
            factor of one view alone does not mask the shared ones. `"auto"` is `"pmd"`, unless
            `"l0"` is much better on held-out rows.
        l2: The elastic net's ridge, added to each view's 1/N covariance after scaling.

    Attributes:
        n_variables_: The number of nonzero weights per component, by view name.

    Example:
        >>> import numpy as np
        >>> x, y = np.random.default_rng(0).normal(size=(2, 200, 100))
        >>> x[:, :3] += 2 * y[:, 7:8]
        >>> weights = SparseCCA(1, n_variables=[3, 1]).fit(x, y).weights_
        >>> [np.flatnonzero(w).tolist() for w in weights.values()]
        [[0, 1, 2], [7]]
    """

    n_variables: PerView[int | Literal["auto"]] = "auto"
    penalty: Literal["auto", "pmd", "elastic_net", "l0"] = "auto"
    l2: PerView[float | Literal["auto"]] = "auto"

    @property
    def n_variables_(self) -> dict[str, int]:
        """The number of nonzero weights per component, by view name."""
        return {v: int(np.count_nonzero(w, axis=0).max()) for v, w in self.weights_.items()}

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        options = {"n_variables": self.n_variables, "penalty": self.penalty, "l2": self.l2}
        return {"encoders": "identity", "objective": {"sparse_cca": options}, "optimizer": "exact"}
