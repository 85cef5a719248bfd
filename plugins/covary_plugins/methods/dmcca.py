"""Deep multiset canonical correlation analysis."""

from collections.abc import Sequence
from typing import Any

from covary import DeepMethod, PerView, Ridge


class DMCCA(DeepMethod):
    """Deep multiset CCA: `MCCA` on the outputs of one network per view.

    Maximises Σ_{m≠j} hₘᵀCₘⱼhⱼ subject to Σₘ hₘᵀCₘₘhₘ = 1, where C is the covariance of the outputs
    (Somandepalli, Kumar, Travadi and Narayanan 2019). Training starts with a warm-up on `infonce`,
    as in `DCCA`.

    `DeepMethod` describes `encoders`, `optimizer` and `checkpoint`, and `Method` the other
    arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        ridge: Added to the diagonal of the covariance of each encoder's outputs. `"auto"` is 1e-6
            of their mean variance.
        output: What `transform` returns. The default, `"concat"`, concatenates all views' codes.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).uniform(-1, 1, size=(600, 1))
        >>> model = DMCCA(n_components=1, optimizer={"epochs": 40}, random_state=0)
        >>> bool(model.fit([x, x**2, np.cos(3 * x)]).heldout_correlations_[0] > 0.9)
        True
    """

    ridge: PerView[Ridge] = "auto"
    output: str = "concat"

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        return {
            "objective": {"mcca": {"ridge": self.ridge}},
            "optimizer": self.optimizer_with(warmup={"objective": "infonce", "required": False}),
        }
