"""Probabilistic canonical correlation analysis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from covary import Method, PerView, Ridge


class ProbabilisticCCA(Method):
    """Probabilistic CCA: a Gaussian latent variable model that can fit incomplete rows.

    Fits xₘ = Wₘz + μₘ + εₘ, with z ~ N(0, I) and εₘ ~ N(0, Ψₘ), by maximum likelihood with EM (Bach
    and Jordan 2005). For two complete views the codes are those of `CCA`. With `missing="impute"`,
    missing entries and missing views are integrated out of the likelihood, and a view's codes are
    E[z | its observed entries], scaled to unit variance.

    Without missing entries, a view with more columns than rows is fitted in the span of its rows.
    With them, the fit holds the full covariance of all columns.

    `Method` describes the other arguments and the attributes that all methods have.

    Args:
        n_components: The dimension of z. `None` is 2, or 1 if the views allow no more.
        ridge: Added to the diagonal of each view's 1/N covariance after scaling. With ten paired
            rows per column, `"auto"` is 0 for complete data and small otherwise. With fewer it is
            selected on held-out rows, and rows that have only one view then inform only the means.
        sweeps: The maximum number of EM iterations.
        tolerance: Stop when an iteration adds less than this to the mean log-likelihood.

    Attributes:
        log_likelihood_: The mean log density of the training rows' observed entries.
        means_: By view name, μ, of shape (n_features,).
        factor_loadings_: By view name, W, of shape (n_features, n_components).
        noise_: By view name, Ψ, of shape (n_features, n_features).

    Example:
        >>> rng = np.random.default_rng(0)
        >>> x, y = rng.normal(size=(2000, 1)) + rng.normal(size=(2, 2000, 3))
        >>> x[y[:, 0] > 0, 0] = np.nan  # missing at random, but not completely so
        >>> model = ProbabilisticCCA(1, missing="impute").fit(x, y)
        >>> bool(abs(model.means_["view0"][0]) < 0.1 < abs(np.nanmean(x[:, 0])))
        True
    """

    ridge: PerView[Ridge] = "auto"
    sweeps: int = 1000
    tolerance: float = 1e-7

    @property
    def log_likelihood_(self) -> float:
        """The mean log density of the training rows' observed entries.

        It is in the columns' original units, and excludes constant columns.
        """
        loss, scalers = self.losses_["pcca"], self.fitted_.network.scalers.values()
        factors = torch.cat([scaler.factor.flatten() for scaler in scalers])
        return float(loss.log_likelihood + torch.xlogy(loss.observed, factors).sum())

    @property
    def means_(self) -> dict[str, np.ndarray]:
        """By view, μ. With missing values it differs from the mean of the observed entries."""
        loss = self.losses_["pcca"]
        return {
            view: scaler.undo(loss.get_mean(view).view_as(scaler.mean)).flatten().cpu().numpy()
            for view, scaler in self.fitted_.network.scalers.items()
        }

    @property
    def factor_loadings_(self) -> dict[str, Any]:
        """By view, W in the columns' original units, with the order and signs of the codes."""
        units = {view: self._compute_units(view) for view in self.views_}
        weights = {
            view: units[view] * units[view].new_tensor(np.asarray(matrix))
            for view, matrix in self.weights_.items()
        }
        loadings = self.losses_["pcca"].compute_loadings(weights)
        return {view: self.label_matrix(units[view] * loadings[view], view) for view in units}

    @property
    def noise_(self) -> dict[str, np.ndarray]:
        """By view, Ψ in the columns' original units."""
        noise = {}
        for view in self.views_:
            scaled = self.losses_["pcca"].compute_noise_covariance(view)
            units = self._compute_units(view)
            noise[view] = scaled.mul_(units).mul_(units.T).cpu().numpy()
        return noise

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        options = {"ridge": self.ridge, "sweeps": self.sweeps, "tolerance": self.tolerance}
        return {"encoders": "identity", "objective": {"pcca": options}, "optimizer": "exact"}

    def _compute_units(self, view: str) -> torch.Tensor:
        """Return each scaled column's unit as a column vector, with 0 for constant columns."""
        return (1 / self.fitted_.network.scalers[view].factor.view(-1, 1)).nan_to_num(posinf=0)
