"""Variational canonical correlation analysis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from covary import DeepMethod, PerView, per_view


class VCCA(DeepMethod):
    """Variational CCA: a generative model in which one code z generates every view.

    Maximises Σₘ E_q log p(xₘ|z) − KL(q(z|x₁) ‖ N(0, I)) (Wang, Yan, Lee and Livescu 2016). Only the
    first view has an encoder. `transform` gives the centred posterior mean of z, `predict` decodes
    it, and `score` is the evidence lower bound per scaled row.

    `DeepMethod` describes `encoders`, `optimizer` and `checkpoint`, and `Method` the other
    arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        n_private: The width of each view's private code, which models the variation that the view
            does not share. 0 disables private codes.
        noise: The standard deviation of p(xₘ|z) on the scaled columns. `"auto"` is fitted.
        decoders: `"auto"`, `"linear"`, `"mirror"` or an `nn.Module`, for all views or one per view.
            See the objective `reconstruction`.
        likelihoods: `"auto"`, `"gaussian"`, `"bernoulli"`, `"sigmoid"` or `"poisson"`, for all
            views or one per view. See the objective `reconstruction`.
        private_encoders: `"auto"` or an `nn.Module`, for all views or one per view. See the
            objective `variational`.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).normal(size=(600, 2))
        >>> model = VCCA(n_components=2, optimizer={"epochs": 150}, random_state=0)
        >>> error = model.fit([x, x**2]).predict(x) - x**2
        >>> bool(error.var() < 0.1 * (x**2).var())
        True
    """

    n_private: int = 0
    noise: PerView[float | str] = "auto"
    decoders: Any = "auto"
    likelihoods: PerView[str] = "auto"
    private_encoders: Any = "auto"

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        first = per_view(self.encoders, views[:1], "VCCA encodes its first view only. encoders")
        options = ("n_private", "noise", "decoders", "likelihoods", "private_encoders")
        return {
            "encoders": dict.fromkeys(views) | first,
            "objective": {"variational": {name: getattr(self, name) for name in options}},
            "optimizer": self.optimizer_with(),
        }

    @torch.no_grad()
    def encode_private(self, views: Any) -> dict[str, np.ndarray]:
        """Compute the posterior mean of each given view's private code.

        With `missing="impute"`, a missing value is replaced by its column's training mean.

        Args:
            views: Any of the training views, on any rows.

        Returns:
            By view name, an array of shape (n_samples, n_private).

        Raises:
            ValueError: If the model was fitted with `n_private=0`.
        """
        loss = self.losses_["variational"]
        if not loss.n_private:
            raise ValueError("This model has no private codes. Fit one with n_private above 0.")
        rows, codes = self.fitted_.rows(self.prepare_views(views)), {}
        for view in rows.views.names:
            chunks = (rows.read(view, row_slice).float() for row_slice in rows.iter_chunk_slices())
            means = [loss.compute_private_posterior(view, chunk).mean for chunk in chunks]
            codes[view] = torch.cat(means).double().cpu().numpy()
        return codes
