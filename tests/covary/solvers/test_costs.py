"""The choice of solver, on shapes where one is at least twice as fast in benchmarks/solvers.py."""

import numpy as np
import pytest

import covary
from covary.data.views import Schema
from covary.estimator.config import ResolvedConfig
from covary.solvers.dispatch import should_use_iterative_solver


@pytest.mark.parametrize(
    ("model", "row_count", "column_count", "expected"),
    [
        (covary.CCA(10), 500, 1500, True),
        (covary.CCA(5, ridge=1.0), 1000, 1500, True),
        (covary.CCA(40, ridge=1.0), 1000, 1500, False),
        (covary.CCA(5), 3000, 1200, False),
        (covary.KCCA(10, ridge=1e-4), 3000, 100, True),
        (covary.KCCA(100, ridge=1e-4), 1500, 100, False),
        (covary.NKCCA(5, rank=600), 6000, 100, False),
        (covary.KCCA(2000, ridge=1e-4), 10_000, 100, True),  # a decomposition would need 16 GB
    ],
)
def test_the_solver_depends_on_rows_features_and_components(
    model, row_count, column_count, expected
):
    views = covary.Views([np.zeros((3, column_count))] * 2)
    config = ResolvedConfig.from_recipe(model.recipe(views.names), Schema.from_views(views))
    network = config.build_network(row_count)
    assert should_use_iterative_solver(network.layout, network.terms[0].loss) is expected
