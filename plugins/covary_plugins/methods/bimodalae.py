"""Bimodal deep autoencoders."""

from collections.abc import Sequence
from typing import Any

from covary import DeepMethod, PerView


class BimodalAE(DeepMethod):
    """Bimodal autoencoder: reconstructs every view from a shared code.

    Minimises the mean of ‖x − p(h)‖² + ‖y − q(h)‖² over rows and over three codes h: f(x), g(y) and
    ½(f(x) + g(y)) (Ngiam, Khosla, Kim, Nam, Lee and Ng 2011). The paper's shared layer is a sum of
    two linear maps, which are the encoders' last layers here. Each view can be encoded alone;
    `output="mean"` gives the code of all the given views.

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
        >>> model = BimodalAE(n_components=2, optimizer={"epochs": 100}, random_state=0)
        >>> error = model.fit({"x": x, "y": np.tanh(x)}).predict({"y": np.tanh(x)}) - x
        >>> bool(error.var() < 0.1 * x.var())
        True
    """

    decoders: Any = "auto"
    likelihoods: PerView[str] = "auto"

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        return {
            "objective": {
                "reconstruction": {
                    "decoders": self.decoders,
                    "likelihoods": self.likelihoods,
                    "shared": True,
                }
            },
            "optimizer": self.optimizer_with(),
            "head": None,
        }
