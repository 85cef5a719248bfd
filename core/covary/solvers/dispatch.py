"""Selecting a solver from the shapes, and the steps that the solvers share."""

from dataclasses import replace
from typing import Any

import torch

from covary.base.capabilities import SupportsComponentScore
from covary.base.loss import Loss
from covary.base.parts import Layout
from covary.base.spec import Ridge
from covary.linalg.moments import Moments
from covary.solvers import costs, iterative
from covary.solvers.custom_solver import project_moments, solve_by_projection
from covary.solvers.direct import solve_directly, solve_from_moments
from covary.solvers.protocols import SupportsIterativeSolve, SupportsProjection
from covary.solvers.records import SolverInput, SolverOutput
from covary.solvers.row_space import RowSpace
from covary.solvers.whitening import Solver
from covary.utils.memory import NEGLIGIBLE_BYTES, require_memory

# With fewer rows or features, a decomposition takes less time than the iteration's fixed costs.
_MIN_ITERATIVE_SIZE = 300
# Iteration holds out one fold, which is too little of few sampling units. Up to this many rows,
# those are decomposed and scored on all folds.
_MAX_FEW_UNIT_ROWS = 1500
# A decomposition that needs more memory is avoided even if it is faster.
_MAX_DIRECT_BYTES = 2**32
# Above this many rows per feature, the covariance is far smaller than the stored features.
_ROWS_A_FEATURE = 20
# The covariance, a scaled copy, the axes and LAPACK's workspace, in float64.
BYTES_PER_COVARIANCE_ENTRY = 8 * 5


def solve_head(solver_input: SolverInput, loss: Loss, solver: Solver | None) -> SolverOutput:
    """Fit the linear head. Without a `solver`, the loss's own `project` or `solve` is used."""
    solver = solver or _get_own_solver(loss)
    layout, features = solver_input.layout, solver_input.features
    if solver and should_use_iterative_solver(layout, loss):
        solver_input = replace(solver_input, ridges=get_requested_ridges(layout, loss))
        return iterative.solve_iteratively(solver_input, loss)

    validation, row_space, regression = solver_input.validation, None, None
    if _should_use_row_space(layout, loss, projects=solver is None):
        row_space = RowSpace(features)
        features, validation = row_space.features, validation and row_space.rotate(validation)
    elif not layout.is_linear or (solver is None and features.known_moments is None):
        features = features.cache_if_small()
    if residualizer := solver_input.residualizer:
        solver_input = replace(solver_input, unadjusted=features)
        regression, features = residualizer.residualize(features)
        validation = validation and regression.compute_residuals(validation)
        _check_residual_variance(features.moments)
        n_rows = layout.n_rows - regression.rank  # each confound uses one degree of freedom
        views = {name: replace(view, n_rows=n_rows) for name, view in layout.views.items()}
        unit_count = (layout.unit_count or layout.n_rows) * n_rows / layout.n_rows
        layout = replace(layout, views=views, unit_count=unit_count)
    ridges = get_requested_ridges(layout, loss)
    solver_input = replace(
        solver_input, features=features, validation=validation, layout=layout, ridges=ridges
    )

    if solver is None:
        output = solve_by_projection(solver_input, loss)
    else:
        output = solve_directly(solver_input, loss, solver)
    if solver_input.score_only:
        return output
    if regression is not None:
        output = replace(output, confound_regression=regression.apply_weights(output.weights))
    return output if row_space is None else row_space.unrotate(output)


def solve_head_from_moments(
    moments: Moments, layout: Layout, loss: Loss, solver: Solver | None
) -> SolverOutput:
    """Fit the linear head from the moments alone, as `partial_fit` does."""
    solver = solver or _get_own_solver(loss)
    if solver is None:
        return project_moments(moments, layout, loss)
    return solve_from_moments(moments, layout, get_requested_ridges(layout, loss), solver)


