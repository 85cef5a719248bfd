"""A fitted model and the validated rows on which it is tested or resampled."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from torch import Tensor
from torch.nn.functional import pad

from covary.base.capabilities import SupportsComponentScore
from covary.data.confounds import CENTER_WITHIN, CONFOUNDS, ConfoundEncoder
from covary.data.rows import Rows, check_row_count, select_usable_rows
from covary.data.sampling_units import SamplingUnits, find_duplicates
from covary.data.side import check_side_names
from covary.data.views import Views, to_views
from covary.estimator.config import get_join_mode
from covary.estimator.fitted_state import FittedState
from covary.estimator.method import Method
from covary.solvers.records import LABEL
from covary.solvers.scoring import encode_labels
from covary.training.problem import Problem

type Seed = int | np.random.RandomState | np.random.Generator | None

# A batch of resamples has at most this many entries (8 MB in float64), so that it stays in cache.
_BATCH_ENTRIES = 2**20
_CORRELATION_TOLERANCE = 1e-4  # float32 networks reproduce their training correlations to this


@dataclass(frozen=True)
class InferenceContext:
    """A fitted model, and the rows that its fit could use.

    Attributes:
        model: The fitted model.
        rows: The rows, with their weights, observed masks and sampling units. They are all the
            rows of `rows.views`, whose confounds are already numeric.
        copies: An index for each row that exact duplicates share; `None` if there are none.
    """

    model: Method
    rows: Rows
    copies: np.ndarray | None

    @classmethod
    def from_arguments(
        cls, model: Any, views: Any, sample_weight: Any, caller: str, allow_fit: bool = True
    ) -> Self:
        """Validate the arguments of the function named `caller`.

        With `allow_fit`, a copy of the model is fitted on `views` if the model is not fitted, or
        was fitted without the confounds that they declare.
        """
        if not isinstance(model, Method):
            raise ValueError(
                f"The first argument must be a covary model, such as covary.CCA(2), not a "
                f"{type(model).__name__}. Extract the model from any Pipeline or search."
            )
        views = to_views(views, None, get_join_mode(model.missing))
        _check_groups(views)
        if not model.__sklearn_is_fitted__():
            if not allow_fit:
                raise ValueError(f"{caller} needs a model that was fitted on other rows.")
            model = _clone_model(model).fit(views, sample_weight=sample_weight)
        model.fitted_.check_sample_weight(sample_weight, caller)
        views = model.fitted_.schema.align_to_schema(views, type(model).__name__)
        _check_views(model, views)
        if allow_fit and CONFOUNDS in views.side and model.fitted_.schema.confounds is None:
            model = _clone_model(model).fit(views, sample_weight=sample_weight)
        rows = _select_rows(model.fitted_, views, sample_weight)
        units, hashes = rows.find_units()
        return cls(model, replace(rows, known_units=units), find_duplicates(hashes))

    @property
    def views(self) -> Views:
        """The rows' views and side columns."""
        return self.rows.views

    @property
    def units(self) -> SamplingUnits:
        """The rows' sampling units."""
        return self.rows.units

    @property
    def groups(self) -> np.ndarray | None:
        """Each row's declared group, numbered from 0; `None` without the side column."""
        groups = self.rows.side.get("group")
        return None if groups is None else np.asarray(pd.factorize(groups.cpu().numpy())[0])

    @property
    def sample_weight(self) -> np.ndarray | None:
        """The rows' weights, or `None` if they are all equal."""
        return self.rows.counts.cpu().numpy() if self.rows.is_weighted else None

    @property
    def effective_count(self) -> float:
        """The effective number of sampling units that relate the views."""
        return self.rows.compute_effective_count()

    @property
    def confounds(self) -> Tensor:
        """The encoded confounds, shape (n_rows, n_confounds), which may have no columns."""
        confounds = self.rows.side.get(CONFOUNDS, self.rows.counts.new_zeros(len(self.rows), 0))
        if CENTER_WITHIN not in self.rows.views.side:
            return confounds
        # A class that the model has not seen has no indicator, and its mean is removed too.
        _, indices = np.unique(
            self.rows.get_side_values(CENTER_WITHIN).astype(str), return_inverse=True
        )
        return torch.cat(
            [confounds, confounds.new_tensor(np.eye(indices.max() + 1)[indices])], dim=1
        )

    @property
    def is_two_view_cca(self) -> bool:
        """Whether the model is two-view linear CCA in closed form, with or without confounds."""
        network = self.model.fitted_.network
        is_linear = network.is_identity and not network.layout.trained
        is_cca = [term.loss.is_canonical_correlation for term in network.terms] == [True]
        return is_linear and is_cca and len(network.encoders) == len(self.views.names) == 2

    @cached_property
    def has_imputed_entries(self) -> bool:
        """Whether a row lacks some, but not all, of the entries of a view."""
        for view in self.views.names:
            for chunk in self.rows.iter_chunk_slices():
                mask = self.rows.get_missing_mask(view, chunk)
                if mask is not None and (mask.any(1) & ~mask.all(1)).any():
                    return True
        return False

    @cached_property
    def judged_pairs(self) -> list[tuple[int, int]]:
        """The pairs of encoded views that the model relates, by index. The labels come last."""
        names = [*self.model.encoders_, LABEL]
        pairs = Problem(self.model.fitted_.network, self.rows).get_judged_pairs()
        return [(names.index(first), names.index(second)) for first, second in pairs]

    @property
    def is_supervised(self) -> bool:
        """Whether the model is judged by the labels."""
        return any(len(self.model.encoders_) in pair for pair in self.judged_pairs)

    @property
    def is_joint(self) -> bool:
        """Whether the model also relates three or more views at once, as a tensor method does."""
        losses = [term.loss for term in self.model.fitted_.network.terms]
        has_joint_score = any(isinstance(loss, SupportsComponentScore) for loss in losses)
        return has_joint_score and len(self.model.encoders_) > 2 and not self.is_supervised

    def get_observed_masks(self, with_labels: bool = False) -> Tensor:
        """Return which rows have each encoded view, and then a label: shape (views, n_rows)."""
        masks = [self.rows.get_observed_mask(view) for view in self.model.encoders_]
        return torch.stack([*masks, self.rows.side["label"] >= 0] if with_labels else masks)

    def is_training_set(self) -> bool:
        """Tell whether these rows and weights reproduce the model's training correlations."""
        model, inliers = self.model, self
        if model.outliers_ is not None and len(model.outliers_) == len(self.rows):
            inliers = self.take(np.flatnonzero(~model.outliers_))
        if len(inliers.rows) != model.fitted_.network.layout.n_rows or not len(model.correlations_):
            return False
        actual = model.fitted_.encode_rows(inliers.rows).correlations().cpu().numpy()
        return np.allclose(actual, model.correlations_, rtol=0, atol=_CORRELATION_TOLERANCE)

    def take(self, indices: np.ndarray) -> Self:
        """Select some of the rows."""
        rows = replace(self.rows.take(indices), views=self.views[indices], indices=None)
        return replace(
            self, rows=rows, copies=None if self.copies is None else self.copies[indices]
        )

    def with_arrays(self, arrays: dict[str, Any]) -> Self:
        """Return the same rows, with other values in the views."""
        return replace(self, rows=replace(self.rows, views=self.views.with_arrays(arrays)))

    def with_model(self, model: Method) -> Self:
        """Return the same rows, scaled for another fitted model."""
        rows = replace(self.rows, scalers=dict(model.fitted_.network.scalers))
        return replace(self, model=model, rows=rows)

    def compute_codes(self, model: Method | None = None) -> Tensor:
        """Encode the rows with `model`, by default this one: shape (views, n_rows, components).

        Components that a refit has pruned get codes of 0.
        """
        fitted = (model or self.model).fitted_
        codes = torch.stack([fitted.codes(self.views, v) for v in fitted.network.encoders])
        return pad(codes.double(), (0, self.model.n_components_ - codes.shape[2]))

    def append_label_codes(self, codes: Tensor, train_indices: np.ndarray) -> Tensor:
        """Add a last view to standardized `codes`: the mean training code of each row's class."""
        train_codes = dict(zip(self.model.encoders_, codes[:, train_indices], strict=True))
        label_codes = encode_labels(train_codes, self.rows.take(train_indices), self.rows)
        return torch.cat([codes, label_codes[None]])

    def refit(self, indices: np.ndarray, groups: np.ndarray | None = None, **params: Any) -> Method:
        """Fit a copy of the model on some rows, optionally with other `groups` and `params`."""
        views, weights = self.views[indices], self.sample_weight
        if groups is not None:
            views = Views(views, {"group": groups})
        model = _clone_model(self.model, **{"n_components": self.model.n_components_} | params)
        return model.fit(views, sample_weight=None if weights is None else weights[indices])


