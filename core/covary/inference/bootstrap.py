"""Bootstrap intervals for correlations, loadings and weights."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain, combinations
from math import e, log, sqrt
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats

from covary.estimator.method import Method
from covary.inference.context import InferenceContext, Seed, check_count, make_component_table
from covary.inference.imputation import iter_multiple_imputations
from covary.inference.matching import (
    center_on_units,
    compute_similarities,
    correlate_codes,
    match_components,
    standardize_codes,
    to_fisher_z,
)
from covary.inference.resamples import (
    Refits,
    get_linear_views,
    get_selected_params,
    iter_resampled_refits,
    refit_on_counts,
)
from covary.inference.splits import is_serial
from covary.utils.memory import require_memory

type _Key = tuple[str, str]  # "loadings" or "weights", and a view

_COLUMNS = ("estimate", "low", "high")
_MIN_UNITS = 10  # with fewer, a resample often omits almost nothing
_MIN_RESAMPLES = 10  # a standard deviation of fewer values is itself off by a quarter or more
_IMPUTATION_COUNT = 10
# A resample omits 1/e of the rows. Between resamples, a mean over those has e − 1 times the
# variance that the mean over all rows has between samples.
_OUT_OF_BAG_INFLATION = sqrt(e - 1)
_MIN_NESTED_SIMILARITY = 1 - 1e-6


@dataclass(frozen=True, repr=False)
class Intervals:
    """The result of `bootstrap`.

    Attributes:
        correlations: A row for each component, with `estimate`, `low` and `high`. It is empty for
            a supervised model of one view.
        loadings: By view, a row for each variable. The columns have two levels: the component
            (`"component0"`, …), then `estimate`, `low` and `high`.
        weights: The same for `weights_`, for each view with a linear encoder.
        selection_frequency: For those views, a row for each variable and a column for each
            component: the fraction of resamples that select the variable.
        tied_components: The pairs of components that the rows cannot distinguish. The intervals of
            their loadings and weights cover every rotation of the two. The index `n_components_`
            is the first component that the model omits.
        level: The nominal coverage.
        n_resamples: The number of resamples.
    """

    correlations: pd.DataFrame
    loadings: dict[str, pd.DataFrame]
    weights: dict[str, pd.DataFrame]
    selection_frequency: dict[str, pd.DataFrame]
    tied_components: list[tuple[int, int]]
    level: float
    n_resamples: int

    def __repr__(self) -> str:
        text = (
            f"{100 * self.level:g}% intervals from {self.n_resamples:,} resamples.\n\n"
            f"{self.correlations.to_string(float_format='{:.4f}'.format)}\n\n"
            f"Those of the variables are in .loadings and .weights, by view: {list(self.loadings)}."
        )
        if self.tied_components:
            text += (
                f"\nThese pairs of components cannot be distinguished, so the intervals of their "
                f"variables cover every rotation of the pair: {self.tied_components}."
            )
        return text


@dataclass(frozen=True)
class _Draws:
    """The statistics of refits, with their components matched to the model's.

    Attributes:
        in_bag: Fisher's z of the correlations on the drawn rows, shape (fits, components).
        out_of_bag: The same on the other rows.
        similarities: Their codes' correlations with the model's: (fits, components, components).
        coefficients: Their loadings and weights, shape (fits, n_features, components).
        selection_counts: By linear view, how many fits select each column for each component.
    """

    in_bag: np.ndarray
    out_of_bag: np.ndarray
    similarities: np.ndarray
    coefficients: dict[_Key, np.ndarray]
    selection_counts: dict[str, np.ndarray]


def bootstrap(
    model: Method,
    views: Any,
    *,
    n_resamples: int = 1000,
    level: float = 0.95,
    random_state: Seed = None,
    sample_weight: Any = None,
) -> Intervals:
    """Compute intervals by refitting on sampling units drawn with replacement (Efron 1979).

    Each refit's components are matched to the model's, in order and sign. Loadings and weights get
    percentile intervals, widened by their bias. A training correlation is biased upwards, and a
    resample's more so, so in Fisher's z the interval of a correlation is

        low = (mean out-of-bag correlation) − t·se
        high = (training correlation) + t·se

    The two centers meet as rows outnumber columns. Imputing means shrinks correlations, so with
    missing entries each interval also covers that from multiple imputation.

    Args:
        model: Any model with two encoders or labels. Unless it was fitted on `views`, a copy is.
        views: All its views. Sampling units are drawn whole: the rows of a `group`, the copies of
            a row, or blocks of a serially dependent sequence.
        n_resamples: The number of refits, which missing entries double. Those of two-view linear
            CCA are batched.
        level: The fraction of samples in which an interval should cover the true value.
        random_state: The seed.
        sample_weight: A weight for each row, shape (n_samples,). A model that was fitted with
            weights needs it.

    Returns:
        The intervals of the correlations, loadings and weights, and the selection frequencies.

    Raises:
        ValueError: If an argument is invalid, there are fewer than 10 sampling units, a resample
            cannot be fitted, or the model needs weights or side columns that are not given.

    Example:
        >>> import covary
        >>> shared, left, right = np.random.default_rng(0).normal(size=(3, 300, 3))
        >>> views = [left + shared * [2, 0, 0], right + shared * [2, 0, 0]]
        >>> intervals = bootstrap(covary.CCA(1), views, n_resamples=200, random_state=0)
        >>> bool(intervals.correlations.low[0] < 0.8 < intervals.correlations.high[0])
        True
        >>> list(intervals.loadings["view0"]["component0"])
        ['estimate', 'low', 'high']
    """
    check_count("n_resamples", n_resamples, _MIN_RESAMPLES)
    if not isinstance(level, Real) or not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    context = InferenceContext.from_arguments(model, views, sample_weight, "bootstrap")
    if context.units.count < _MIN_UNITS:
        raise ValueError(
            f"The bootstrap needs at least {_MIN_UNITS} {context.units.kind} to draw from, not "
            f"{context.units.count}. Use covary.significance, which needs fewer."
        )
    if not context.is_training_set():
        context = context.with_model(context.refit(np.arange(len(context.rows))))
    model, count = context.model, context.model.n_components_
    estimates, rng = _get_coefficients(context), np.random.default_rng(random_state)
    context = _lengthen_blocks(_add_next_component(context))
    centers = _get_coefficients(context)
    require_memory(
        8 * n_resamples * sum(center.size for center in centers.values()),
        f"Keeping the loadings and weights of {n_resamples:,} resamples",
        "Use fewer resamples or components.",
    )
    draws = _collect_draws(context, iter_resampled_refits(context, n_resamples, rng))
    unit_count = max(context.effective_count, 2)
    t_quantile = stats.t.ppf((1 + level) / 2, unit_count - 1)
    # Percentiles of few units are too close together, as z is beside t (Hesterberg 2015).
    tail = stats.norm.sf(t_quantile * sqrt(unit_count / (unit_count - 1)))
    errors = draws.out_of_bag.std(0, ddof=1) / _OUT_OF_BAG_INFLATION
    training = np.resize(context.model.correlations_, len(errors))  # zeros, for one view
    low, high = np.sort([draws.out_of_bag.mean(0), to_fisher_z(training)], 0)
    low, high = low - t_quantile * errors, high + t_quantile * errors
    ties = _find_ties(draws, level)
    bounds = _compute_coefficient_bounds(centers, draws, ties, tail)
    frequencies = {
        view: counts[:, :count] / n_resamples for view, counts in draws.selection_counts.items()
    }
    if context.has_imputed_entries:
        completed, draws = _resample_imputations(context, n_resamples, rng)
        errors = np.hypot(errors, completed.in_bag.std(0, ddof=1))  # Rubin's rule
        high = np.maximum(high, completed.in_bag.mean(0) + t_quantile * errors)
        centers = {key: values.mean(0) for key, values in completed.coefficients.items()}
        for key, other in _compute_coefficient_bounds(centers, draws, ties, tail).items():
            bounds[key] = np.minimum(bounds[key][0], other[0]), np.maximum(bounds[key][1], other[1])

    tables: dict[str, dict[str, pd.DataFrame]] = {"loadings": {}, "weights": {}}
    components = [f"component{index}" for index in range(count)]
    for (kind, view), estimate in estimates.items():
        lower, upper = (bound[:, :count] for bound in bounds[kind, view])
        values = np.stack([estimate, np.minimum(lower, estimate), np.maximum(upper, estimate)], 2)
        tables[kind][view] = pd.DataFrame(
            values.reshape(len(estimate), count * len(_COLUMNS)),
            model.feature_names_[view],
            pd.MultiIndex.from_product([components, _COLUMNS]),
        )
    correlations = model.correlations_, *np.tanh([low, high])[:, : len(model.correlations_)]
    return Intervals(
        make_component_table(dict(zip(_COLUMNS, correlations, strict=True))),
        tables["loadings"],
        tables["weights"],
        {v: pd.DataFrame(f, model.feature_names_[v], components) for v, f in frequencies.items()},
        [(i, j) for i, j in np.argwhere(np.triu(ties, 1)).tolist()],
        level,
        n_resamples,
    )


def _get_coefficients(context: InferenceContext) -> dict[_Key, np.ndarray]:
    fitted = context.model.fitted_
    matrices = {("loadings", view): fitted.loadings(view) for view in context.model.views_}
    matrices |= {("weights", view): fitted.weights(view) for view in get_linear_views(context)}
    return {key: matrix.cpu().numpy() for key, matrix in matrices.items()}


def _lengthen_blocks(context: InferenceContext) -> InferenceContext:
    """Merge a sequence's blocks in pairs: resampling loses the dependence at each boundary."""
    units = context.units
    if not is_serial(units) or units.count < 2 * _MIN_UNITS:
        return context
    units = replace(units, labels=units.labels // 2)
    return replace(context, rows=replace(context.rows, known_units=units))


def _add_next_component(context: InferenceContext) -> InferenceContext:
    """Extend a linear model by one component if that changes no other, to detect a tie with it."""
    layout, count = context.model.fitted_.network.layout, context.model.n_components_
    if layout.trained or not layout.is_linear or 2 * (count + 1) > context.units.count:
        return context
    try:
        rows, params = np.arange(len(context.rows)), get_selected_params(context)
        extended = context.with_model(context.refit(rows, n_components=count + 1, **params))
    except ValueError:  # the ranks or the options allow no further component
        return context
    weights, masks = context.rows.counts, context.get_observed_masks()
    codes = standardize_codes(extended.compute_codes(), weights, masks)
    similarities = compute_similarities(codes, context.compute_codes(), weights, masks)
    return extended if similarities.diagonal().min() > _MIN_NESTED_SIMILARITY else context


def _collect_draws(context: InferenceContext, batches: Iterable[Refits]) -> _Draws:
    """Match each refit's components to the model's, and gather its statistics."""
    reference, masks = context.compute_codes(), context.get_observed_masks()
    pairs, results = list(combinations(range(len(reference)), 2)), []
    selection_counts: dict[str, Any] = dict.fromkeys(get_linear_views(context), 0)
    for refits in batches:
        in_bag_weights = refits.counts * context.rows.counts
        codes = standardize_codes(refits.codes, in_bag_weights, masks)
        similarities = compute_similarities(codes, reference, in_bag_weights, masks)
        order, signs = match_components(similarities)
        in_bag = correlate_codes(codes, in_bag_weights, masks, pairs)
        codes = center_on_units(codes, in_bag_weights, masks, context.units)
        out_of_bag = correlate_codes(
            codes, (refits.counts == 0) * context.rows.counts, masks, pairs
        )
        for view, masks_by_fit in refits.selections.items():
            selected = masks_by_fit.take_along_dim(order[:, None], dim=2)
            selection_counts[view] += selected.sum(0).cpu().numpy()
        matrices = [similarities, *refits.loadings.values(), *refits.weights.values()]
        aligned = [m.take_along_dim(order[:, None], dim=2) * signs[:, None] for m in matrices]
        tensors = (
            in_bag.gather(1, order),
            out_of_bag.gather(1, order),
            *(m.float() for m in aligned),
        )
        results.append([tensor.cpu().numpy() for tensor in tensors])
    in_bags, out_of_bags, all_similarities, *values = map(
        np.concatenate, zip(*results, strict=True)
    )
    coefficients = dict(zip(_get_coefficients(context), values, strict=True))
    return _Draws(
        to_fisher_z(in_bags),
        to_fisher_z(out_of_bags),
        all_similarities,
        coefficients,
        selection_counts,
    )


def _resample_imputations(
    context: InferenceContext, n_resamples: int, rng: np.random.Generator
) -> tuple[_Draws, _Draws]:
    """Return the fits on all rows of each imputation, and those on resamples of them."""
    imputations = list(iter_multiple_imputations(context, _IMPUTATION_COUNT, rng))
    ones, count = torch.ones_like(context.rows.counts)[None], n_resamples // _IMPUTATION_COUNT
    resamples = chain.from_iterable(iter_resampled_refits(each, count, rng) for each in imputations)
    return (
        _collect_draws(context, (refit_on_counts(each, ones) for each in imputations)),
        _collect_draws(context, resamples),
    )


def _find_ties(draws: _Draws, level: float) -> np.ndarray:
    """Find the components that rotate into each other and whose correlations may be equal.

    A sample separates tied components by chance, so resamples of it understate the rotation. That
    difference z, in standard errors, has a Rayleigh distribution. The standard deviation of the
    angle between resamples is 1 / (2·z).

    Returns:
        A symmetric mask of shape (components, components), with a true diagonal.
    """
    max_z_score = sqrt(-2 * log(1 - level))
    angles = draws.similarities.std(0)
    rotates = np.maximum(angles, angles.T) > 1 / (2 * max_z_score)
    differences = draws.out_of_bag[:, :, None] - draws.out_of_bag[:, None, :]
    errors = differences.std(0) / _OUT_OF_BAG_INFLATION
    is_close = np.abs(differences.mean(0)) <= max_z_score * errors
    return np.asarray((rotates & is_close) | np.eye(len(angles), dtype=bool))


def _compute_coefficient_bounds(
    centers: dict[_Key, np.ndarray], draws: _Draws, ties: np.ndarray, tail: float
) -> dict[_Key, tuple[np.ndarray, np.ndarray]]:
    """Compute the bounds of loadings and weights. Tied components get those of any rotation."""
    # The annotations stop mypy from searching NumPy's overloads for minutes.
    is_tied: np.ndarray = ties.sum(0) > 1
    tied_columns: np.ndarray = ties[:, is_tied]
    bounds = {}
    for key, center in centers.items():
        values, is_correlation = draws.coefficients[key], key[0] == "loadings"
        low, high = _compute_percentiles(center, values, tail, is_correlation)
        if is_tied.any():
            squares: list[np.ndarray] = [each**2 @ tied_columns for each in (center, values)]
            norms: list[np.ndarray] = [np.sqrt(each) for each in squares]
            radius = _compute_percentiles(norms[0], norms[1], tail, is_correlation)[1]
            tied_low: np.ndarray = low[:, is_tied]
            tied_high: np.ndarray = high[:, is_tied]
            low[:, is_tied] = np.minimum(tied_low, -radius)
            high[:, is_tied] = np.maximum(tied_high, radius)
        bounds[key] = low, high
    return bounds


def _compute_percentiles(
    center: np.ndarray, values: np.ndarray, tail: float, is_correlation: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Compute percentile intervals, extended to include the bias that the resamples show.

    Noise in the weights shrinks a loading towards 0, and a resample's twice as far.
    """
    quantiles = np.quantile(values, [tail, 0.5, 1 - tail], axis=0).astype(np.float64)
    if is_correlation:
        quantiles, center = to_fisher_z(quantiles), to_fisher_z(center.astype(np.float64))
    low, median, high = quantiles
    shift = 2 * (center - median)
    low, high = low + shift.clip(max=0), high + shift.clip(min=0)
    return (np.tanh(low), np.tanh(high)) if is_correlation else (low, high)