def get_requested_ridges(layout: Layout, loss: Loss) -> dict[str, Ridge]:
    """Return each view's ridge, with `"auto"` as 0 where the rows suffice without one."""
    ridges = {view: loss.ridges.get(view, "auto") for view in layout.widths}
    if not layout.is_textbook or isinstance(loss, SupportsComponentScore):
        return ridges
    return {view: 0.0 if ridge == "auto" else ridge for view, ridge in ridges.items()}


def should_use_iterative_solver(layout: Layout, loss: Loss) -> bool:
    """Tell whether iteration is possible, and faster than a decomposition."""
    n_rows, max_width = layout.n_rows, max(layout.widths.values())
    is_large = min(n_rows, max_width) >= _MIN_ITERATIVE_SIZE
    if not is_large or layout.trained or n_rows > _ROWS_A_FEATURE * max_width:
        return False
    if (layout.unit_count or n_rows) < _MIN_ITERATIVE_SIZE and n_rows <= _MAX_FEW_UNIT_ROWS:
        return False
    if layout.side.keys() - {"group"}:  # it neither removes confounds nor scores labels
        return False
    ridges = get_requested_ridges(layout, loss).values()
    is_possible = 0 not in ridges and isinstance(loss, SupportsIterativeSolve)
    return is_possible and is_iteration_faster(layout, "auto" in ridges)


def is_iteration_faster(layout: Layout, searches_ridge: bool) -> bool:
    """Compare the solvers' estimated costs."""
    if _estimate_direct_bytes(layout) > _MAX_DIRECT_BYTES:
        return True
    direct_cost = costs.estimate_direct_cost(layout, searches_ridge)
    return costs.estimate_iterative_cost(layout, searches_ridge) < direct_cost


def needs_moments(layout: Layout, loss: Loss) -> bool:
    """Tell whether the solver uses the covariance of the unrotated features."""
    if isinstance(loss, SupportsProjection):
        return loss.needs_moments and not _should_use_row_space(layout, loss, projects=True)
    is_tall = max(layout.widths.values()) <= layout.n_rows
    return is_tall and not should_use_iterative_solver(layout, loss)


def check_head_memory(layout: Layout, loss: Loss, device: torch.device) -> None:
    """Raise `ValueError` if the solver would need more memory than `device` has."""
    widths = layout.widths.values()
    if BYTES_PER_COVARIANCE_ENTRY * sum(widths) ** 2 <= NEGLIGIBLE_BYTES:
        return
    if isinstance(loss, SupportsProjection) and not _should_use_row_space(layout, loss, True):
        byte_count = BYTES_PER_COVARIANCE_ENTRY * sum(widths) ** 2 * loss.needs_moments
    elif should_use_iterative_solver(layout, loss):
        byte_count = sum(iterative.estimate_bytes(view, layout) for view in layout.widths)
    else:
        byte_count = _estimate_direct_bytes(layout)
    require_memory(
        byte_count,
        f"A closed-form fit of {layout.n_rows:,} rows with {layout.widths} features",
        "Use fewer features (NKCCA, FKCCA or KTCCA with a smaller rank), or "
        "DCCA(encoders='linear'), which forms no covariance of the columns.",
        device,
    )


def _estimate_direct_bytes(layout: Layout) -> int:
    ranks = (min(width, layout.n_rows) for width in layout.widths.values())
    return BYTES_PER_COVARIANCE_ENTRY * sum(ranks) ** 2


def _get_own_solver(loss: Any) -> Solver | None:
    return None if isinstance(loss, SupportsProjection) else loss.solve


def _should_use_row_space(layout: Layout, loss: Loss, projects: bool) -> bool:
    is_wide = max(layout.widths.values()) > layout.n_rows
    return is_wide and (loss.rotation_invariant or not projects)


def _check_residual_variance(moments: Moments) -> None:
    for view in moments.views:
        if not moments.covariance(view).diagonal().any():
            raise ValueError(
                f"Nothing is left of the view {view!r} once the confounds are taken out. Use "
                "fewer confounds."
            )
