"""One fit, from checked views to a fitted state."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations
from math import sqrt
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from covary.base.capabilities import KernelFeatureMap, SupportsComponentScore
from covary.base.loss import Loss
from covary.base.parts import AMPLE_UNITS_PER_FEATURE, MIN_UNITS_PER_FEATURE, Result, StopReason
from covary.data.confound_imputation import impute_new_classes
from covary.data.confounds import CONFOUNDS
from covary.data.items import derive_seed
from covary.data.overlap import TrainingFingerprint, exclude_training_rows
from covary.data.redraw import reseed_views
from covary.data.rows import Rows, check_row_count
from covary.data.sampling_units import find_duplicates
from covary.data.scaling import Scaler, fit_scalers_to_moments
from covary.data.views import Schema, Views
from covary.distributed import collectives
from covary.estimator.assessment import (
    MAX_COPIED_ENTRIES,
    assess_on_rows,
    assess_on_training_rows,
    defer_assessment,
)
from covary.estimator.config import Recipe, ResolvedConfig, Scale, join_processes
from covary.estimator.fitted_state import FittedState, SufficientStatistics
from covary.estimator.heads import fit_head, select_head_loss, set_fallback_head
from covary.estimator.verdict import compute_verdict
from covary.estimator.view_scaling import fit_view_scalers, set_count_row_norms
from covary.linalg.moments import Moments
from covary.linalg.whitening import remove_rounding_directions
from covary.network.network import Network
from covary.solvers.components import Components, check_component_count, finalize_components
from covary.solvers.dispatch import check_head_memory, needs_moments
from covary.solvers.records import Evidence
from covary.solvers.scoring import estimate_selection_bias
from covary.solvers.selection import SEARCH_SIZE, has_given_folds, make_fold_masks
from covary.training.callbacks import check_callbacks
from covary.training.checkpoint import Checkpoint
from covary.training.problem import Problem
from covary.training.progress import Progress
from covary.utils.device import disable_tf32, fork_seeded_rng, select_device

# Enough rows to distinguish encoders, and few enough that trying several costs little.
_ENCODER_SEARCH_ROWS = 500

_MAX_UNCHECKED_ENTRIES = 2**22  # reading fewer entries takes milliseconds


def fit_model(
    recipe: Recipe,
    views: Views,
    validation: Views | None,
    sample_weight: Any,
    callbacks: Sequence[object],
    to_estimator: Callable[[FittedState], Any],
) -> FittedState:
    """Select the rows, scale them, run the optimizer and finalize the head.

    `to_estimator` wraps the state of an unfinished run, for `callbacks` and a `monitor`.
    """
    views = _fix_augmentation(recipe, views, "training")
    schema, shard = Schema.from_views(views), None
    if recipe.distributed:
        views, schema, shard = join_processes(recipe, views, schema)
    config = ResolvedConfig.from_recipe(recipe, schema, views, shard)
    if callbacks:
        check_callbacks(callbacks, config.optimizer)
    scalers = {name: Scaler(shape) for name, shape in schema.shapes.items()}
    rows = config.select_rows(views, shard, scalers, sample_weight)
    check_row_count(rows, "Fitting")
    if len(rows) * rows.n_columns > _MAX_UNCHECKED_ENTRIES and config.is_linear_closed_form:
        _check_memory(config, rows)
    # A large linear fit reads its rows once, so only a sample is screened for dependence.
    is_tall = len(rows) >= AMPLE_UNITS_PER_FEATURE * rows.n_columns
    is_screened = is_tall and config.is_linear_closed_form and validation is None
    units, hashes = rows.find_units(exact=not is_screened)
    rows = replace(rows, known_units=units)
    groups = pd.unique(rows.get_side_values("group")) if "group" in rows.side else None
    fingerprint, validation_rows = TrainingFingerprint(hashes, groups), None
    if validation is not None:
        validation_rows = _select_validation(config, validation, rows, fingerprint)
    checkpoint = Checkpoint(Path(recipe.checkpoint), bool(shard)) if recipe.checkpoint else None
    seed = recipe.seed(config.optimizer.trains)
    if checkpoint and recipe.random_state is None:
        seed = checkpoint.get_saved_seed(default=seed)
    seed = collectives.broadcast_object(seed) if shard else seed

    # A linear closed form is in float64, but for large float32 moments, which guard themselves.
    precision = nullcontext() if config.is_linear_closed_form else disable_tf32()
    with fork_seeded_rng(seed, config.device), precision, torch.enable_grad():
        problem = _build_problem(config, rows, validation_rows, seed)
        head_loss = _select_head_loss(config, problem)
        (statistics, unobserved_columns), outliers = _fit_scalers(problem, config.scales), None
        if validation_rows is not None and rows.impute:
            filled = impute_new_classes(validation_rows.views, config.schema.confounds, scalers)
            problem.validation = validation_rows = replace(validation_rows, views=filled)
        if problem.network.get_preprocessors("select_rows"):
            problem, outliers = _remove_outliers(config, problem)
            head_loss = _select_head_loss(config, problem)
            statistics = None  # later rows could not be filtered in the same way
        search_size = SEARCH_SIZE if config.optimizer.trains else 1  # early stopping selects
        selection_bias: Tensor | float = 0.0
        if not config.optimizer.trains and (best := _select_encoders(config, problem)):
            (config, selection_bias), search_size = best, SEARCH_SIZE
            problem = _build_problem(config, problem.rows, problem.validation, seed)
        if config.optimizer.trains:
            problem.observers += reversed(callbacks or ())  # the last observer is called first
            problem.model_factory = lambda result: to_estimator(
                _finalize_training(config, copy(problem), head_loss, result)[0]
            )
        if config.optimizer.trains and (not shard or collectives.get_rank() == 0):
            problem.observers.append(Progress(recipe.verbose))
        if checkpoint:
            checkpoint.attach(problem, config.optimizer)
        _initialize_encoders(problem)
        if not problem.network.is_identity:
            problem.cache_frozen_features()
        result = config.optimizer.run(problem)
        problem.model_factory = None  # a reference cycle would keep the cached rows in memory
        finalize = _finalize_training if config.optimizer.trains else _finalize_fit
        fitted, order = finalize(config, problem, head_loss, result)
        fitted.statistics, fitted.outliers, fitted.fingerprint = statistics, outliers, fingerprint
        fitted.unobserved_columns, fitted.is_weighted = unobserved_columns, rows.is_weighted
        problem.validation = validation_rows  # the reported figure includes any outliers
        is_judged = len(problem.layout.widths) > 1 or (problem.head and problem.head.heldout)
        if is_judged and order is not None:
            _attach_assessment(
                fitted, config, problem, head_loss, order, search_size, selection_bias
            )
    return fitted


def compute_sufficient_statistics(
    rows: Rows, parts: Sequence[Moments] = ()
) -> SufficientStatistics:
    """Compute all that a linear closed form needs. `parts` are the moments of all folds."""
    moments = reduce(Moments.__add__, parts) if parts else rows.compute_moments()
    rounding_variances = rows.estimate_rounding_variances()
    unit_count = rows.compute_effective_count()
    return SufficientStatistics(
        len(rows), moments, unit_count, rounding_variances, rows.is_weighted
    )


def scale_statistics(
    statistics: SufficientStatistics, scalers: Mapping[str, Scaler], scales: Mapping[str, Scale]
) -> Moments:
    """Fit the scalers, and return the scaled columns' moments without any rounding directions."""
    # A linear head centers its input, so it gives the same codes for "none" as for False.
    centered_views = [view for view, scale in scales.items() if scale in (False, "none")]
    moments = fit_scalers_to_moments(scalers, statistics.moments, centered_views)
    if statistics.rounding_variances is None:
        return moments
    factors = torch.cat([scaler.factor.flatten() for scaler in scalers.values()])
    return remove_rounding_directions(moments, statistics.rounding_variances * factors.square())


