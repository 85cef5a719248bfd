"""Group factor analysis."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np
import pandas as pd
import torch

from covary import Method, PerView, Views
from covary_plugins.objectives.gfa_likelihoods import GAUSSIAN, LikelihoodName


class GroupFactorAnalysis(Method):
    """Group factor analysis: factors that are shared by any subset of the views, as in MOFA.

    View m has the linear predictor Wₘz + μₘ, with z ~ N(0, I). Each view has its own prior
    precision for each factor's loadings, so the fit finds which views a factor belongs to, and
    drops factors that belong to none. It uses variational Bayes, and is deterministic. With
    `missing="impute"`, missing entries and missing views are left out of the likelihood.

    `transform` returns E[z | all the given views], and `predict` a view's expected value there.
    A whole Gaussian view is instead predicted by ridge regression on the other views' columns, if
    generalized cross-validation on the training rows finds that more accurate.
    `encode` returns each view's own linear estimate of z, which is 0 on a factor that it lacks.
    Shared factors come first, by correlation, and then private ones, by variance.

    `Method` describes the other arguments and the attributes that all methods have.

    Args:
        n_components: The number of factors to start from. `n_components_` is how many remain.
        likelihoods: `"gaussian"`, `"bernoulli"` for 0 and 1, or `"count"` for a negative binomial
            with a dispersion for each column; or one for each view.
        min_variance: A factor that explains less than this fraction of a view's variance is
            inactive in that view, as it is below 10 times this if it explains 20 times more in
            another view. A factor that is inactive in every view is dropped.
        by_group: Give each class of the side column `group` its own variance for each factor, so
            that a factor can be absent from some groups. New rows are encoded without groups.
        sweeps: The maximum number of sweeps over all posteriors.
        tolerance: Stop when a sweep adds less than this to the bound, per entry of the views.

    Attributes:
        variance_explained_: A DataFrame of components × views: the fraction of each view's
            variance that each factor explains.
        variance_explained_by_group_: With `by_group`, the same within each group.
        factor_loadings_: By view, W, of shape (n_features, n_components).
        regressed_views_: The views that ridge regression predicts.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> shared, private = rng.normal(size=(2, 500, 1))
        >>> x = shared * rng.normal(size=20) + private * rng.normal(size=20)
        >>> y = shared * rng.normal(size=10)
        >>> views = [view + rng.normal(size=view.shape) for view in (x, y)]
        >>> model = GroupFactorAnalysis(5).fit(views)
        >>> (model.variance_explained_.head(2) > 0).to_numpy().tolist()
        [[True, True], [True, False]]
    """

    n_components: int | None = field(default=15, kw_only=False)
    output: str = "mean"
    likelihoods: PerView[LikelihoodName] = "gaussian"
    min_variance: float = 1e-3
    by_group: bool = False
    sweeps: int = 1000
    tolerance: float = 1e-6

    @property
    def variance_explained_(self) -> pd.DataFrame:
        """The fraction of each view's variance that each factor explains, as components × views.

        It is that of the scaled columns under the model, linearized at z = 0 for a discrete view.
        """
        return self.losses_["gfa"].compute_variance_fractions().rename_axis("component")

    @property
    def variance_explained_by_group_(self) -> pd.DataFrame:
        """`variance_explained_` within each group, indexed by the group's name and component."""
        loss = self.losses_["gfa"]
        if not loss.group_names:
            raise AttributeError("variance_explained_by_group_ needs a fit with by_group=True.")
        tables = map(loss.compute_variance_fractions, loss.group_variances)
        return pd.concat(tables, keys=loss.group_names, names=["group", "component"])

    @property
    def factor_loadings_(self) -> dict[str, Any]:
        """By view, W: in the columns' original units, or else in log odds or log counts."""
        tables = {}
        for view, model in self.losses_["gfa"].get_models().items():
            loadings = model.loadings
            if model.likelihood is GAUSSIAN:
                factor = self.fitted_.network.scalers[view].factor.view(-1, 1)
                loadings = (loadings / factor).nan_to_num()
            tables[view] = self.label_matrix(loadings, view)
        return tables

    @property
    def regressed_views_(self) -> list[str]:
        """The views that `predict` and `impute` estimate by ridge regression on the others."""
        return list(self.losses_["gfa"].get_regressions())

    def predict(self, views: Any, view: str | None = None) -> np.ndarray:
        """Predict one view from others, through the factors or by ridge regression.

        Args:
            views: The views to predict from.
            view: The view to predict. It may be left out if exactly one view is not given.

        Returns:
            That view's rows, in its own shape and units.
        """
        views = self.prepare_views(views)
        predicted = super().predict(views, view)
        view = view or next(name for name in self.views_ if name not in views)
        if view not in self.regressed_views_ or views.names == [view]:
            return predicted
        sources = views.only(*(name for name in views.names if name != view))
        return self._regress_view(sources, view, predicted)

    def impute(self, views: Any) -> dict[str, Any]:
        """Fill in missing entries and missing views with their expected values.

        Args:
            views: Any of the model's views, with NaN for missing entries.

        Returns:
            Each of the model's views, with its observed entries unchanged: a DataFrame if the
            view has column names, and otherwise an array of shape (n_samples, ...).

        Raises:
            ValueError: If the model was not fitted with `missing="impute"`.
        """
        fitted, views = self.fitted_, self.prepare_views(views)
        if fitted.missing != "impute":
            raise ValueError(f"impute needs a fit with missing='impute', not {fitted.missing!r}.")
        # One block of codes is read as z, whichever view it is filed under.
        factors, completed = {self.views_[0]: fitted.compute_mean_codes(views)}, {}
        for view, names in self.feature_names_.items():
            values = self.inverse_transform(factors, view)
            given = np.full_like(values, np.nan)
            if view in views:
                given = fitted.rows(views).read_unscaled(view, slice(None)).cpu().numpy()
                given = given.reshape(values.shape)
            indices = np.flatnonzero(np.isnan(given).reshape(len(given), -1).all(1))
            if len(indices) and view in self.regressed_views_:
                values[indices] = self._regress_view(views[indices], view, values[indices])
            values = np.where(np.isnan(given), values, given)
            completed[view] = values if names is None else pd.DataFrame(values, views.index, names)
        return completed

    def _regress_view(self, views: Views, target: str, expected: np.ndarray) -> np.ndarray:
        """Replace the factors' `expected` values of `target` by its regression on `views`."""
        fitted, loss, parts = self.fitted_, self.losses_["gfa"], []
        rows, scalers = fitted.rows(views), fitted.network.scalers
        for chunk in rows.iter_chunk_slices():
            blocks = {v: scalers[v](rows.read_unscaled(v, chunk)).flatten(1) for v in views.names}
            if fitted.missing == "drop":
                blocks = {
                    v: b.masked_fill(b.isnan().any(1, True), torch.nan) for v, b in blocks.items()
                }
            parts.append(loss.get_regressions()[target](loss.complete_rows(blocks)))
        values = scalers[target].undo(torch.cat(parts).view(-1, *scalers[target].mean.shape))
        return np.where(np.isnan(expected), np.nan, values.cpu().numpy().reshape(expected.shape))

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        names = ("likelihoods", "min_variance", "by_group", "sweeps", "tolerance")
        options = {name: getattr(self, name) for name in names}
        return {"encoders": "identity", "objective": {"gfa": options}, "optimizer": "exact"}
