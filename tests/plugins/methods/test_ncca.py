import numpy as np
import pytest
import torch
from cases import (
    assert_same_codes,
    compute_dense_cca,
    compute_pearson,
    make_two_factor_data,
    standardize,
)
from numpy.polynomial.hermite_e import hermeval
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import covary
from covary_plugins.encoders.smoother import Smoother


def compute_kernel_weights(queries, points, count, width):
    distances = cdist(queries, points, "sqeuclidean")
    last = np.sort(distances, axis=1)[:, count - 1, None]
    kernel = np.exp(-distances / (2 * (last if width == "auto" else width**2)))
    kernel *= distances <= last
    return kernel / kernel.sum(1, keepdims=True)


def assert_same_up_to_factors(actual, expected):
    assert_allclose(abs(compute_pearson(actual, expected)), 1, atol=1e-6)


@pytest.mark.parametrize("n_rows", [150, 600])  # one decomposition, and iteration
def test_the_outputs_are_those_of_the_papers_dense_algorithm(n_rows):
    x, y, _ = make_two_factor_data(n_rows + 50)
    train, test = [x[:n_rows], y[:n_rows]], [x[n_rows:], y[n_rows:]]
    wx = compute_kernel_weights(train[0], train[0], 12, 2.0)
    wy = compute_kernel_weights(train[1], train[1], 20, 3.0).T
    left, _, right = np.linalg.svd(wx @ wy)
    f, g = left[:, 1:4], right[1:4].T
    model = covary.NCCA(3, neighbours=[12, 20], width=[2.0, 3.0], balance=False, scale=False)
    model.fit(train)
    extended = [
        compute_kernel_weights(test[0], train[0], 12, 2.0) @ wy @ g,
        compute_kernel_weights(test[1], train[1], 20, 3.0) @ wx.T @ f,
    ]
    for views, expected in ((train, [f, g]), (test, extended)):
        for actual, reference in zip(
            model.encode(views, head=False).values(), expected, strict=True
        ):
            assert_same_up_to_factors(actual, reference)
    assert_allclose(model.correlations(train), compute_dense_cca(f, g)[0], atol=1e-4)


def test_balancing_gives_the_svd_of_the_doubly_stochastic_product(monkeypatch):
    monkeypatch.setattr("covary_plugins.optimizers.density_ratio._SINKHORN_ITERATIONS", 200)
    x, y = map(standardize, make_two_factor_data(150)[:2])
    product = compute_kernel_weights(x, x, 15, "auto") @ compute_kernel_weights(y, y, 15, "auto").T
    for _ in range(1000):
        product = (product / product.sum(0)).T
    left, _, right = np.linalg.svd(product)
    assert_allclose(left[:, 0], left[0, 0])
    actual = covary.NCCA(3, neighbours=15).fit([x, y]).encode([x, y], head=False)
    assert_same_up_to_factors(actual["view0"], left[:, 1:4])
    assert_same_up_to_factors(actual["view1"], right[1:4].T)


def test_a_gaussian_pair_gives_hermite_polynomials_with_correlations_rho_to_the_k():
    x, noise = np.random.default_rng(0).normal(size=(2, 10_000))
    y = 0.9 * x + np.sqrt(0.19) * noise
    model = covary.NCCA(3).fit([x[:6000], y[:6000]])
    x, y = x[6000:], y[6000:]
    # A local mean is flat beyond the last rows, where a higher polynomial has more of its variance.
    shortfall = 0.9 ** np.arange(1, 4) - model.correlations([x, y])
    assert (abs(shortfall) < [0.02, 0.06, 0.13]).all()
    central = x[abs(x) < 2]
    polynomials = hermeval(central, np.eye(4)[:, 1:]).T
    assert (abs(compute_pearson(model.transform(central), polynomials)) > [0.99, 0.95, 0.8]).all()


