"""Minimum-distance autoencoders."""

from collections.abc import Sequence
from typing import Any, Literal

from covary import DeepMethod, PerView


class DistAE(DeepMethod):
    """Minimum-distance autoencoders.

    Minimises (mean distance between a row's codes) + λ·(reconstruction error of both views) (Wang,
    Arora, Livescu and Bilmes 2016). The loss is a mean over rows, so any batch size works. There is
    no CCA head.

    Nothing in the loss keeps the shared directions distinct, so minibatch training spends 60% of
    the epochs on a warm-up on `infonce`. `optimizer={"warmup": None}` gives the paper's method.

    `DeepMethod` describes `encoders`, `optimizer` and `checkpoint`, and `Method` the other
    arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        variant: The distance. 1 is ‖f − g‖² / (‖f‖² + ‖g‖²). 2 is ‖f − A·g − b‖², with A and b
            learned; the second view's codes are then A·g.
        reconstruction_weight: λ.
        decoders: `"auto"`, `"linear"`, `"mirror"` or an `nn.Module`, for all views or one per view.
            See the objective `reconstruction`.
        likelihoods: `"auto"`, `"gaussian"`, `"bernoulli"`, `"sigmoid"` or `"poisson"`, for all
            views or one per view. See the objective `reconstruction`.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).normal(size=(600, 2))
        >>> model = DistAE(n_components=2, variant=2, optimizer={"epochs": 100}, random_state=0)
        >>> bool(model.fit([x, np.tanh(x)]).heldout_correlations_.min() > 0.9)
        True
    """

    variant: Literal[1, 2] = 1
    reconstruction_weight: float = 0.1
    decoders: Any = "auto"
    likelihoods: PerView[str] = "auto"

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        if self.variant not in (1, 2):
            raise ValueError(f"DistAE's variant must be 1 or 2, not {self.variant!r}.")
        distance, head = (
            ("relative_distance", None) if self.variant == 1 else ("mapped_distance", "auto")
        )
        return {
            "objective": {
                distance: {},
                "reconstruction": {
                    "weight": self.reconstruction_weight,
                    "decoders": self.decoders,
                    "likelihoods": self.likelihoods,
                },
            },
            "optimizer": self.optimizer_with(warmup={"fraction": 0.6, "required": False}),
            "head": head,
        }
