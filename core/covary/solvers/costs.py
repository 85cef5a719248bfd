"""The cost of each solver, in the flops of a float64 matrix product that takes as long.

The constants are fitted to the grid of `python -m benchmarks.solvers`.
"""

from math import ceil

from covary.base.capabilities import KernelFeatureMap
from covary.base.parts import Layout
from covary.solvers.davidson import get_subspace_sizes
from covary.solvers.iterative import select_basis_dtype
from covary.solvers.regressions import SKETCH_ROWS

# Of an n × n matrix, in units of n³.
_EIGH, _CHOLESKY, _WHITEN_AND_SOLVE = 22.0, 1.4, 4.0
_EIGH_OVERHEAD = 3e3  # in units of n²: a small decomposition is less efficient
_TRIANGULAR_SOLVE = 1.7  # per multiplication, where a general product takes 2 flops
# A view's rounds: more components have smaller eigengaps, up to about 40.
# float32 stops in half as many.
_MIN_ROUNDS, _MAX_ROUNDS, _ROUNDS_PER_COMPONENT = 9, 60, 1.2
_MIN_SKETCHED_ROUNDS = 20  # its preconditioner is approximate
_ROUND_OVERHEAD, _COST_PER_DIRECTION_PAIR = 5e7, 2e5
_SEARCH_ROUND_FACTOR, _SEARCH_FACTORIZATIONS = 1.1, 4
_SEARCHED_ROWS = 750  # with fewer rows, a decomposition's search takes several folds


def estimate_direct_cost(layout: Layout, searches_ridge: bool) -> float:
    """Estimate the cost of forming and decomposing the covariance."""
    n_rows = layout.n_rows
    ranks = {view: min(width, n_rows) for view, width in layout.widths.items()}
    # Many components need a full decomposition, instead of a few Lanczos steps.
    solve_cost = _WHITEN_AND_SOLVE + _EIGH * min(layout.n_components / 40, 1) / 2
    fold_count = ceil(_SEARCHED_ROWS / n_rows) * searches_ridge
    cost = float(n_rows * sum(ranks.values()) ** 2)
    for view, rank in ranks.items():
        decomposition_count = fold_count + (layout.widths[view] > n_rows)
        cost += (solve_cost * (1 + fold_count) + _EIGH * decomposition_count) * rank**3
        cost += _EIGH_OVERHEAD * decomposition_count * rank**2
        if isinstance(layout.modules[view], KernelFeatureMap):
            cost += _TRIANGULAR_SOLVE * n_rows * rank**2 * (1 + (rank == n_rows))
    return cost


def estimate_iterative_cost(layout: Layout, searches_ridge: bool) -> float:
    """Estimate the cost of the block Davidson iteration."""
    n_rows, cost = layout.n_rows, 0.0
    block_size, max_directions = get_subspace_sizes(layout.n_components)
    directions = 0.7 * max_directions  # on average, between restarts
    subspace_cost = _ROUND_OVERHEAD + directions * block_size * (
        20 * n_rows + _COST_PER_DIRECTION_PAIR
    )
    rounds = min(_MIN_ROUNDS + _ROUNDS_PER_COMPONENT * layout.n_components, _MAX_ROUNDS)
    rounds *= _SEARCH_ROUND_FACTOR if searches_ridge else 1
    for view, width in layout.widths.items():
        if width >= n_rows:
            size, round_count = n_rows, rounds
            round_cost = 4 * _TRIANGULAR_SOLVE * n_rows**2 * block_size
        else:
            size = min(SKETCH_ROWS, 4 * width, n_rows)
            precision = select_basis_dtype(view, layout, n_rows).itemsize / 8
            round_count = max(rounds * precision, _MIN_SKETCHED_ROUNDS)
            round_cost = (4 * (n_rows + size) * width + 4 * size**2) * block_size * precision
            cost += size**2 * (width * precision + _CHOLESKY * size)
        cost += _CHOLESKY * size**3 * (_SEARCH_FACTORIZATIONS if searches_ridge else 1)
        cost += round_count * (round_cost + subspace_cost)
    return cost
