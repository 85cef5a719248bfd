"""The estimator class from which every method derives."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import fields, replace
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch

from covary.base.spec import validate_options
from covary.data.confounds import CONFOUNDS, has_varying_confounds
from covary.data.missing import Missing
from covary.data.tables import get_package_name
from covary.data.views import Views, YRole, is_multiview_input, to_views
from covary.estimator.attributes import FittedAttributesMixin
from covary.estimator.config import OUTPUTS, CommonOptions, Recipe, check_output, get_join_mode
from covary.estimator.fit import fit_model, warn_if_not_converged
from covary.estimator.fitted_state import FittedState
from covary.estimator.incremental import IncrementalState
from covary.estimator.model_file import ModelFile, write_model_file
from covary.estimator.prediction import compute_completed_codes, invert_codes, predict_view
from covary.estimator.torch_export import build_view_module
from covary.estimator.view_codes import tag_source_view
from covary.network.features import Features


class Method(FittedAttributesMixin, CommonOptions):
    """A preset of parts. A subclass declares its options as annotated attributes, and `parts`.

    Args:
        n_components: The width of the codes. `None` is two, or one if only one is possible.
        scale: `True` scales the columns as the encoder needs, which is usually to standardize
            them. `False` only centers them, `"none"` leaves them unchanged, and `"standard"` always
            standardizes them. A list or dict gives a value for each view.
        missing: The policy for NaN, and for rows that a labelled view lacks: raise an `"error"`,
            `"drop"` the row, or `"impute"`.
        output: What `transform` returns: the codes of the `"first"` view given, those of all
            side by side (`"concat"`), their `"mean"`, or those of the view with this name.
        random_state: The seed. Closed-form methods are deterministic without one.
        device: Where to compute. `"auto"` is a CUDA GPU if there is one and the model is not small.
        verbose: Show a progress bar. `"auto"` does for long fits in a terminal or notebook.
        distributed: Under torch.distributed, each process passes its own rows to `fit`, and all
            get the same model.

    Attributes:
        views_: The names of the training views.
        n_components_: The number of components.
        correlations_: Each component's correlation on the training rows.
        heldout_correlations_: The same on held-out rows, or `None`.
        weights_: By view, the weights of the codes.
        row_norms_: For each view of sparse counts, the norm to which its rows are rescaled first.
        loadings_: By view, the columns' correlations with the codes.
        ridge_: By view, the head's ridge.
        history_: The optimizer's record of each epoch or sweep.
        converged_: Whether the optimizer met its convergence test.
        encoders_: By view, the fitted torch module.
        losses_: By objective, the fitted torch module.
    """

    kind: ClassVar[str] = "methods"
    y_role: ClassVar[YRole] = "auto"
    """What `y` is: always a `"view"`, always the `"label"`, or a view only beside one matrix."""

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return `Model`'s `encoders`, `objective`, `optimizer` and `head`, for these views."""
        raise NotImplementedError

    def recipe(self, views: Sequence[str]) -> Recipe:
        """Return the validated arguments of the equivalent `Model`, for views of these names."""
        own_names = {field.name for field in fields(self)}
        names = [name for name in Recipe.model_fields if name in own_names]
        return validate_options(Recipe, {n: getattr(self, n) for n in names} | self.parts(views))

    def fit(
        self,
        views: Any,
        y: Any = None,
        *,
        validation: Any = None,
        sample_weight: Any = None,
        callbacks: Sequence[object] = (),
    ) -> Self:
        """Learn what the views share.

        Args:
            views: A list or dict of arrays of shape (n_samples, ...), a `Views` or a MuData; or
                one matrix, with the second view as `y`.
            y: Beside several views, the labels, shape (n_samples,).
            validation: The same views on other rows, for selecting settings and stopping early.
            sample_weight: A weight for each row, shape (n_samples,). Only closed-form methods
                accept it.
            callbacks: Objects with any of the methods `covary_train_start`, `covary_epoch` and
                `covary_train_end`, which are called during this fit. Only trained models take them.

        Returns:
            This estimator.

        Raises:
            ValueError: If the input or an option is invalid, or the fit cannot fit in memory.
        """
        views = self._to_views(views, y)
        if validation is not None:
            if not is_multiview_input(validation):
                raise ValueError(
                    f"validation must be the views {views.names} on other rows, as a list, a dict "
                    "or a Views. To hold out a fraction, use the optimizer's option holdout."
                )
            validation = self._to_views(validation, None)
        self._state = fitted = fit_model(
            self.recipe(views.names), views, validation, sample_weight, callbacks, self._with_state
        )
        warn_if_not_converged(fitted.result)
        return self

    def encode(
        self, views: Any, *, head: bool = True, unadjusted: bool = False
    ) -> dict[str, np.ndarray]:
        """Compute each given view's codes, aligned across views and ordered by correlation.

        Args:
            views: Any of the model's views. A single matrix is the first view.
            head: `False` returns the encoders' own outputs.
            unadjusted: For a model that removes confounds, skip that step, so that no confounds
                are needed and the codes keep their effect.

        Returns:
            By view, an array of shape (n_samples, n_components).
        """
        fitted, views = self.fitted_, self.prepare_views(views)
        names = fitted.get_encoded_views(views)
        return {name: fitted.codes(views, name, head, unadjusted).cpu().numpy() for name in names}

    def transform(self, views: Any, *, unadjusted: bool = False) -> Any:
        """Compute one matrix of codes, as `output` selects.

        Args:
            views: Any of the model's views. A single matrix is the first view.
            unadjusted: For a model that removes confounds, skip that step, so that no confounds
                are needed and the codes keep their effect.

        Returns:
            Shape (n_samples, n_components), or one such block per view for `output="concat"`.
            Under `missing="impute"`, a block that a row lacks is estimated from its other views.
        """
        fitted, views = self.fitted_, self.prepare_views(views)
        names = self._select_output_views(fitted.get_encoded_views(views))
        if self.output == "mean":
            codes = fitted.compute_mean_codes(views, unadjusted)
        elif len(names) > 1 and fitted.missing == "impute":
            codes = torch.cat(compute_completed_codes(fitted, views, unadjusted), dim=1)
        else:
            blocks = [fitted.codes(views, name, unadjusted=unadjusted) for name in names]
            codes = torch.cat(blocks, dim=1) if len(blocks) > 1 else blocks[0]
        result = self._wrap_output(codes.cpu().numpy(), self._get_output_names(names), views.index)
        is_other_view = len(names) == 1 and names[0] != next(iter(fitted.network.encoders))
        return tag_source_view(result, names[0]) if is_other_view else result

    def fit_transform(self, views: Any, y: Any = None, **options: Any) -> Any:
        """Call `fit`, and then `transform` on the same views."""
        return self.fit(views, y, **options).transform(views)

    def predict(self, views: Any, view: str | None = None) -> np.ndarray:
        """Predict one view from others.

        A trained decoder is used if it leads from those views to this one, and otherwise least
        squares on the codes.

        Args:
            views: The views to predict from.
            view: The view to predict. It may be left out if exactly one view is not given.

        Returns:
            That view's rows, in its own shape and units.
        """
        views = self.prepare_views(views)
        missing_views = [name for name in self.views_ if name not in views]
        if view is None and len(missing_views) == 1:
            view = missing_views[0]
        if view not in self.views_:
            raise ValueError(f"Name the view to predict: view= one of {self.views_}, not {view!r}.")
        if len(views.names) > 1:  # given beside others, the view must not predict itself
            views = views.only(*(name for name in views.names if name != view))
        return predict_view(self.fitted_, views, view)

    def inverse_transform(self, codes: Any, view: str | None = None) -> np.ndarray:
        """Reconstruct a view from codes, by a decoder or least squares as in `predict`.

        Args:
            codes: The matrix from `transform`, or the dict from `encode`. The array or pandas
                frame from `transform` records its view. Any other matrix is read as `output` says,
                and as the first view's if it could be any view's.
            view: The view to reconstruct; by default, the first that the codes came from.

        Returns:
            That view's rows, in its own shape and units.
        """
        sources = self._select_output_views(list(self.encoders_))
        return invert_codes(self.fitted_, codes, sources, self.output == "mean", view)

    def correlations(self, views: Any, y: Any = None, *, sample_weight: Any = None) -> np.ndarray:
        """Compute each component's Pearson correlation, averaged over pairs of views.

        Args:
            views: Two or more of the model's views, as in `fit`.
            y: As in `fit`.
            sample_weight: A weight for each of these rows, shape (n_samples,).

        Returns:
            Shape (n_components,).
        """
        return self._encode_for_scoring(views, y, sample_weight).correlations().cpu().numpy()

    def score(self, views: Any, y: Any = None, *, sample_weight: Any = None) -> float:
        """Score the model on these rows; higher is better.

        Args:
            views: Two or more of the model's views, as in `fit`.
            y: As in `fit`.
            sample_weight: A weight for each row. A model that was fitted with weights needs it.

        Returns:
            The sum of `correlations`, in which a component that largely repeats earlier ones
            counts only for what it adds. If only one view has an encoder, minus the loss.

        Raises:
            ValueError: If the model needs weights or confounds that are not given.
        """
        fitted = self.fitted_
        fitted.check_sample_weight(sample_weight, "score")
        if len(fitted.network.encoders) > 1:
            codes = self._encode_for_scoring(views, y, sample_weight)
            maps = fitted.components.compute_deduplication_maps()
            return float(codes.apply_weights(maps).correlations().sum())
        views = self.prepare_views(views, y)
        if views.names != self.views_:
            raise ValueError(f"The score needs the views {self.views_}, not only {views.names}.")
        if sample_weight is not None:
            raise ValueError("The score of this model is a loss, which takes no sample_weight.")
        return -fitted.compute_loss(fitted.select_scoring_rows(views, partial=False))

    def annotate(self, data: Any, key: str = "X_covary") -> None:
        """Write codes to `obsm[key]` of each AnnData in a dict or a MuData, by row label.

        A MuData also gets the mean of its views' codes.
        """
        is_mudata = get_package_name(data) == "mudata"
        tables = {self.views_[0]: data}
        if is_multiview_input(data):
            tables = dict(data.mod if is_mudata else data)
        if invalid := [name for name, t in tables.items() if get_package_name(t) != "anndata"]:
            raise ValueError(f"The view {invalid[0]!r} is not an AnnData, so it has no obsm.")
        encoded = [name for name in tables if name in self.encoders_] or list(tables)
        codes = {name: self.encode({name: tables[name]})[name] for name in encoded}
        for name, block in codes.items():
            tables[name].obsm[key] = block
        if is_mudata:
            frames = [pd.DataFrame(codes[name], tables[name].obs_names) for name in codes]
            mean_codes = pd.concat(frames).groupby(level=0).mean()
            data.obsm[key] = mean_codes.loc[data.obs_names].to_numpy()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of `transform`'s columns, for input of the form that `fit` had."""
        views = list(self.encoders_)
        is_single = self.output == "concat" and self.fitted_.schema.is_pair
        names = self._get_output_names(views[:1] if is_single else self._select_output_views(views))
        return np.array(names, dtype=object)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, atomically. `covary.load` reads it."""
        fitted = replace(self.fitted_, assessment=self.fitted_.verdict)
        # A covariance can be far larger than the model, so it is saved only after `partial_fit`.
        if not isinstance(self._state, IncrementalState):
            fitted.statistics = None
        params = self.get_params(deep=False)
        write_model_file(ModelFile(self._get_saved_class(), params, self._container, fitted), path)

    def to_module(self, view: str | None = None, *, unadjusted: bool = False) -> torch.nn.Module:
        """Return a frozen torch module from one view's raw rows to its codes.

        Args:
            view: The view; by default, the first.
            unadjusted: It must be True for a model that removes confounds, since the module
                reads one view alone and its codes keep their effect.
        """
        self.fitted_.check_unadjusted_allowed(unadjusted)
        return build_view_module(self.fitted_, view)

    def to_onnx(
        self, path: str | PathLike[str], view: str | None = None, *, unadjusted: bool = False
    ) -> None:
        """Write `to_module(view, unadjusted=unadjusted)` as an ONNX file, from `rows` to `codes`.

        Raises:
            ValueError: If the encoder cannot be exported, or onnxruntime gives other codes.
        """
        from covary.estimator.onnx_export import write_onnx  # torch's exporter is slow to import

        self.fitted_.check_unadjusted_allowed(unadjusted)
        write_onnx(self.fitted_, path, view)

    def prepare_views(self, views: Any, y: Any = None) -> Views:
        """Convert input to `Views` with the training views' names, order and columns."""
        fitted = self.fitted_
        if self.y_role == "auto" and is_multiview_input(views) and not fitted.network.layout.side:
            y = None  # labels that the model never reads
        if isinstance(views, Mapping) and is_multiview_input(views):
            # The rows follow the model's first view, not the dict's.
            views = {n: views[n] for n in fitted.schema.shapes if n in views} | dict(views)
        views = self._to_views(views, y, fitted.missing)
        return fitted.schema.align_to_schema(views, type(self).__name__)

    def _encode_for_scoring(self, views: Any, y: Any, sample_weight: Any) -> Features:
        fitted, views = self.fitted_, self.prepare_views(views, y)
        if len(names := fitted.get_encoded_views(views)) < 2:
            raise ValueError(f"A correlation needs two views with encoders, not only {names}.")
        if has_varying_confounds(views.side) and CONFOUNDS not in fitted.network.layout.side:
            raise ValueError(
                "These rows have the side column 'confounds', and the model was fitted without "
                "it, so it cannot remove them. Fit with the column, or leave it out here."
            )
        return fitted.encode_rows(
            fitted.select_scoring_rows(views.only(*names), True, sample_weight)
        )

    def _with_state(self, fitted: FittedState) -> Self:
        model = copy(self)
        model._state = fitted
        return model

    def _get_saved_class(self) -> type | None:
        return type(self)

    def _to_views(self, views: Any, y: Any, missing: Missing | None = None) -> Views:
        return to_views(views, y, get_join_mode(missing or self.missing), self.y_role)

    def _select_output_views(self, available: list[str]) -> list[str]:
        if self.output in OUTPUTS:
            return available[:1] if self.output == "first" else available
        check_output(self.output, list(self.encoders_))
        if self.output not in available:
            raise ValueError(
                f"output={self.output!r} needs that view, and only {available} were given. A bare "
                f"matrix is the first view; name yours, as in {{{self.output!r}: rows}}."
            )
        return [self.output]

    def _get_output_names(self, views: list[str]) -> list[str]:
        prefixes = [f"{view}_" for view in views] if self.output == "concat" else [""]
        return [f"{prefix}component{k}" for prefix in prefixes for k in range(self.n_components_)]