def get_batch_sizes(total: int, entries_per_item: int) -> list[int]:
    """Split `total` resamples into batches that stay in cache."""
    batch_size = max(_BATCH_ENTRIES // entries_per_item, 1)
    return [min(batch_size, total - start) for start in range(0, total, batch_size)]


def check_count(name: str, value: Any, minimum: int) -> None:
    """Raise `ValueError` unless the argument `name` is an integer of at least `minimum`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer >= {minimum}, not {value!r}.")


def make_component_table(columns: dict[str, Any]) -> pd.DataFrame:
    """Create a DataFrame with a row for each component."""
    return pd.DataFrame(columns).rename_axis("component")


def _clone_model(model: Method, **params: Any) -> Method:
    if hasattr(model, "checkpoint"):  # a copy must neither resume from it nor overwrite it
        params["checkpoint"] = None
    return clone(model).set_params(verbose=False, **params)


def _check_groups(views: Views) -> None:
    groups = views.side.get("group")
    if groups is not None and (groups.size != len(views) or pd.isna(groups).any()):
        raise ValueError(
            "The side column 'group' must name one group for every row. Fill in its missing "
            "values, or remove those rows."
        )


def _check_views(model: Method, views: Views) -> None:
    if views.names != model.views_:
        raise ValueError(f"Pass all the model's views, {model.views_}, not only {views.names}.")
    read_names = model.fitted_.network.layout.side.keys()
    if len(model.encoders_) < 2 and "label" not in read_names:
        raise ValueError(
            f"Only the view {next(iter(model.encoders_))!r} has an encoder, so the model has "
            "no correlations. Give a second view an encoder, or compare models by score."
        )
    check_side_names(views.side.keys() - read_names)
    if missing_names := sorted(read_names - views.side.keys()):
        raise ValueError(
            f"This model was fitted with the side column {missing_names[0]!r}, so its tests and "
            f"refits need the {missing_names[0]} of these rows. Pass Views(views, "
            f"side={{{missing_names[0]!r}: ...}})."
        )


def _select_rows(fitted: FittedState, views: Views, sample_weight: Any) -> Rows:
    """Select the rows by the rules of `fit`, and drop the others from their `Views` too."""
    network, encoder, min_views = fitted.network, None, None
    if CONFOUNDS in views.side:
        encoder = fitted.schema.confounds or ConfoundEncoder.of(views.side[CONFOUNDS])
    elif all(objective.reads_present for objective in network.objectives):
        min_views = 1
    elif network.layout.is_linear and not network.layout.trained:
        min_views = 2
    rows = select_usable_rows(
        views,
        network.scalers,
        fitted.device,
        fitted.missing,
        min_views=min_views,
        side=[*network.layout.side, "group", CONFOUNDS],
        sample_weight=sample_weight,
        coding=encoder,
    )
    check_row_count(rows, "Inference")
    views = views if rows.indices is None else views[rows.indices]
    if encoder is not None:  # encoded once, since the rows of a refit may lack a category
        views = Views(views, {CONFOUNDS: rows.side[CONFOUNDS].cpu().numpy()})
    return replace(rows, views=views, indices=None)
