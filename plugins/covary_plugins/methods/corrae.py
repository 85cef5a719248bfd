"""Correlated autoencoders."""

from collections.abc import Sequence
from typing import Any

from covary import DeepMethod, PerView, Ridge


class CorrAE(DeepMethod):
    """Correlated autoencoders.

    Minimises −Σₖ corr(fₖ, gₖ) + λ·(reconstruction error of both views) (Wang, Arora, Livescu and
    Bilmes 2016). It is `DCCAE` without the constraint that components are uncorrelated: there is no
    CCA head, and only the reconstruction term prevents duplicate components.

    Nothing in the loss keeps the shared directions distinct, so minibatch training spends 60% of
    the epochs on a warm-up on `infonce`. `optimizer={"warmup": None}` gives the paper's method.

    `DeepMethod` describes `encoders`, `optimizer` and `checkpoint`, and `Method` the other
    arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        reconstruction_weight: λ.
        reconstruction_batch_size: The number of rows per minibatch to reconstruct. `None` is all.
        decoders: `"auto"`, `"linear"`, `"mirror"` or an `nn.Module`, for all views or one per view.
            See the objective `reconstruction`.
        likelihoods: `"auto"`, `"gaussian"`, `"bernoulli"`, `"sigmoid"` or `"poisson"`, for all
            views or one per view. See the objective `reconstruction`.
        ridge: Added to each component's variance. `"auto"` is 1e-6 of the view's mean variance.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).normal(size=(600, 2))
        >>> model = CorrAE(n_components=2, optimizer={"epochs": 100}, random_state=0)
        >>> bool(model.fit([x, x**2]).heldout_correlations_.min() > 0.9)
        True
    """

    reconstruction_weight: float = 0.1
    reconstruction_batch_size: int | None = None
    decoders: Any = "auto"
    likelihoods: PerView[str] = "auto"
    ridge: PerView[Ridge] = "auto"

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        return {
            "objective": {
                "correlation": {"ridge": self.ridge},
                "reconstruction": {
                    "weight": self.reconstruction_weight,
                    "batch_size": self.reconstruction_batch_size,
                    "decoders": self.decoders,
                    "likelihoods": self.likelihoods,
                },
            },
            "optimizer": self.optimizer_with(warmup={"fraction": 0.6, "required": False}),
            "head": None,
        }