def warn_if_not_converged(result: Result) -> None:
    """Emit `ConvergenceWarning` if the optimizer stopped without meeting its convergence test."""
    if result.reason is StopReason.NOT_CONVERGED:
        message = f"The fit has {result.message}. Allow more epochs or sweeps, or use a ridge."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _fix_augmentation(recipe: Recipe, views: Views, purpose: str) -> Views:
    """Fix the draw of any random augmentation for all reading outside the training steps."""
    if not views.has_items:
        return views
    if recipe.distributed:
        collectives.init_process_group(select_device(recipe.device))
    rank = collectives.get_rank() if recipe.distributed else 0
    return reseed_views(views, derive_seed(purpose, rank))


def _select_validation(
    config: ResolvedConfig, validation: Views, rows: Rows, fingerprint: TrainingFingerprint
) -> Rows:
    validation = _fix_augmentation(config.recipe, validation, "validation")
    validation, shard = config.schema.align_to_schema(validation, "the model"), None
    required = [*config.schema.shapes, *(name for name in config.side if name != "group")]
    if missing_names := [n for n in required if n not in validation and n not in validation.side]:
        raise ValueError(
            f"validation lacks {missing_names[0]!r}. Give it all that the training rows have."
        )
    if rows.shard:
        validation, _, shard = join_processes(config.recipe, validation, config.schema)
    validation_rows = config.select_rows(validation, shard, rows.scalers)
    validation_rows = exclude_training_rows(validation_rows, fingerprint, "validation")
    check_row_count(validation_rows, "Validation")
    return replace(validation_rows, known_units=validation_rows.units)


