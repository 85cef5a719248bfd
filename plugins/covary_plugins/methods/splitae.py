"""Split autoencoders."""

from collections.abc import Sequence
from typing import Any

from covary import DeepMethod, PerView, per_view


class SplitAE(DeepMethod):
    """Split autoencoder: reconstructs every view from the first view's code.

    Minimises (1/N) Σ ‖x − p(f(x))‖² + ‖y − q(f(x))‖² (Ngiam, Khosla, Kim, Nam, Lee and Ng 2011).
    Only the first view has an encoder, so there are no correlations, and `score` is minus the
    reconstruction error.

    `DeepMethod` describes `encoders`, `optimizer` and `checkpoint`, and `Method` the other
    arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        decoders: `"auto"`, `"linear"`, `"mirror"` or an `nn.Module`, for all views or one per view.
            See the objective `reconstruction`.
        likelihoods: `"auto"`, `"gaussian"`, `"bernoulli"`, `"sigmoid"` or `"poisson"`, for all
            views or one per view. See the objective `reconstruction`.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).normal(size=(600, 2))
        >>> model = SplitAE(n_components=2, optimizer={"epochs": 150}, random_state=0)
        >>> error = model.fit([x, x**2]).predict(x) - x**2
        >>> bool(error.var() < 0.1 * (x**2).var())
        True
    """

    decoders: Any = "auto"
    likelihoods: PerView[str] = "auto"

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        first = per_view(self.encoders, views[:1], "SplitAE encodes its first view only. encoders")
        return {
            "encoders": dict.fromkeys(views) | first,
            "objective": {
                "reconstruction": {"decoders": self.decoders, "likelihoods": self.likelihoods}
            },
            "optimizer": self.optimizer_with(),
            "head": None,
        }
