"""The solver that decomposes the covariance of the features."""

from collections.abc import Mapping
from dataclasses import replace
from math import sqrt

import numpy as np
import torch
from torch import Tensor

from covary.base.capabilities import SupportsComponentScore
from covary.base.loss import Loss
from covary.base.parts import AMPLE_UNITS_PER_FEATURE, MIN_UNITS_PER_FEATURE, Layout
from covary.base.spec import Ridge
from covary.linalg.decompositions import find_degenerate_views, most_components, require_apart
from covary.linalg.moments import Moments
from covary.linalg.whitening import RELATIVE_RIDGE, Eigendecomposition
from covary.network.features import Features
from covary.solvers import selection
from covary.solvers.components import get_component_count
from covary.solvers.records import Evidence, SolverInput, SolverOutput
from covary.solvers.scoring import compute_gain_z_score
from covary.solvers.whitening import CholeskyWhitener, EigenWhitener, Solver

# Relative to a view's strongest component, this variance suggests a direction that it lacks.
_MIN_RELATIVE_VARIANCE = 1e-10
# A loss that is scored on the rows themselves, as tensor losses are, gains nothing from more.
_MAX_SEARCH_ROWS = 20_000
# The grid of a higher-order score has only large ridges, since small ones fit single rows. These
# multiples are also tried where rows suffice, and must win by this many standard errors.
_SMALL_RIDGE_MULTIPLES, _SMALL_RIDGE_Z_SCORE = (0.0, 0.03), 3.0


def solve_directly(solver_input: SolverInput, loss: Loss, solver: Solver) -> SolverOutput:
    """Select the ridges, then solve on all rows."""
    features, layout, requested = solver_input.features, solver_input.layout, solver_input.ridges
    ridges = {view: float(ridge) for view, ridge in requested.items() if ridge != "auto"}
    heldout = None
    needs_score = solver_input.score_only or solver_input.validation_mask is not None
    if len(ridges) < len(requested) or needs_score:
        ridges, heldout = _search_ridges(solver_input, loss, solver)
    if solver_input.score_only:
        return SolverOutput({}, ridges, heldout=heldout)
    standardized_views = _find_standardized_views(solver_input, ridges)
    weights = _solve_moments(features.moments, features, ridges, standardized_views, layout, solver)
    codes = None if layout.is_linear else features.apply_weights(weights)
    return SolverOutput(weights, ridges, features, features.moments, heldout, codes)


def solve_from_moments(
    moments: Moments, layout: Layout, requested: Mapping[str, Ridge], solver: Solver
) -> SolverOutput:
    """Solve without rows. With none to hold out, `"auto"` is 0 or a fixed fraction."""
    ratio = layout.units_per_feature
    is_automatic = "auto" in requested.values()
    units = Eigendecomposition(moments).get_mean_eigenvalues() if is_automatic else {}
    multiple = 1 / ratio if ratio < MIN_UNITS_PER_FEATURE else 0.0
    (ridges,) = selection.make_ridge_candidates(requested, units, [multiple])
    standardized_views = [view for view, ridge in ridges.items() if not ridge]
    weights = _solve_moments(moments, None, ridges, standardized_views, layout, solver)
    return SolverOutput(weights, ridges, None, moments)


def _find_standardized_views(solver_input: SolverInput, ridges: Mapping[str, Ridge]) -> list[str]:
    """Return the views whose solution cannot depend on their columns' units."""
    layout, widths = solver_input.layout, solver_input.features.widths
    return [
        view
        for view, ridge in ridges.items()
        if ridge == 0 and layout.encoders[view].linear and widths[view] == layout.widths[view]
    ]


