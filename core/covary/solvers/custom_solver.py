"""The solver for a loss that computes its own weights."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import sqrt
from typing import Any, NoReturn, cast

import torch

from covary.base.parts import Layout
from covary.data.rows import Rows
from covary.linalg.decompositions import unitless_axes
from covary.linalg.moments import Moments
from covary.network.features import Features
from covary.solvers import selection
from covary.solvers.components import get_component_count
from covary.solvers.protocols import Projection
from covary.solvers.records import Evidence, SolverInput, SolverOutput

_OVERSAMPLING = 4  # extra random directions, which keep a sketch well conditioned
_MAX_SEARCH_SIZE = 6  # candidates resemble each other, so many act like a few independent ones


def solve_by_projection(solver_input: SolverInput, loss: Any) -> SolverOutput:
    """Let a `SupportsProjection` loss select among its candidates, then project all rows."""
    features, layout = solver_input.features, solver_input.layout
    component_count = _count_components(features, layout, loss)
    has_candidates = loss.n_candidates > 1
    results = []
    if loss.fold_count is not None:
        results = _cross_validate(solver_input, loss, component_count)
    elif has_candidates or solver_input.score_only:
        results = _score_projections(solver_input, loss, component_count)
    if has_candidates:
        scores = [result.score for result in results] or [0.0] * loss.n_candidates
        errors = [_compute_standard_error(result) for result in results] or scores
        index = loss.choose(*(torch.tensor(x, dtype=torch.float64) for x in (scores, errors)))
        search_size = min(loss.n_candidates, _MAX_SEARCH_SIZE)
        results = [replace(result, search_size=search_size) for result in results[index:]]
    heldout = results[0] if results else None
    if solver_input.score_only:
        return SolverOutput({}, {}, heldout=heldout)
    projection = loss.project(features, component_count)
    return _to_solver_output(projection, features, features.known_moments, heldout)


def project_moments(moments: Moments, layout: Layout, loss: Any) -> SolverOutput:
    """Project under `partial_fit`, where the loss can read only the moments."""
    rows = cast(Rows, _UnavailableRows(moments.joint.device))
    features = Features(rows, layout.widths, None, {}, moments)
    projection = loss.project(features, _count_components(features, layout, loss))
    return _to_solver_output(projection, None, moments, None)


@dataclass
class _UnavailableRows:
    device: torch.device

    def __getattr__(self, name: str) -> NoReturn:
        raise ValueError("This objective needs the rows, which partial_fit does not keep.")


def _to_solver_output(
    projection: Projection,
    features: Features | None,
    moments: Moments | None,
    heldout: Evidence | None,
) -> SolverOutput:
    weights, ridges = projection.weights, dict(projection.ridges)
    return SolverOutput(
        weights,
        ridges,
        features,
        moments,
        heldout,
        result=projection.result,
        is_ordered=projection.is_ordered,
    )


def _count_components(features: Features, layout: Layout, loss: Any) -> int:
    ranks = _estimate_ranks(features, layout.n_components + _OVERSAMPLING)
    if loss.get_max_components(ranks) < layout.n_components:  # the error reports the full ranks
        ranks = _estimate_ranks(features, layout.n_rows)
    return get_component_count(ranks, layout, loss.get_max_components(ranks))


def _estimate_ranks(features: Features, max_rank: int) -> dict[str, int]:
    """Count each view's rank up to `max_rank`, on that many random combinations of its columns."""
    generator, sketches = torch.Generator().manual_seed(0), {}
    for view, width in features.widths.items():
        is_narrow = width <= max_rank
        sketch = (
            torch.eye(width) if is_narrow else torch.randn(width, max_rank, generator=generator)
        )
        sketches[view] = sketch.to(features.rows.device, torch.float64)
    known = features.known_moments
    moments = known.projected(sketches) if known else features.apply_weights(sketches).moments
    return {view: len(unitless_axes(moments.covariance(view))[0]) for view in sketches}


def _cross_validate(solver_input: SolverInput, loss: Any, n_components: int) -> list[Evidence]:
    fold_count = None if loss.fold_count == "auto" else loss.fold_count
    if fold_count and solver_input.validation:
        raise ValueError(f"Both validation and {fold_count} folds are requested. Give only one.")
    splits = selection.make_splits(solver_input, loss.needs_moments, fold_count)
    projections = loss.cross_validate(solver_input.features, splits, n_components)
    weights = [[projection.weights] for projection in projections]
    if not splits:
        return []
    return selection.score_candidates(solver_input, splits, weights, loss, n_components)


def _score_projections(solver_input: SolverInput, loss: Any, n_components: int) -> list[Evidence]:
    splits, weights = selection.make_splits(solver_input, loss.needs_moments), []
    for split in splits:
        train = split.train
        ranks = _estimate_ranks(train, n_components + _OVERSAMPLING)
        projections: Iterable[Projection]
        if not (count := min(n_components, loss.get_max_components(ranks))):
            zeros = train.normalized_weights.new_zeros
            empty = Projection({view: zeros(width, 0) for view, width in train.widths.items()})
            projections = [empty] * loss.n_candidates
        elif loss.n_candidates > 1:
            projections = loss.candidates(train, count)
        else:
            projections = [loss.project(train, count)]
        weights.append([projection.weights for projection in projections])
    if not splits:
        return []
    return selection.score_candidates(solver_input, splits, weights, loss, n_components)


def _compute_standard_error(result: Evidence) -> float:
    """Compute the standard error of a sum of independent correlations."""
    return float((1 - result.correlations.square()).norm()) / sqrt(max(result.units.count - 1, 1))