def _check_memory(config: ResolvedConfig, rows: Rows) -> None:
    """Reject a fit that exceeds the memory before `find_units` reads any row."""
    with fork_seeded_rng(0, config.device):
        network = config.build_network(len(rows), rows.scalers, False, len(rows))
    check_head_memory(network.layout, network.terms[0].loss, rows.device)


def _build_problem(
    config: ResolvedConfig, rows: Rows, validation: Rows | None, seed: int, flexible: bool = False
) -> Problem:
    """Build the modules, and let every part reject the problem before any work."""
    unit_count = rows.compute_effective_count()
    network = config.build_network(len(rows), rows.scalers, flexible, unit_count).eval()
    if rows.device.type != "cpu":
        network.to(rows.device)
    problem = Problem(network, rows, validation, seed)
    problem.check_requirements(config.optimizer)
    if rows.impute and CONFOUNDS in config.side and network.get_preprocessors("impute"):
        raise ValueError(
            "This model's imputation cannot account for the side column 'confounds'. Use "
            "missing='drop', or leave the column out."
        )
    check_component_count(network.layout, network.terms[0].loss)
    check_head_memory(network.layout, network.terms[0].loss, rows.device)
    return problem


def _select_head_loss(config: ResolvedConfig, problem: Problem) -> Loss | None:
    if config.optimizer.requires and not config.optimizer.trains and config.recipe.head == "auto":
        return problem.terms[0].loss  # the optimizer solves for this loss's own head
    return select_head_loss(config.recipe.head, problem)


def _fit_scalers(
    problem: Problem, scales: Mapping[str, Scale]
) -> tuple[SufficientStatistics | None, dict[str, list[int]]]:
    """Fit the scalers, in the pass that computes the moments if the head needs only those.

    Returns:
        Any such moments, and by view any columns that are NaN in every row.
    """
    rows, layout = problem.rows, problem.layout
    is_plain = problem.network.is_identity and not rows.impute
    # With more rows a linear fit may need no ridge, and must then be the textbook one.
    if len(rows) < MIN_UNITS_PER_FEATURE * rows.n_columns:
        set_count_row_norms(problem.network, rows, scales)
        is_plain &= all(scaler.is_affine for scaler in rows.scalers.values())
    if is_plain and needs_moments(layout, problem.terms[0].loss):
        parts = _compute_fold_moments(problem)
        statistics = compute_sufficient_statistics(rows, parts)
        problem.moments = scale_statistics(statistics, rows.scalers, scales)
        if parts:
            factors = torch.cat([scaler.factor.flatten() for scaler in rows.scalers.values()])
            mean = statistics.moments.joint_mean
            problem.fold_moments = [
                replace(part.scaled(factors), joint_mean=(part.joint_mean - mean) * factors)
                for part in parts
            ]
        return statistics, {}
    return None, fit_view_scalers(problem.network, rows, scales)