def _search_ridges(
    solver_input: SolverInput, loss: Loss, solver: Solver
) -> tuple[dict[str, float], Evidence | None]:
    features, layout, requested = solver_input.features, solver_input.layout, solver_input.ridges
    multiples, splits = selection.RIDGE_GRID, []
    if isinstance(loss, SupportsComponentScore) and not layout.trained:
        multiples = tuple(loss.ridge_grid)
        if len(features) > _MAX_SEARCH_ROWS and not solver_input.residualizer:
            sample = features.take(np.sort(features.rows.order[:_MAX_SEARCH_ROWS]))
            solver_input = replace(solver_input, features=sample)
    if not layout.trained or solver_input.validation_mask is not None:
        splits = [
            replace(split, train=replace(split.train, known_moments=split.train.moments))
            for split in selection.make_splits(solver_input, needs_moments=True)
        ]
    if layout.trained or not splits:
        is_eligible = _get_required_gain(layout, loss) is not None
        multiples = (RELATIVE_RIDGE if layout.trained else float(not is_eligible),)
    standardized_views = _find_standardized_views(solver_input, requested)
    decompositions = [Eigendecomposition(s.train.moments, standardized_views) for s in splits]
    reference = decompositions[0] if splits else Eigendecomposition(features.moments)
    units = reference.get_mean_eigenvalues()
    grid = selection.make_ridge_candidates(requested, units, multiples)
    if not splits:
        return grid[0], None

    def evaluate(candidates: list[dict[str, float]]) -> list[Evidence]:
        return selection.score_ridges(
            solver_input, candidates, splits, decompositions, loss, solver, len(grid) > 1
        )

    ridges, heldout = selection.select_ridges(grid, evaluate)
    has_enough_rows = layout.is_linear and layout.units_per_feature >= MIN_UNITS_PER_FEATURE
    if heldout.is_joint and len(grid) > 1 and has_enough_rows:
        small = selection.make_ridge_candidates(requested, units, _SMALL_RIDGE_MULTIPLES)
        best, evidence = selection.select_ridges(small, evaluate)
        if evidence.score - heldout.score > _SMALL_RIDGE_Z_SCORE * _estimate_score_error(evidence):
            return best, replace(evidence, search_size=heldout.search_size)
    required_gain = _get_required_gain(layout, loss) if len(grid) > 1 else None
    if required_gain is not None:
        (unregularized,) = selection.make_ridge_candidates(requested, units, [0.0])
        (baseline,) = evaluate([unregularized])
        if compute_gain_z_score(heldout, baseline) < required_gain:
            return unregularized, replace(baseline, search_size=heldout.search_size)
    return ridges, heldout


def _estimate_score_error(evidence: Evidence) -> float:
    """Estimate the standard error of a sum of component scores, as for equal correlations."""
    component_count = len(evidence.correlations)
    unexplained = max(1 - (evidence.score / component_count) ** 2, 0.01)
    return unexplained * sqrt(component_count / evidence.units.count)


def _get_required_gain(layout: Layout, loss: Loss) -> float | None:
    """Return the standard errors by which a ridge must beat none; `None` if none is no option.

    It rises with the sampling units per feature, so the ridge fades out with no abrupt change.
    """
    ratio, feature_count = layout.units_per_feature, sum(layout.widths.values())
    is_eligible = layout.is_linear and not isinstance(loss, SupportsComponentScore)
    if not is_eligible or layout.trained or ratio < MIN_UNITS_PER_FEATURE:
        return None
    progress = (ratio - MIN_UNITS_PER_FEATURE) / (AMPLE_UNITS_PER_FEATURE - MIN_UNITS_PER_FEATURE)
    return 1 + 2 * progress + 20 / (ratio * feature_count)  # few rows give an unreliable error


def _solve_moments(
    moments: Moments,
    features: Features | None,
    ridges: dict[str, float],
    standardized_views: list[str],
    layout: Layout,
    solver: Solver,
) -> dict[str, Tensor]:
    """Whiten by Cholesky factors, or by principal axes if the ranks are uncertain."""
    unregularized = [view for view, ridge in ridges.items() if not ridge and not layout.trained]
    widths, component_count = moments.widths, layout.n_components
    is_degenerate = find_degenerate_views({v: widths[v] for v in unregularized}, layout.n_rows)
    if most_components(widths.values()) >= component_count and not is_degenerate:
        cholesky = CholeskyWhitener(moments, features, ridges, standardized_views)
        if cholesky.is_well_conditioned:
            weights = cholesky.weights(solver(cholesky, component_count))
            if _is_every_component_shared(moments, weights):
                return weights
    decomposition = Eigendecomposition(moments, standardized_views)
    component_count = get_component_count(decomposition.ranks, layout)
    require_apart({view: decomposition.ranks[view] for view in unregularized}, layout.n_rows)
    whitened = EigenWhitener(decomposition, features, ridges)
    return whitened.weights(solver(whitened, component_count))


def _is_every_component_shared(moments: Moments, weights: dict[str, Tensor]) -> bool:
    """Tell whether every component has variance in at least two views."""
    variances = torch.stack([(moments.covariance(v) @ w * w).sum(0) for v, w in weights.items()])
    has_variance = variances > _MIN_RELATIVE_VARIANCE * variances.amax(1, keepdim=True)
    return int(has_variance.sum(0).min()) > 1
