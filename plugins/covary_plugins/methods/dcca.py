"""Deep canonical correlation analysis."""

from collections.abc import Sequence
from typing import Any

from covary import DeepMethod, PerView, Ridge


class DCCA(DeepMethod):
    """Deep CCA: two networks trained to maximise the canonical correlations of their outputs.

    Andrew, Arora, Bilmes and Livescu 2013. From a random initialisation the objective tends to lose
    shared directions, so minibatch training starts with a warm-up on `infonce`.
    `optimizer={"warmup": None}` gives the paper's method.

    `DeepMethod` describes `encoders`, `optimizer` and `checkpoint`, and `Method` the other
    arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        ridge: Added to the diagonal of the covariance of each encoder's outputs. `"auto"` is 1e-6
            of their mean variance.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).normal(size=(600, 2))
        >>> model = DCCA(n_components=2, optimizer="lbfgs", random_state=0).fit([x, x**2])
        >>> bool(model.heldout_correlations_.min() > 0.9)
        True
    """

    ridge: PerView[Ridge] = "auto"

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        return {
            "objective": {"cca": {"ridge": self.ridge}},
            "optimizer": self.optimizer_with(warmup={"objective": "infonce", "required": False}),
        }