def _compute_fold_moments(problem: Problem) -> list[Moments]:
    """Compute each fold's moments if the loss uses them all. They add up to those of all rows."""
    rows, fold_count = problem.rows, problem.terms[0].loss.fold_count
    is_plain = not (problem.validation or rows.shard or CONFOUNDS in problem.layout.side)
    if not (is_plain and isinstance(fold_count, int)):
        return []
    if not has_given_folds(rows, fold_count):  # folds are drawn from the standardized rows
        for name, scaler in rows.scalers.items():
            scaler.fit(name, rows.compute_column_statistics(name), "standard", True)
    masks = make_fold_masks(rows, fold_count)
    return [rows.take(np.flatnonzero(mask)).compute_moments(fold_count) for mask in masks]


@torch.no_grad()
def _remove_outliers(config: ResolvedConfig, problem: Problem) -> tuple[Problem, torch.Tensor]:
    """Return a new problem on the rows that the losses keep, and a mask of the others."""

    def select_inliers(rows: Rows) -> Rows:
        # Copies of a row merge into one weighted row: each would otherwise make the others inliers.
        copies = find_duplicates(rows.compute_hashes())
        copies = np.arange(len(rows)) if copies is None else copies
        totals = torch.from_numpy(np.bincount(copies, rows.counts.cpu().numpy())).to(rows.device)
        distinct_rows = replace(rows.take(np.unique(copies, return_index=True)[1]), weights=totals)
        features = problem.network.encode_rows(distinct_rows, is_fitted=False)
        masks = [p.select_rows(features) for p in problem.network.get_preprocessors("select_rows")]
        rows = rows.take(np.flatnonzero(torch.stack(masks).all(0).cpu().numpy()[copies]))
        check_row_count(rows, "Without its outliers, a fit")
        return rows

    _initialize_encoders(problem)
    rows = select_inliers(problem.rows)
    validation = problem.validation and select_inliers(problem.validation)
    outliers = torch.zeros(len(rows.views), dtype=torch.bool)
    outliers[slice(None) if problem.rows.indices is None else problem.rows.indices] = True
    outliers[rows.indices] = False
    inlier_problem = _build_problem(config, rows, validation, problem.seed)
    _fit_scalers(inlier_problem, config.scales)
    return inlier_problem, outliers


@torch.no_grad()
def _initialize_encoders(problem: Problem) -> None:
    layout = problem.layout
    for term in problem.terms if layout.trained else ():
        term.loss.initialize(problem.rows)
    for name, encoder in layout.encoders.items():
        if name not in problem.network.shared:
            encoder.initialize(layout.modules[name], layout.views[name], problem.rows)
    if problem.rows.shard:  # a user's module starts from each process's own random numbers
        collectives.broadcast_state(problem.network)


def _select_encoders(
    config: ResolvedConfig, problem: Problem
) -> tuple[ResolvedConfig, Tensor | float] | None:
    """Select the encoders that score best on held-out rows, if they offer candidates.

    Returns:
        Their config, and the bias that selecting it adds to a held-out correlation.
    """
    candidates = {name: encoder.candidates() for name, encoder in config.encoders.items()}
    candidate_count = max(map(len, candidates.values()))
    if candidate_count == 1:
        return None
    rows, validation = problem.rows, problem.validation
    rows = rows.take(rows.order[:_ENCODER_SEARCH_ROWS])
    validation = validation and validation.take(validation.order[:_ENCODER_SEARCH_ROWS])
    variants, results = [], []
    for index in range(candidate_count):
        encoders = {name: each[min(index, len(each) - 1)] for name, each in candidates.items()}
        variants.append(replace(config, encoders=encoders))
        if (evidence := _score_heldout(variants[-1], rows, validation, problem.seed)) is None:
            return variants[0], 0.0  # the rows are too few to split
        results.append(evidence)
    best = max(range(candidate_count), key=lambda index: results[index].score)
    bias = torch.as_tensor(estimate_selection_bias(results)).mean()
    return variants[best], bias * len(rows) / len(problem.rows)


def _score_heldout(
    config: ResolvedConfig, rows: Rows, validation: Rows | None, seed: int
) -> Evidence | None:
    """Score a new closed-form model on `validation`, or else on folds of `rows`."""
    with fork_seeded_rng(seed, rows.device), disable_tf32():
        trial = _build_problem(config, rows, validation, seed, flexible=True)
        trial.score_only = True
        _initialize_encoders(trial)
        config.optimizer.run(trial)
    assert trial.head is not None
    return trial.head.heldout


