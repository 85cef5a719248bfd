"""Compare the selected solver with the other on a grid of shapes: python -m benchmarks.solvers."""

from time import perf_counter
from typing import Any
from unittest.mock import patch

import covary
from benchmarks.datasets import make_factor_data
from covary.solvers import dispatch

# The method, its rank, the rows, a view's columns, the components, and whether it selects a ridge.
GRID = [
    ("CCA", None, 500, 1500, 2, False),
    ("CCA", None, 500, 1500, 10, True),
    ("CCA", None, 1000, 1500, 5, False),
    ("CCA", None, 1000, 1500, 40, False),
    ("CCA", None, 1000, 1500, 20, True),
    ("CCA", None, 3000, 1200, 5, True),
    ("KCCA", None, 400, 100, 2, True),
    ("KCCA", None, 800, 100, 5, False),
    ("KCCA", None, 800, 100, 40, False),
    ("KCCA", None, 1500, 100, 20, False),
    ("KCCA", None, 1500, 100, 100, False),
    ("NKCCA", 600, 6000, 100, 5, True),
    ("NKCCA", 1500, 6000, 100, 5, False),
    ("NKCCA", 1500, 6000, 100, 60, False),
    ("FKCCA", 1500, 6000, 100, 10, True),
    ("FKCCA", 2600, 5000, 100, 10, False),
]


def time_solver(model: Any, views: Any, iterates: bool) -> float:
    """Time a fit with one of the solvers."""
    with patch.object(dispatch, "is_iteration_faster", return_value=iterates):
        start = perf_counter()
        model.fit(views)
        return perf_counter() - start


def main() -> None:
    """Print each solver's time, and the selected solver's as a multiple of the best."""
    covary.KCCA().fit(covary.testing.sample_views())  # lazy imports
    for method, rank, row_count, column_count, component_count, searches_ridge in GRID:
        options: dict[str, Any] = {"device": "cpu"} | ({"rank": rank} if rank else {})
        options |= {} if method == "CCA" else {"width": column_count**0.5}
        options |= {} if searches_ridge else {"ridge": 1.0 if method == "CCA" else 1e-4}
        model = getattr(covary, method)(component_count, **options)
        views = make_factor_data(row_count, [column_count] * 2, 1).train
        seconds = [time_solver(model, views, iterates) for iterates in (False, True)]
        iterates = dispatch.is_iteration_faster(model.fitted_.network.layout, searches_ridge)
        print(
            f"{model!r} on {row_count} × {column_count}: direct {seconds[0]:.2f} s, iterative "
            f"{seconds[1]:.2f} s, selected {seconds[iterates] / min(seconds):.2f}× the best",
            flush=True,
        )


if __name__ == "__main__":
    main()
