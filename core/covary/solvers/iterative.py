"""The solver for views too large to decompose, of which only a few directions are needed."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from covary.base.capabilities import KernelFeatureMap
from covary.base.parts import Layout, Result
from covary.linalg.packed_triangular import PackedTriangular
from covary.linalg.whitening import Eigendecomposition
from covary.network.features import Features
from covary.solvers import selection
from covary.solvers.components import get_component_count
from covary.solvers.davidson import DavidsonSubspace
from covary.solvers.records import Evidence, SolverInput, SolverOutput
from covary.solvers.regressions import SKETCH_ROWS, DualRegression, Regression, SketchedRegression
from covary.solvers.row_space import combine_rows, compute_row_products

# Relative errors of the codes. A correlation's error is about their square.
_TOLERANCE, _FLOAT32_TOLERANCE, _SEARCH_TOLERANCE = 1e-7, 1e-3, 3e-2
_MAX_VALIDATION_ROWS = 2000
# Features of up to this many entries (1 GB) are stored in float64, and larger ones in float32.
# A kernel's approximation error exceeds float32's, so its limit is 16 times lower, unless its
# Cholesky factor would amplify the rounding errors.
DOUBLE_ENTRIES, _MIN_FLOAT32_PIVOT = 2**27, 1e-2


def solve_iteratively(solver_input: SolverInput, loss: Any) -> SolverOutput:
    """Select the ridges and solve a `SupportsIterativeSolve` loss by block Davidson iteration."""
    features, layout, requested = solver_input.features, solver_input.layout, solver_input.ridges
    rows, n_rows, validation = features.rows, len(features), solver_input.validation
    # The subspace has the training rows, followed by any validation rows with zero weight.
    validation_rows, validation_indices = None, np.arange(0)
    if not ("auto" in requested.values() or solver_input.score_only):
        validation = None
    elif validation:
        validation = validation.take(np.sort(validation.rows.order[:_MAX_VALIDATION_ROWS]))
        validation_rows, validation_indices = validation.rows, n_rows + np.arange(len(validation))
    elif masks := selection.make_fold_masks(rows):
        validation_indices = np.flatnonzero(masks[0])
        validation_rows = rows.take(validation_indices)
    regressions = {v: _build_regression(v, layout, features, validation) for v in features.widths}
    weights = torch.nn.functional.pad(rows.normalized_weights, (0, len(validation or ())))
    subspace = DavidsonSubspace(regressions, loss, layout.n_components, weights)
    units = {view: regression.mean_eigenvalue for view, regression in regressions.items()}
    (ridges,), heldout = selection.make_ridge_candidates(requested, units, [1.0]), None

    if validation_rows is not None:
        indices = torch.from_numpy(validation_indices).to(rows.device)

        def evaluate(candidates: list[dict[str, float]]) -> list[Evidence]:
            subspace.converge(candidates[0], _SEARCH_TOLERANCE)
            blocks = {view: codes[:, indices].T for view, codes in subspace.codes.items()}
            heldout_codes = Features.from_blocks(validation_rows, blocks)
            train = replace(heldout_codes, known_moments=subspace.moments)  # only these are read
            splits = [selection.Split(train, heldout_codes)]
            decompositions = [Eigendecomposition(train.moments)]
            return selection.score_ridges(
                solver_input, candidates, splits, decompositions, loss, loss.solve
            )

        excluded = (
            validation_indices if validation else np.flatnonzero(rows.units.add_neighbors(masks[0]))
        )
        train_weights = weights.index_fill(0, torch.from_numpy(excluded).to(rows.device), 0)
        subspace.set_weights(train_weights / train_weights.sum())
        grid = selection.make_ridge_candidates(requested, units, selection.RIDGE_GRID[1:])
        ridges, heldout = selection.select_ridges(grid, evaluate, sequential=True)
        subspace.set_weights(weights)
    if solver_input.score_only:
        return SolverOutput({}, ridges, heldout=heldout)

    is_double = all(regression.epsilon < _TOLERANCE for regression in regressions.values())
    tolerance = _TOLERANCE if is_double else _FLOAT32_TOLERANCE
    noise_count = 0 if is_double or heldout is None else _count_noise_components(heldout)
    residual = subspace.converge(ridges, tolerance, noise_count)
    component_count = get_component_count(Eigendecomposition(subspace.moments).ranks, layout)
    feature_weights, codes = {}, {}
    for view, coefficients in subspace.solve(ridges, component_count).items():
        regression, directions = regressions[view], subspace.directions[view] @ coefficients
        codes[view] = regression.compute_codes(directions)[:n_rows]
        if isinstance(regression, SketchedRegression):
            directions = regression.to_basis_weights(directions).double()
        elif not isinstance(layout.modules[view], KernelFeatureMap):
            directions = combine_rows(features, view, directions)
        feature_weights[view] = directions
    converged = residual <= tolerance
    outcome = "solved by iteration" if converged else "not converged"
    result = Result(f"{outcome}, with a residual of {residual:.0e}", converged=converged)
    train_codes = Features.from_blocks(rows, codes)
    return SolverOutput(feature_weights, ridges, features, None, heldout, train_codes, result)


def select_basis_dtype(view: str, layout: Layout, n_rows: int) -> torch.dtype:
    """Return the type in which `n_rows` rows of a view's features are stored."""
    max_entries = DOUBLE_ENTRIES if layout.encoders[view].linear else DOUBLE_ENTRIES // 16
    return torch.float64 if n_rows * layout.widths[view] <= max_entries else torch.float32


