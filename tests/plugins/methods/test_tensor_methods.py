import numpy as np
import pandas as pd
import pytest
import tensorly
from cases import compute_pearson, make_two_factor_data, standardize
from scipy.linalg import fractional_matrix_power
from sklearn.neighbors import KNeighborsClassifier
from tensorly.decomposition import parafac

import covary

parametrize_solvers = pytest.mark.parametrize("solver", ["joint", "power"])


def make_skewed_views(n_rows=200, widths=(5, 4, 6)):
    rng = np.random.default_rng(0)
    shared = rng.exponential(size=(n_rows, 2))
    return [shared @ rng.normal(size=(2, d)) + rng.normal(size=(n_rows, d)) for d in widths]


def make_parity_views(n_rows):
    """The first columns multiply to 1, though each pair of views is independent."""
    views = np.random.default_rng(0).choice([-1.0, 1.0], size=(3, n_rows, 6))
    views[2, :, 0] = views[0, :, 0] * views[1, :, 0]
    return views


VIEWS = make_skewed_views()


@pytest.mark.parametrize("n_rows", [200, 4000], ids=["implicit", "dense"])
def test_the_weights_are_parafac_of_the_dense_whitened_tensor(n_rows):
    views = [standardize(view) for view in make_skewed_views(n_rows)]
    covariances = [x.T @ x / n_rows + 0.5 * np.eye(x.shape[1]) for x in views]
    roots = [fractional_matrix_power(covariance, -0.5) for covariance in covariances]
    tensor = np.einsum("na,nb,nc->abc", *map(np.matmul, views, roots)) / n_rows
    factors = tensorly.cp_normalize(parafac(tensor, 2, n_iter_max=500, tol=0)).factors
    model = covary.TCCA(2, ridge=0.5, tolerance=1e-14).fit(views)
    assert model.converged_
    for weights, root, factor in zip(model.weights_.values(), roots, factors, strict=True):
        actual = np.linalg.solve(root, weights)
        cosines = abs(factor.T @ actual) / np.linalg.norm(actual, axis=0)
        np.testing.assert_allclose(cosines.max(1), 1, atol=1e-10)


@parametrize_solvers
@pytest.mark.parametrize("ridge", [0, 0.5])
def test_two_views_give_cca(solver, ridge):
    views = list(make_two_factor_data()[:2])
    expected = covary.CCA(3, ridge=ridge, output="concat").fit_transform(views)
    actual = covary.TCCA(3, ridge=ridge, solver=solver).fit_transform(views)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@parametrize_solvers
def test_tcca_finds_a_relation_between_pairwise_independent_views(solver):
    views = make_parity_views(1000)
    assert covary.GCCA(1).fit(list(views)).correlations_[0] < 0.2
    codes = covary.TCCA(2, solver=solver).fit(list(views)).encode(list(views))
    for actual, view in zip(codes.values(), views, strict=True):
        assert abs(compute_pearson(actual[:, :1], view[:, :1])[0]) > 0.98


@pytest.mark.parametrize(
    ("n_rows", "width", "view_count"), [(5000, 8, 3), (1500, 20, 3), (1000, 4, 4)]
)
def test_a_signal_along_a_low_variance_direction_gets_a_small_ridge(n_rows, width, view_count):
    rng = np.random.default_rng(0)
    signals = rng.choice([-1.0, 1.0], size=(view_count, n_rows))
    signals[-1] = signals[:-1].prod(0)
    noise = rng.normal(size=(view_count, n_rows, width - 1))
    mixings = rng.normal(size=(view_count, width, width))
    views = [np.c_[s, n] @ m for s, n, m in zip(signals, noise, mixings, strict=True)]
    codes = covary.TCCA(1).fit_transform(views)
    assert abs((codes.T * signals).mean(1)).min() > 0.98


