"""Partial least squares discriminant analysis."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from sklearn.utils import ClassifierTags, Tags

from covary import Method, Views
from covary_plugins.objectives.discriminant import read_labels


class PLSDA(Method):
    """PLS discriminant analysis: a classifier on a few, optionally sparse, components of each view.

    For one view it is sparse PLS-DA (Lê Cao, Boitard and Besse 2011), and for several it is DIABLO
    (Singh et al. 2019). Each component maximises Σⱼ cov(Xⱼaⱼ, Yb) + Σ_{j<k} cⱼₖ·cov(Xⱼaⱼ, Xₖaₖ)
    over unit vectors, where Y holds the standardized class indicators. Components stay in their
    order of extraction.

    Classes are predicted by linear discriminant analysis, with equal priors, of the codes of
    whichever views a row has. A view whose training separation does not hold on held-out rows is
    discounted, and the probabilities are calibrated on held-out rows.

    `Method` describes the other arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2. Separating n classes may need n − 1.
        n_variables: How many variables each component selects from a view: `None` for all, a
            count, `"auto"` for each view's count with the lowest held-out balanced error, or a
            dict by view of those or of lists with a count for each component.
        variable_grid: The counts to try for `"auto"`: one list, or a dict of lists by view. Every
            combination across the views is fitted. The default is 1, 2, 5, … 500 and all columns,
            through which the views step together.
        connections: c. 0 only discriminates, and 1 gives agreement between views as much weight.
            One value for all pairs of views, or a matrix or dict as in `RGCCA`.
        n_folds: The number of folds for the held-out figures and for tuning. Each `group` stays
            whole. `"auto"` uses five, or fewer of them if each has many rows.
        tolerance: Stop when no weight changes by more than this in a sweep.
        sweeps: The maximum number of sweeps per component.
        output: What `transform` returns. The default, `"concat"`, concatenates all views' codes.

    Attributes:
        classes_: The sorted classes.
        heldout_accuracy_: The accuracy in nested cross-validation, or on `validation`.
        heldout_balanced_accuracy_: The same, as the mean of the classes' recalls.
        heldout_confusion_: The held-out rows' weights, as a DataFrame of true × predicted classes.
        view_weights_: By view, how far its codes are trusted: 1, 0.1, 0.01 or 0.001.

    Example:
        >>> from sklearn.datasets import load_wine
        >>> x, y = load_wine(return_X_y=True, as_frame=True)
        >>> model = PLSDA(2, n_variables=3).fit(x, y)
        >>> model.predict(x.iloc[[0, 100, 170]])
        array([0, 1, 2])
    """

    y_role: ClassVar[Literal["label"]] = "label"
    n_variables: Any = None
    variable_grid: Any = None
    connections: Any = 0.1
    n_folds: int | Literal["auto"] = "auto"
    tolerance: float = 1e-8
    sweeps: int = 1000
    output: str = "concat"

    @property
    def classes_(self) -> np.ndarray:
        """The sorted classes, in the order of `predict_proba`'s columns."""
        return np.array(self.losses_["plsda"].classes)

    @property
    def view_weights_(self) -> dict[str, float]:
        """By view, the factor on its logits with the least held-out log loss, over the largest."""
        return dict(zip(self.views_, self.losses_["plsda"].view_weights.tolist(), strict=True))

    @property
    def heldout_confusion_(self) -> pd.DataFrame | None:
        """The held-out rows' weights by true and predicted class; `None` if rows were too few.

        Selection, tuning and the view weights are all repeated without the held-out rows.
        """
        confusion = self.losses_["plsda"].confusion.cpu().numpy().copy()
        index, columns = (pd.Index(self.classes_, name=name) for name in ("true", "predicted"))
        return pd.DataFrame(confusion, index, columns) if len(confusion) else None

    @property
    def heldout_accuracy_(self) -> float | None:
        """The fraction of held-out rows that were classified correctly."""
        if (confusion := self.heldout_confusion_) is None:
            return None
        return float(np.trace(confusion) / confusion.to_numpy().sum())

    @property
    def heldout_balanced_accuracy_(self) -> float | None:
        """The mean of that fraction over classes. Chance is 1 / n_classes."""
        if (confusion := self.heldout_confusion_) is None:
            return None
        return float((np.diag(confusion) / confusion.sum(axis=1)).mean())

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        names = ("n_variables", "variable_grid", "connections", "n_folds", "tolerance", "sweeps")
        options = {name: getattr(self, name) for name in names}
        return {"encoders": "identity", "objective": {"plsda": options}, "optimizer": "exact"}

    def predict_proba(self, views: Any) -> np.ndarray:
        """Compute each class's probability, if all classes are equally likely beforehand.

        Args:
            views: Any of the model's views. A single matrix is the first view.

        Returns:
            Shape (n_samples, n_classes). A row is NaN if it has no usable view: under
            `missing="drop"` a view with any NaN is not usable, and under `"impute"` an empty one.
        """
        return self._compute_probabilities(self.prepare_views(views))

    def predict(self, views: Any, view: str | None = None) -> np.ndarray:
        """Predict each row's class.

        Args:
            views: Any of the model's views. A single matrix is the first view.
            view: Predict this view instead, as `Method.predict` does.

        Returns:
            Shape (n_samples,), with NaN for a row that has no usable view.
        """
        if view is not None:
            return super().predict(views, view)
        probabilities = self.predict_proba(views)
        classes, is_usable = self.classes_[probabilities.argmax(1)], ~np.isnan(probabilities[:, 0])
        return classes if is_usable.all() else pd.Series(classes).where(is_usable).to_numpy()

    def score(self, views: Any, y: Any = None, *, sample_weight: Any = None) -> float:
        """Compute the accuracy on the rows that have a label and are usable.

        Args:
            views: Any of the model's views.
            y: The labels, unless `views` has the side column `label`.
            sample_weight: A weight for each row. A model that was fitted with weights needs it.

        Raises:
            ValueError: If there are no labels, or needed weights or confounds are not given.
        """
        fitted, views = self.fitted_, self.prepare_views(views, y)
        fitted.check_sample_weight(sample_weight, "score")
        if "label" not in views.side:
            raise ValueError("The score is an accuracy, so it needs the labels as y.")
        rows = fitted.select_scoring_rows(views, len(views.names) > 1, sample_weight)
        probabilities = self._compute_probabilities(
            views if rows.indices is None else views[rows.indices]
        )
        is_correct = self.classes_.astype(object)[probabilities.argmax(1)] == read_labels(rows)
        weights = (rows.counts * (rows.side["label"] >= 0)).cpu().numpy()
        return float(np.average(is_correct, weights=weights))

    def _compute_probabilities(self, views: Views) -> np.ndarray:
        codes = {name: self.fitted_.compute_observed_codes(views, name) for name in views.names}
        return np.asarray(self.losses_["plsda"].compute_logits(codes).softmax(1).cpu().numpy())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        tags.target_tags.multi_output = False
        return tags