def estimate_bytes(view: str, layout: Layout) -> int:
    """Estimate the memory that the iteration needs for one view."""
    n_rows, width = layout.n_rows, layout.widths[view]
    if width >= n_rows:
        return 8 * 5 * n_rows**2 // 2  # the products, their factor and half of a working copy
    entry_size = 8 if n_rows * width <= DOUBLE_ENTRIES else 4
    return entry_size * width * (n_rows + _MAX_VALIDATION_ROWS + SKETCH_ROWS + width)


def _count_noise_components(heldout: Evidence) -> int:
    """Count the components within two standard errors of zero on the held-out rows.

    Each is one of many nearly tied directions, which would take most of the rounds to separate.
    """
    return int((heldout.correlations * len(heldout.weights) ** 0.5 < 2).sum())


def _build_regression(
    view: str, layout: Layout, features: Features, validation: Features | None
) -> Regression:
    module, parts = layout.modules[view], [features, *([validation] if validation else [])]
    n_rows, factor = sum(map(len, parts)), None
    dtype = select_basis_dtype(view, layout, n_rows)
    if not isinstance(module, KernelFeatureMap):
        if layout.widths[view] >= layout.n_rows:  # the rows' inner products are smaller
            blocks = [compute_row_products(part, features, view) for part in parts]
            return DualRegression(torch.cat(blocks), view)
    elif module.exact:
        products = module.kernel_matrix()
        module.expose()
        if validation:
            products = torch.cat([products, validation.materialize_view(view)])
        return DualRegression(products, view)
    else:
        pivots = module.kernel_factor().diagonal()
        is_ill_conditioned = pivots.min() < _MIN_FLOAT32_PIVOT * pivots.max()
        if is_ill_conditioned and n_rows * len(pivots) <= DOUBLE_ENTRIES:
            dtype = torch.float64
        factor = PackedTriangular(module.kernel_factor(), dtype)
        module.expose()
    basis = _materialize_parts(view, parts, dtype)
    return SketchedRegression(basis, factor, features.rows.draw(SKETCH_ROWS).tolist())


def _materialize_parts(view: str, parts: list[Features], dtype: torch.dtype) -> Tensor:
    shape = (sum(map(len, parts)), parts[0].widths[view])
    matrix = torch.empty(shape, dtype=dtype, device=parts[0].rows.device)
    for part, target in zip(parts, matrix.split([len(part) for part in parts]), strict=True):
        for chunk in part.iter_chunk_slices():
            target[chunk] = part.compute(view, chunk)
    return matrix
