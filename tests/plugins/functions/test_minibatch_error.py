from itertools import product

import numpy as np
import pandas as pd
import pytest
from cases import make_two_factor_data, standardize
from scipy.linalg import block_diag

import covary
from covary import minibatch_error

X, Y, _ = make_two_factor_data(1000)
VIEWS = {"x": X, "y": Y}
F, G = standardize(X), standardize(Y)


@pytest.fixture(scope="module")
def cca():
    return covary.CCA().fit(VIEWS)


def compute_equation_15(n, gamma_x, gamma_y):
    b, (d_x, d_y) = max((F**2).sum(1).max(), (G**2).sum(1).max()), (5, 4)

    def compute_term(d):
        return np.sqrt(2 * b**2 * np.log(d) / n) + 2 * b * np.log(d) / (3 * n)

    e_1 = b / gamma_x**2 * compute_term(2 * d_x) + compute_term(d_x + d_y) / gamma_x
    e_2 = b / gamma_y**2 * compute_term(2 * d_y) + compute_term(d_x + d_y) / gamma_y
    return max(e_1, e_2)


@pytest.mark.parametrize("method", ["CCA", "DCCA"])
def test_error_scales_as_inverse_sqrt_n_and_is_below_bound(method):
    options = {"optimizer": {"epochs": 10}} if method == "DCCA" else {}
    model = getattr(covary, method)(random_state=0, **options).fit(VIEWS)
    table = minibatch_error(model, VIEWS, [200, 800, 3200])
    slope = np.polyfit(np.log(table.index), np.log(table.error), 1)[0]
    assert slope == pytest.approx(-0.5, abs=0.06)
    assert (table.error < table.bound).all()
    assert (table.bound <= table.ridge_bound).all()


def test_error_matches_exhaustive_mean_over_batches():
    x, y = X[:3, :2], Y[:3, :1]
    f, g, all_rows = standardize(x), standardize(y), [0, 1, 2]

    def compute_dense_estimate(f_batch, g_batch, cross_batch):
        covariances = [c[rows].T @ c[rows] / len(rows) for c, rows in [(f, f_batch), (g, g_batch)]]
        cross = f[cross_batch].T @ g[cross_batch] / len(cross_batch)
        b = np.block([[np.zeros((2, 2)), cross], [cross.T, np.zeros((1, 1))]])
        return np.linalg.solve(block_diag(*covariances) + 0.5 * np.eye(3), b)

    batches, full_estimate = (
        list(map(list, product(all_rows, repeat=2))),
        compute_dense_estimate(*[all_rows] * 3),
    )
    errors = [
        np.linalg.norm(compute_dense_estimate(*draw) - full_estimate, 2)
        for draw in product(batches, repeat=3)
    ]
    model = covary.CCA(1, ridge=0.5).fit([x, y])
    row = minibatch_error(model, [x, y], [2], n_draws=2000).loc[2]
    assert row.standard_error == pytest.approx(np.std(errors) / np.sqrt(2000), rel=0.1)
    assert row.error == pytest.approx(np.mean(errors), abs=3 * row.standard_error)


@pytest.mark.parametrize("ridges", [(0.1, 0.5), (0.5, 0.1)])
def test_bound_matches_equation_15(cca, ridges):
    table = minibatch_error(cca, VIEWS, [3, 100_000], ridge=list(ridges), n_draws=2)
    np.testing.assert_allclose(
        table.ridge_bound, [compute_equation_15(n, *ridges) for n in table.index]
    )
    # With 3 rows the smallest eigenvalue is the ridge. With 100,000 it is that of all rows.
    min_eigenvalues = [
        np.linalg.eigvalsh(c.T @ c / len(c))[0] + r for c, r in zip((F, G), ridges, strict=True)
    ]
    assert table.bound[3] == pytest.approx(table.ridge_bound[3])
    assert table.bound[100_000] == pytest.approx(
        compute_equation_15(100_000, *min_eigenvalues), rel=0.03
    )


def test_singular_batch_gives_infinite_error(cca):
    table = minibatch_error(cca, VIEWS, [4, 100], n_draws=5)
    assert np.isinf(table.loc[4]).all()
    assert np.isinf(table.loc[100]).tolist() == [False, False, False, True]


def test_result_depends_on_seed_but_not_on_other_batch_sizes(cca):
    def compute_row(sizes, seed):
        return minibatch_error(cca, VIEWS, sizes, n_draws=5, random_state=seed).loc[50]

    pd.testing.assert_series_equal(compute_row([50], 1), compute_row(np.array([20, 50]), 1))
    assert compute_row([50], 1).error != compute_row([50], 2).error


def test_incomplete_rows_are_omitted():
    model, incomplete = covary.CCA(missing="drop").fit(VIEWS), X.copy()
    incomplete[0, 0] = np.nan
    pd.testing.assert_frame_equal(
        minibatch_error(model, [incomplete, Y], [50], n_draws=5),
        minibatch_error(model, [X[1:], Y[1:]], [50], n_draws=5),
    )


@pytest.mark.parametrize(
    ("views", "options", "message"),
    [
        ({"x": X}, {}, "two views"),
        ({"x": X[:2], "y": Y[:2]}, {}, "3 complete rows"),
        ({"x": X, "y": Y[:, [0, 1, 2, 2]]}, {}, "'y'.*singular.*ridge"),
        (VIEWS, {"batch_sizes": [0]}, "batch_sizes"),
        (VIEWS, {"ridge": -1}, "ridge"),
        (VIEWS, {"n_draws": 1}, "n_draws"),
    ],
)
def test_invalid_input_raises(cca, views, options, message):
    with pytest.raises(ValueError, match=message):
        minibatch_error(cca, views, **{"batch_sizes": [50]} | options)
