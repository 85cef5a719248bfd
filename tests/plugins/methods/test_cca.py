import numpy as np
import pandas as pd
import pytest
from cases import compute_dense_cca, compute_pearson, make_two_factor_data, standardize
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import covary

X, Y, _ = make_two_factor_data()


def test_life_cycle_savings_match_r(data_directory):
    table = pd.read_csv(data_directory / "textbook/LifeCycleSavings.csv")
    model = covary.CCA(2).fit(table[["pop15", "pop75"]], table[["sr", "dpi", "ddpi"]])
    assert model.correlations_.round(10).tolist() == [0.8247966112, 0.3652761515]


def test_mmreg_matches_r(data_directory):
    table = pd.read_csv(data_directory / "textbook/mmreg.csv")
    model = covary.CCA(3).fit({"mind": table.iloc[:, :3], "school": table.iloc[:, 3:]})
    assert model.correlations_.round(7).tolist() == [0.4640861, 0.1675092, 0.1039911]
    loadings = model.loadings_["mind"]["component0"].abs().round(7)
    assert loadings.tolist() == [0.9040463, 0.0208433, 0.5671511]


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize(
    ("n_rows", "widths", "ridge"),
    [
        (200, (5, 4), 0),
        (200, (5, 4), 0.3),
        (40, (90, 4), 0.3),
        (40, (90, 70), 2),
        (900, (420, 300), 0.1),
    ],
)
def test_cca_matches_the_dense_solution(n_rows, widths, ridge, scale):
    x, y = covary.testing.sample_views(n_rows, widths).values()
    model = covary.CCA(3, ridge=ridge, scale=scale).fit(x, y)
    a, b = (standardize(x), standardize(y)) if scale else (x, y)
    _, u, v = compute_dense_cca(a, b, ridge)
    expected = compute_pearson(a @ u[:, :3], b @ v[:, :3])
    order = np.argsort(-expected)
    assert_allclose(model.correlations_, expected[order], atol=1e-9)
    assert_allclose(abs(compute_pearson(model.transform(x), a @ u[:, order])), 1, atol=1e-9)


def test_weights_are_in_the_columns_original_units():
    x = X * [1, 10, 100, 0.1, 5] + 7
    for model in (covary.CCA(2), covary.Model(2, encoders="linear", optimizer="lbfgs")):
        model.fit(x, Y)
        assert_allclose((x - x.mean(0)) @ model.weights_["view0"], model.transform(x), atol=1e-5)


def test_with_every_component_prediction_is_least_squares():
    predicted = covary.CCA(4).fit(X, Y + 9).predict(X)
    assert_allclose(predicted, LinearRegression().fit(X, Y + 9).predict(X), atol=1e-9)


def test_the_ridge_is_zero_with_ten_rows_per_column_and_selected_with_under_three():
    unregularized, regularized = (covary.CCA(2).fit(X[:n], Y[:n]) for n in (90, 26))
    assert set(unregularized.ridge_.values()) == {0}
    assert unregularized.heldout_correlations_ is None
    assert min(regularized.ridge_.values()) > 0
    assert regularized.heldout_correlations_.shape == (2,)


def test_the_chosen_ridge_is_near_the_best_on_new_rows():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(2060, 2))
    views = [factors @ rng.normal(size=(2, d)) + 3 * rng.normal(size=(2060, d)) for d in (100, 40)]
    train, test = covary.Views(views)[:60], covary.Views(views)[60:]
    grid = [covary.CCA(2, ridge=r).fit(train).score(test) for r in np.logspace(-3, 3, 7)]
    model = covary.CCA(2).fit(train)
    assert model.score(test) > max(grid) - 0.03 > min(grid)
    assert "2 of 2 components held out" in model.summary()


def test_validation_rows_give_the_heldout_correlations():
    model = covary.CCA(2).fit([X[:150], Y[:150]], validation=[X[150:], Y[150:]])
    assert_allclose(
        model.heldout_correlations_, compute_pearson(*model.encode([X[150:], Y[150:]]).values())
    )
