import numpy as np
import pytest
from cases import assert_same_codes, compute_pearson, standardize
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSSVD

import covary
from covary.testing import sample_views


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("shape", [(200, (5, 4)), (30, (80, 4)), (30, (80, 50))])
def test_pls_matches_scikit_learn(shape, scale):
    x, y = sample_views(*shape).values()
    x = x * np.linspace(1, 3, x.shape[1])
    model, reference = covary.PLS(3, scale=scale).fit(x, y), PLSSVD(3, scale=scale).fit(x, y)
    order = np.argsort(-model.covariances_)
    for actual, expected in zip(
        model.encode([x, y]).values(), reference.transform(x, y), strict=True
    ):
        assert_allclose(abs(compute_pearson(actual[:, order], expected)), 1)
    a, b = (standardize(view) if scale else view - view.mean(0) for view in (x, y))
    assert_allclose(model.covariances_[order], np.linalg.svd(a.T @ b / len(a))[1][:3])


def test_components_are_chosen_by_covariance_and_then_ordered_by_correlation():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000, 2))
    views = [x * [10, 1], (x * [0.5, 0.9] + noise * np.sqrt([0.75, 0.19])) * [10, 1]]
    assert_allclose(covary.PLS(1, scale=False).fit(views).correlations_, [0.5], atol=0.05)
    model = covary.PLS(2, scale=False).fit(views)
    assert_allclose(model.correlations_, [0.9, 0.5], atol=0.05)
    assert_allclose(model.covariances_, [0.9, 50], rtol=0.1)


def test_more_views_give_mcca_with_an_infinite_ridge():
    views = sample_views(100, (5, 4, 120))
    assert_same_codes(covary.MCCA(2, ridge=1e9).fit(views), views, covary.PLS(2).fit(views), views)


def test_no_component_of_wide_noise_validates():
    model = covary.PLS(2).fit(list(np.random.default_rng(0).normal(size=(2, 30, 60))))
    assert model.correlations_[0] > 0.8
    assert "nothing held out" in model.summary()


def test_partial_fits_equal_one_fit():
    views, model = sample_views(60), covary.PLS(2)
    for start in range(0, 60, 7):
        model.partial_fit(views[start : start + 7])
    assert_same_codes(covary.PLS(2).fit(views), views, model, views, atol=1e-10)
