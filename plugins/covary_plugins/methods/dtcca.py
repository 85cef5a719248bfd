"""Deep tensor canonical correlation analysis."""

from collections.abc import Sequence
from typing import Any

from covary import DeepMethod, PerView, Ridge


class DTCCA(DeepMethod):
    """Deep tensor CCA: `TCCA` on the outputs of one network per view.

    Maximises mean(z₁ ⋯ z_M) over the whitened outputs (Wong, Wang, Chan and Zeng 2021). Training
    maximises the singular values of the unfolded tensor, and one final CP decomposition gives the
    head. It starts with a warm-up on `infonce`, as in `DCCA`.

    `DeepMethod` describes `encoders`, `optimizer` and `checkpoint`, and `Method` the other
    arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        tail_weight: The weight of the objective `heavy_tails`, used with three or more views. With
            0, the paper's method, the networks concentrate the variance in a few rows.
        ridge: Added to the diagonal of the covariance of each encoder's outputs. `"auto"` is 1e-6
            of their mean variance.
        output: What `transform` returns. The default, `"concat"`, concatenates all views' codes.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).uniform(-1, 1, size=(600, 1))
        >>> model = DTCCA(n_components=1, optimizer={"epochs": 40}, random_state=0)
        >>> bool(model.fit([x, x**2, np.cos(3 * x)]).heldout_correlations_[0] > 0.9)
        True
    """

    tail_weight: float = 0.55
    ridge: PerView[Ridge] = "auto"
    output: str = "concat"

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        objective: dict[str, Any] = {"tensor": {"ridge": self.ridge}}
        if self.tail_weight and len(views) > 2:
            objective["heavy_tails"] = {"weight": self.tail_weight}
        return {
            "objective": objective,
            "optimizer": self.optimizer_with(warmup={"objective": "infonce", "required": False}),
        }
