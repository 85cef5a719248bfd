"""Deep canonically correlated autoencoders."""

from collections.abc import Sequence
from typing import Any

from covary import DeepMethod, PerView, Ridge


class DCCAE(DeepMethod):
    """Deep canonically correlated autoencoders.

    Minimises −(sum of canonical correlations) + λ·(reconstruction error of both views) (Wang,
    Arora, Livescu and Bilmes 2016). Training starts with a warm-up on `infonce`, as in `DCCA`.

    `DeepMethod` describes `encoders`, `optimizer` and `checkpoint`, and `Method` the other
    arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        reconstruction_weight: λ.
        reconstruction_batch_size: The number of rows per minibatch to reconstruct. `None` is all.
            The correlation needs a large batch, and the reconstruction does not.
        decoders: `"auto"`, `"linear"`, `"mirror"` or an `nn.Module`, for all views or one per view.
            See the objective `reconstruction`.
        likelihoods: `"auto"`, `"gaussian"`, `"bernoulli"`, `"sigmoid"` or `"poisson"`, for all
            views or one per view. See the objective `reconstruction`.
        ridge: Added to the diagonal of the covariance of each encoder's outputs. `"auto"` is 1e-6
            of their mean variance.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).normal(size=(600, 2))
        >>> model = DCCAE(n_components=2, optimizer="lbfgs", random_state=0).fit([x, x**2])
        >>> model.transform(x).shape
        (600, 2)
    """

    reconstruction_weight: float = 1e-3
    reconstruction_batch_size: int | None = 100
    decoders: Any = "auto"
    likelihoods: PerView[str] = "gaussian"
    ridge: PerView[Ridge] = "auto"

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        return {
            "objective": {
                "cca": {"ridge": self.ridge},
                "reconstruction": {
                    "weight": self.reconstruction_weight,
                    "batch_size": self.reconstruction_batch_size,
                    "decoders": self.decoders,
                    "likelihoods": self.likelihoods,
                },
            },
            "optimizer": self.optimizer_with(warmup={"objective": "infonce", "required": False}),
        }
