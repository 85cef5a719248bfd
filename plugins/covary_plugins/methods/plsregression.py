"""Partial least squares regression."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import r2_score
from sklearn.utils import RegressorTags, Tags

from covary import Method, per_view


class PLSRegression(Method):
    """PLS regression: predicts a target from a few components of one view or several.

    Each component maximises cov(Xw, Yc) over unit vectors, and X and Y are regressed on Xw before
    the next. Components stay in that order, so the first k of them are the model with
    `n_components=k`. Several predictor views act as one matrix X, and each view's code is its own
    part of Xw, scaled to unit variance. The predictions equal those of scikit-learn's
    `PLSRegression` and, with `n_variables`, of mixOmics' `spls`.

    Call `fit(X, Y)`, or `fit(views, Y)` to add Y as the view `"y"`, or `fit(views)` with the
    target among the views. With confounds, the model relates the residuals of X and Y, and its
    predictions of Y leave out the confounds' effect.

    `Method` describes the other arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the predictors allow no more.
        n_variables: How many variables each component selects from a predictor view: `None` for
            all, a count, `"auto"` for the count with the highest held-out Q², or a dict by view of
            those or of lists with a count for each component.
        target: The name of the view to predict. `None` is the last view.
        n_folds: The number of folds for `q2_` and tuning. Each `group` stays whole. `"auto"`
            uses up to five, or none if nothing is tuned and `n_samples >= 10 * n_features`.
        tolerance: Stop a sparse component when no weight changes by more than this in a sweep.
        sweeps: The maximum number of sweeps per sparse component.

    Attributes:
        target_: The name of the predicted view.
        q2_: Held-out Q², as a DataFrame of `n_components` × the target's columns, or `None`.
        coef_: Shape (n_targets, n_features), with the predictor views side by side.
        intercept_: Shape (n_targets,). Predictions are `X @ coef_.T + intercept_`.

    Example:
        >>> from sklearn.datasets import load_diabetes
        >>> x, y = load_diabetes(return_X_y=True)
        >>> round(PLSRegression(3).fit(x, y).score(x, y), 3)
        0.513
    """

    y_role: ClassVar[Literal["view"]] = "view"
    n_variables: Any = None
    target: str | None = None
    n_folds: int | Literal["auto"] = "auto"
    tolerance: float = 1e-8
    sweeps: int = 1000

    @property
    def target_(self) -> str:
        """The name of the predicted view."""
        return str(self.losses_["pls_regression"].target)

    @property
    def q2_(self) -> pd.DataFrame | None:
        """Held-out 1 − Σ(y − ŷ)² / Σ(y − training mean)², by number of components and column.

        Any tuning is repeated inside each fold. It is `None` if no rows were held out.
        """
        q2 = self.losses_["pls_regression"].q2.cpu().numpy().copy()
        index = pd.RangeIndex(1, len(q2) + 1, name="n_components")
        return pd.DataFrame(q2, index, self.feature_names_[self.target_]) if len(q2) else None

    @property
    def coef_(self) -> np.ndarray:
        """The coefficients in the columns' own units, shape (n_targets, n_features).

        Like `weights_`, they apply to the rescaled rows of a view that is in `row_norms_`.
        """
        fitted, scales = self.fitted_, self.losses_["pls_regression"].get_code_scales()
        components = fitted.components
        identity = torch.ones_like(components.covariance[0]).diag()
        parts = [s[:, None] * identity[components.get_code_slice(v)] for v, s in scales.items()]
        to_scores = torch.stack(parts).sum(0)
        covariance = to_scores @ components.covariance @ to_scores.T
        loadings = (
            torch.linalg.pinv(covariance, hermitian=True)
            @ to_scores
            @ components.cross[self.target_]
        )
        weights = torch.cat([fitted.weights(view) * scale for view, scale in scales.items()])
        units = fitted.network.scalers[self.target_].factor.flatten().reciprocal()
        return np.asarray((weights @ loadings * units.nan_to_num(posinf=0)).T.cpu().numpy())

    @property
    def intercept_(self) -> np.ndarray:
        """The prediction where every predictor is 0, shape (n_targets,)."""
        means = {v: s.mean.flatten().cpu().numpy() for v, s in self.fitted_.network.scalers.items()}
        return np.asarray(means.pop(self.target_) - self.coef_ @ np.concatenate([*means.values()]))

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        names = ("target", "n_variables", "n_folds", "tolerance", "sweeps")
        options = {name: getattr(self, name) for name in names}
        scales = per_view(self.scale, views, "scale")
        options["rescale_folds"] = [scale not in (False, "none") for scale in scales.values()]
        return {
            "encoders": "identity",
            "objective": {"pls_regression": options},
            "optimizer": "exact",
        }

    def predict(self, views: Any, view: str | None = None) -> np.ndarray:
        """Predict the target.

        Args:
            views: Any of the predictor views. A single matrix is the first view.
            view: Another view to predict, by least squares on the codes.

        Returns:
            That view's rows, in its own shape and units. Without `view`, a target of one column
            gives shape (n_samples,).
        """
        predicted = super().predict(views, view or self.target_)
        return predicted[:, 0] if view is None and predicted.shape[1:] == (1,) else predicted

    def score(self, views: Any, y: Any = None, *, sample_weight: Any = None) -> float:
        """Compute R², as the mean over the target's columns, on their observed entries.

        Args:
            views: Any of the predictor views, and the target unless it is `y`.
            y: The target.
            sample_weight: A weight for each row. A model that was fitted with weights needs it.

        Raises:
            ValueError: If the target is not given, or needed weights or confounds are not.
        """
        fitted, target, views = self.fitted_, self.target_, self.prepare_views(views, y)
        fitted.check_sample_weight(sample_weight, "score")
        if target not in views or len(views.names) < 2:
            raise ValueError(f"The score needs a predictor and {target!r}, not {views.names}.")
        rows = fitted.select_scoring_rows(views, True, sample_weight)
        expected = rows.read_unscaled(target, slice(None)).flatten(1).cpu().numpy()
        predicted = self.predict(views if rows.indices is None else views[rows.indices])
        predicted, weights = predicted.reshape(expected.shape), rows.counts.cpu().numpy()
        scores = [
            r2_score(expected[mask, index], predicted[mask, index], sample_weight=weights[mask])
            for index, mask in enumerate(~np.isnan(expected + predicted).T)
            if mask.sum() > 1
        ]
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor"
        # As for scikit-learn's own class: two components need not fit an arbitrary regression.
        tags.regressor_tags = RegressorTags(poor_score=True)
        return tags