def _finalize_training(
    config: ResolvedConfig, problem: Problem, head_loss: Loss | None, result: Result
) -> tuple[FittedState, Tensor | None]:
    """Call `_finalize_fit`. If the head fails, keep the encoders without it, and give no order."""
    try:
        return _finalize_fit(config, problem, head_loss, result)
    except Exception as error:  # a plugin's solver may raise anything
        set_fallback_head(problem)
        result = replace(result, message=f"{result.message}, and the head failed")
        fitted, _ = _finalize_fit(config, problem, None, result, whiten=False)
        variances = fitted.components.covariance.diagonal().view(len(problem.layout.widths), -1)
        if not (variances.amax(1) > 0).all():  # an encoder has learned nothing to keep
            raise
        warnings.warn(
            f"The head failed ({type(error).__name__}: {error}), so the codes are the trained "
            "encoders' leading outputs, not aligned across views. encode(views, head=False) "
            "returns all the outputs, to which another method can be fitted.",
            stacklevel=4,
        )
        return fitted, None


def _finalize_fit(
    config: ResolvedConfig,
    problem: Problem,
    head_loss: Loss | None,
    result: Result,
    whiten: bool = True,
) -> tuple[FittedState, Tensor]:
    network = problem.network
    if problem.head is None:
        whiten = fit_head(problem, head_loss)
    head, layout = problem.head, network.layout
    assert head is not None
    scorer = head_loss if isinstance(head_loss, SupportsComponentScore) else None
    whiten = whiten and (head_loss is None or head_loss.unit_variance)
    components, order = finalize_components(head, network, scorer, whiten)
    if not layout.trained and not network.is_identity:
        _merge_kernel_factors(network, components)
    fitted = FittedState(
        config.schema, network, components, head.ridges, config.recipe.missing, result
    )
    if problem.rows.observed or not layout.is_textbook:
        fitted.covariance_error = 1 / sqrt(layout.unit_count or layout.n_rows)
    return fitted, order


def _attach_assessment(
    fitted: FittedState,
    config: ResolvedConfig,
    problem: Problem,
    head_loss: Loss | None,
    order: Tensor,
    search_size: int,
    selection_bias: Tensor | float,
) -> None:
    """Gather the evidence for the verdict, from the cheapest source that is valid."""
    assert problem.head is not None
    rows, layout, pairs = problem.rows, problem.layout, problem.get_judged_pairs()
    heldout, mask, validation = problem.head.heldout, problem.validation_mask, problem.validation
    is_joint = len(layout.widths) > 2 and isinstance(head_loss, SupportsComponentScore)
    is_pairwise = not is_joint and pairs == list(combinations(layout.widths, 2))
    if validation is None and heldout is None and mask is not None:
        rows, validation = rows.take(np.flatnonzero(~mask)), rows.take(np.flatnonzero(mask))
    if validation is not None:
        evidence = assess_on_rows(fitted, validation, rows, pairs, head_loss)
    elif heldout is not None:
        evidence = heldout.select_components(order).add_selection_bias(selection_bias)
    else:
        is_small = len(rows.views) * rows.n_columns <= MAX_COPIED_ENTRIES and rows.shard is None
        rows = rows.copy_source() if is_small else rows
        if layout.is_textbook and is_pairwise:
            assess = partial(assess_on_training_rows, fitted, rows, pairs)
            fitted.assessment = assess if is_small else assess()
        elif not layout.trained:
            score_folds = partial(_score_heldout, config, rows, None, problem.seed)
            fitted.assessment = defer_assessment(
                score_folds, rows, fitted, order, search_size, selection_bias
            )
        return
    search_size *= heldout.search_size if heldout else 1
    fitted.assessment = partial(compute_verdict, replace(evidence, search_size=search_size))


def _merge_kernel_factors(network: Network, components: Components) -> None:
    """Move each kernel's factor into the head, which makes the model small and `transform` fast."""
    for name, module in network.encoders.items():
        if isinstance(module, KernelFeatureMap) and not module.exposed:
            factor, weights = module.kernel_factor().double(), components.weights[name]
            merged = torch.linalg.solve_triangular(factor, weights, upper=True)
            components.weights[name] = merged.contiguous()
            module.expose()
