import numpy as np
import pytest
from cases import make_two_factor_data, parametrize_methods, standardize
from scipy.linalg import block_diag, eigh

import covary
from covary import registry

parametrize_presets = parametrize_methods(["mcca", "gcca", "ccals"])


def make_views(n_rows=300, widths=(7, 6, 2)):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(n_rows, 4))
    return [shared @ rng.normal(size=(4, d)) + rng.normal(size=(n_rows, d)) for d in widths]


VIEWS = make_views()
SCALED = [standardize(view) for view in VIEWS]


def assert_codes(model, weights):
    for codes, rows, matrix in zip(model.encode(VIEWS).values(), SCALED, weights, strict=True):
        expected = standardize(rows @ matrix)
        np.testing.assert_allclose(codes, expected * np.sign((codes * expected).sum(0)), atol=1e-8)


@pytest.mark.parametrize("ridge", [0, 0.5])
def test_mcca_solves_the_dense_eigenproblem(ridge):
    joint = np.corrcoef(np.hstack(VIEWS).T)
    within_view = block_diag(*(x.T @ x / 300 for x in SCALED))
    vectors = eigh(joint - within_view, within_view + ridge * np.eye(15))[1][:, :-3:-1]
    assert_codes(covary.MCCA(2, ridge=ridge).fit(VIEWS), np.split(vectors, [7, 13]))


@pytest.mark.parametrize("ridge", [0, 0.5])
def test_gcca_regresses_each_view_on_the_dense_shared_variable(ridge):
    inverses = [np.linalg.solve(x.T @ x + 300 * ridge * np.eye(x.shape[1]), x.T) for x in SCALED]
    shared = eigh(sum(map(np.matmul, SCALED, inverses)))[1][:, :-3:-1]
    assert_codes(covary.GCCA(2, ridge=ridge).fit(VIEWS), [inverse @ shared for inverse in inverses])


@pytest.mark.parametrize(
    ("n_rows", "widths", "n_components"),
    [(300, (7, 6, 2), 6), (1000, (60, 50, 40, 30), 10), (40, (60, 50, 30), 3), (50, (1, 1, 1), 1)],
)
def test_ccals_reaches_each_component_of_gcca(n_rows, widths, n_components):
    views = make_views(n_rows, widths)
    model, exact = covary.CCALS(n_components).fit(views), covary.GCCA(n_components).fit(views)
    assert model.converged_
    assert model.ridge_ == exact.ridge_
    np.testing.assert_allclose(model.transform(views), exact.transform(views), atol=1e-8)


@parametrize_presets
def test_two_views_give_cca(name):
    views = list(make_two_factor_data()[:2])
    expected = covary.CCA(4, output="concat").fit_transform(views)
    actual = registry.find("methods", name)(4).fit_transform(views)
    np.testing.assert_allclose(actual, expected, atol=1e-8)


def test_two_view_mcca_is_cca_at_any_ridge():
    expected = covary.CCA(3, ridge=[0.5, 2], output="concat").fit_transform(VIEWS[:2])
    actual = covary.MCCA(3, ridge=[0.5, 2]).fit_transform(VIEWS[:2])
    np.testing.assert_allclose(actual, expected, atol=1e-8)


@parametrize_presets
def test_partial_fit_equals_fit_with_more_components_than_the_narrowest_view(name):
    model, batch_model = (registry.find("methods", name)(4) for _ in range(2))
    for rows in np.split(np.arange(300), [1, 40, 170]):
        model.partial_fit([view[rows] for view in VIEWS])
    assert model.transform(VIEWS).shape == (300, 12)
    np.testing.assert_allclose(model.transform(VIEWS), batch_model.fit_transform(VIEWS), atol=1e-8)


@parametrize_presets
def test_rows_that_lack_a_view_are_used(name):
    incomplete = [view.copy() for view in VIEWS]
    for index, view in enumerate(incomplete):
        view[index::3] = np.nan  # no row is complete
    model = registry.find("methods", name)(2, missing="impute").fit(incomplete)
    complete_score = covary.GCCA(2).fit(VIEWS).score(VIEWS)
    assert model.score(VIEWS) > 0.95 * complete_score