def test_rows_that_lack_a_view_are_used():
    incomplete = [view.copy() for view in VIEWS]
    incomplete[0][:60] = np.nan
    filled = [np.where(np.isnan(view), np.nanmean(view, 0), view) for view in incomplete]
    options = {"n_components": 1, "ridge": 0, "tolerance": 1e-14}
    actual = covary.TCCA(missing="impute", **options).fit(incomplete).encode(VIEWS)["view1"]
    mean_imputed = covary.TCCA(**options).fit(filled).encode(VIEWS)["view1"]
    dropped = covary.TCCA(missing="drop", **options).fit(incomplete).encode(VIEWS)["view1"]
    np.testing.assert_allclose(actual, mean_imputed, atol=1e-6)
    assert abs(actual - dropped).max() > 0.01


@parametrize_solvers
@pytest.mark.parametrize("view_count", [3, 4, 5])
def test_components_are_in_order_with_positive_products_and_views_that_agree(solver, view_count):
    views = make_skewed_views(widths=(4,) * view_count)
    model = covary.TCCA(3, ridge=1, solver=solver).fit(views)
    codes = np.array(list(model.encode(views).values()))
    scores = codes.prod(0).mean(0) / ((abs(codes) ** view_count).mean(1) ** (1 / view_count)).prod(
        0
    )
    assert (np.diff([*scores, 0]) < 0).all()
    assert all(compute_pearson(codes[0], other)[0] > 0 for other in codes)


@parametrize_solvers
@pytest.mark.parametrize("view_count", [3, 4])
def test_order_and_units_change_nothing(solver, view_count):
    views = make_skewed_views(widths=(5, 4, 6, 3)[:view_count])
    changed = [view[:, ::-1] * np.logspace(-3, 3, view.shape[1]) + 7 for view in views]
    rows = np.random.default_rng(0).permutation(200)
    model = covary.TCCA(3, solver=solver).fit([view[rows] for view in changed])
    expected = covary.TCCA(3, solver=solver).fit_transform(views)
    np.testing.assert_allclose(model.transform(changed), expected, atol=1e-6)


def test_six_wide_views_fit_though_their_tensor_has_7e14_entries():
    views = make_skewed_views(400, (300,) * 6)
    assert covary.TCCA(2).fit(views).correlations_.min() > 0.9


def test_too_few_sweeps_are_reported():
    model = covary.TCCA(2, ridge=1, sweeps=2).fit(VIEWS)
    assert model.converged_ is False
    assert "not converged after 2 sweeps" in model.summary()


def test_a_linear_kernel_gives_tcca():
    actual = covary.KTCCA(2, kernel="linear", ridge=0.5).fit_transform(VIEWS)
    np.testing.assert_allclose(actual, covary.TCCA(2, ridge=0.5).fit_transform(VIEWS), atol=1e-6)


def test_nystrom_at_full_rank_is_exact():
    options = {"n_components": 2, "width": 3.0, "ridge": 0.01}
    actual = covary.KTCCA(rank=200, **options).fit_transform(VIEWS)
    np.testing.assert_allclose(actual, covary.KTCCA(**options).fit_transform(VIEWS), atol=1e-6)


@pytest.mark.parametrize("names", ["fac fou pix", "fac fou kar mor pix"])
def test_default_features_beat_concatenation_and_ccals_on_mfeat(data_directory, names):
    tables = [
        pd.read_csv(data_directory / f"mfeat/mfeat-{n}.csv").to_numpy() for n in names.split()
    ]
    views, labels = [table[:, :-1] for table in tables], tables[0][:, -1]
    orders = [np.random.default_rng(seed).permutation(2000) for seed in range(100, 105)]

    def compute_accuracy(codes):
        fits = [KNeighborsClassifier(3).fit(codes[o[:100]], labels[o[:100]]) for o in orders]
        return np.mean([fit.score(codes, labels) for fit in fits])

    baselines = standardize(np.hstack(views)), covary.CCALS(20).fit_transform(views)
    assert compute_accuracy(covary.TCCA(20).fit_transform(views)) > max(
        map(compute_accuracy, baselines)
    )