def test_heldout_correlations_come_from_a_fit_without_those_rows():
    x, y = np.random.default_rng(0).normal(size=(2, 500, 6))
    model = covary.NCCA(3, neighbours=4).fit([x, y])
    assert model.correlations([x, y]).min() > 0.5
    assert abs(model.heldout_correlations_).max() < 0.3
    assert_allclose(model.correlations_, model.heldout_correlations_)
    assert "nothing held out" in model.summary()
    validated = covary.NCCA(3).fit([x[:400], y[:400]], validation=[x[400:], y[400:]])
    assert_allclose(validated.heldout_correlations_, validated.correlations([x[400:], y[400:]]))
    unscored = covary.Model(3, encoders="neighbours", optimizer={"name": "spectral", "holdout": 0})
    assert unscored.fit([x, y]).heldout_correlations_ is None


def test_the_last_fit_uses_every_row_and_each_pair_of_points_is_compared_once(monkeypatch):
    x, y, _ = make_two_factor_data()
    pair_counts, search = [], Smoother.search

    def record_search(self, queries, count, among=None):
        pair_counts.append(len(queries) * len(self.points if among is None else among))
        return search(self, queries, count, among)

    monkeypatch.setattr(Smoother, "search", record_search)
    model = covary.NCCA(2).fit([x, y])
    assert sum(pair_counts) <= 2 * (200 * 200 + 40 * 160)  # the second is for the held-out rows
    parts = covary.NCCA(2, neighbours=model.neighbours_).parts(["view0", "view1"])
    without_holdout = covary.Model(2, **parts).set_params(optimizer__holdout=0)
    assert_same_codes(model, [x, y], without_holdout.fit([x, y]), [x, y])
    assert_allclose(model.summary().table["training"], model.correlations([x, y]))


@pytest.mark.parametrize("n_rows", [40, 200])  # fewer rows than columns, and more
def test_pca_is_a_projection_beforehand(n_rows):
    x, y, _ = make_two_factor_data(n_rows)
    wide = np.c_[3 * x, np.random.default_rng(0).normal(size=(n_rows, 55))]
    wide -= wide.mean(0)
    reduced = wide @ np.linalg.svd(wide)[2][:4].T
    model = covary.NCCA(2, neighbours=10, pca=4, scale=False)
    expected = model.fit([reduced, y]).transform(reduced)
    assert_same_up_to_factors(model.fit([wide, y]).transform(wide), expected)


def test_a_categorical_view_is_learned_from_all_of_its_rows():
    x, _, label = make_two_factor_data(800)
    views = [x, np.eye(4)[label]]
    model = covary.NCCA(2).fit([view[:500] for view in views])
    linear = covary.CCA(2).fit([view[:500] for view in views])
    test_views = [view[500:] for view in views]
    assert model.score(test_views) > linear.score(test_views) - 0.1
    with pytest.raises(ValueError, match="at most 3"):
        covary.NCCA(4).fit(views)


def test_tied_distances_give_the_same_codes_in_any_row_or_column_order():
    x, y = (view.round() for view in make_two_factor_data(300)[:2])
    order = np.random.default_rng(0).permutation(300)
    model = covary.NCCA(2, scale=False).fit([x[order, ::-1], y[order]])
    assert_same_codes(covary.NCCA(2, scale=False).fit([x, y]), [x, y], model, [x[:, ::-1], y])


def test_a_large_search_in_float32_finds_the_nearest_points(monkeypatch):
    monkeypatch.setattr("covary_plugins.encoders.neighbours._LARGE_ROWS", 100)
    monkeypatch.setattr("covary_plugins.encoders.smoother._SCORES", 5000)
    x = np.random.default_rng(0).normal(size=(351, 30))
    module = covary.NCCA(1, neighbours=5).fit([x[:301], x[:301, 0]]).encoders_["view0"]
    assert module.points.dtype == torch.float32
    actual, _ = module.search(torch.tensor(x[301:]).float(), 5)
    assert_allclose(actual, np.sort(cdist(x[301:], module.points, "sqeuclidean"))[:, :6], rtol=1e-5)


def test_other_models_are_refused():
    x, y, _ = make_two_factor_data(40)
    with pytest.raises(ValueError, match="needs two views"):
        covary.Model(2, encoders=["neighbours", "identity"], optimizer="spectral").fit([x, y])
    with pytest.raises(ValueError, match="'cca' alone"):
        covary.Model(2, encoders="neighbours", objective="margin", optimizer="spectral").fit([x, y])
