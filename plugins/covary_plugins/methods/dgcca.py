"""Deep generalised canonical correlation analysis."""

from collections.abc import Sequence
from typing import Any

from covary import DeepMethod, PerView, Ridge


class DGCCA(DeepMethod):
    """Deep generalised CCA: `GCCA` on the outputs of one network per view.

    Minimises Σₘ ‖z − fₘ(Xₘ)hₘ‖² over the networks fₘ, the weights hₘ and a shared z of unit
    variance (Benton et al. 2017). Training starts with a warm-up on `infonce`, as in `DCCA`.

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
        >>> model = DGCCA(n_components=1, optimizer={"epochs": 40}, random_state=0)
        >>> bool(model.fit([x, x**2, np.cos(3 * x)]).heldout_correlations_[0] > 0.9)
        True
    """

    ridge: PerView[Ridge] = "auto"
    output: str = "concat"

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        return {
            "objective": {"maxvar": {"ridge": self.ridge}},
            "optimizer": self.optimizer_with(warmup={"objective": "infonce", "required": False}),
        }
