import numpy as np
import pytest
from cases import assert_same_codes
from numpy.testing import assert_allclose

import covary


def make_shared_factor_rows(n_rows, width, seed=0):
    """Return two concatenated views that share two factors."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(n_rows, 2)) @ rng.normal(size=(2, width)) * 0.6
    return signal + rng.normal(size=(n_rows, width))


def split_views(rows):
    return np.split(rows, 2, axis=1)


def add_outliers(rows, kind, fraction):
    """Shift the first rows by about five standard deviations in each column."""
    rng, rows, outlier_count = np.random.default_rng(1), rows.copy(), round(fraction * len(rows))
    offset, noise = 5 * rng.normal(size=rows.shape[1]), rng.normal(size=rows[:outlier_count].shape)
    signs = rng.choice([-1, 1], (outlier_count, 1))
    rows[:outlier_count] = {
        "point": offset + 0.01 * noise,
        "shifted": offset + rows[:outlier_count],
        "line": offset * signs * rng.uniform(1, 3, (outlier_count, 1)) + noise,
        "scattered": 8 * noise,
        "extreme": 1e9 * offset + noise,
    }[kind]
    return rows, outlier_count


@pytest.mark.parametrize("kind", ["point", "shifted", "line", "scattered", "extreme"])
@pytest.mark.parametrize(("n_rows", "width", "fraction"), [(300, 10, 0.1), (400, 60, 0.2)])
def test_the_fit_is_that_of_the_clean_rows(kind, n_rows, width, fraction):
    rows, outlier_count = add_outliers(make_shared_factor_rows(n_rows, width), kind, fraction)
    model = covary.RobustCCA(2).fit(split_views(rows))
    assert model.outliers_[:outlier_count].all()
    assert model.outliers_[outlier_count:].mean() < 0.01
    # With fewer than 10 rows per column, the default ridge is selected and need not be 0.
    clean = covary.CCA(2, ridge=model.ridge_).fit(split_views(rows[outlier_count:])).correlations_
    assert_allclose(model.correlations_, clean, atol=0.01)
    assert model.score(split_views(rows[outlier_count:])) > clean.sum() - 0.05
    if kind != "extreme":  # beside such rows, plain CCA cannot even see a second direction
        assert (
            covary.CCA(2).fit(split_views(rows)).score(split_views(rows[outlier_count:]))
            < clean.sum() - 0.05
        )
    inlier_views = split_views(rows[~model.outliers_])
    assert_same_codes(covary.CCA(2).fit(inlier_views), inlier_views, model, inlier_views)


@pytest.mark.parametrize("kind", ["point", "shifted", "line"])
@pytest.mark.parametrize("width", [30, 300])
def test_wide_views_select_the_ridge_on_the_inliers(kind, width):
    rows, outlier_count = add_outliers(make_shared_factor_rows(60, width), kind, 0.2)
    model = covary.RobustCCA(2).fit(split_views(rows))
    assert model.outliers_[:outlier_count].all()
    clean = covary.CCA(2).fit(split_views(rows[~model.outliers_]))
    assert model.ridge_ == pytest.approx(clean.ridge_)
    assert_allclose(model.heldout_correlations_, clean.heldout_correlations_)


def test_correlation_outliers_are_found():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 500, 3))
    y = x + 0.1 * noise
    y[:75] *= -1  # each view alone looks as it did
    assert covary.RobustCCA(3).fit(x, y).correlations_.min() > 0.99


@pytest.mark.parametrize("n_rows", [50, 2000])
def test_clean_skewed_rows_are_nearly_all_kept(n_rows):
    for seed in range(4):
        views = covary.testing.sample_views(n_rows, (5, 4, 3), seed)
        model = covary.RobustCCA(2).fit(views)
        assert model.outliers_.mean() <= 0.02
        assert_allclose(model.correlations_, covary.MCCA(2).fit(views).correlations_, atol=0.02)


def test_rare_classes_and_rare_values_are_not_outliers():
    rng, label = np.random.default_rng(0), np.arange(500) % 10
    x = rng.normal(size=(500, 5)) + 10 * rng.normal(size=(10, 5))[label]
    y = np.c_[np.eye(10)[label], rng.binomial(2, 0.1, (500, 3)), rng.uniform(size=500) < 0.05]
    assert not covary.RobustCCA(2).fit(x, y).outliers_.any()
    x[:55] += 100
    actual = covary.RobustCCA(2).fit(x, y).outliers_
    assert actual[:55].all()
    assert actual[55:].mean() < 0.01


def test_the_same_rows_are_found_in_any_order_and_units():
    (rows, _) = add_outliers(make_shared_factor_rows(200, 8), "scattered", 0.2)
    rng = np.random.default_rng(2)
    rows[:20] /= 3  # so that some are borderline
    order, rescaled = rng.permutation(200), (rows[:, ::-1] + 40) * np.logspace(-4, 4, 8)
    actual = covary.RobustCCA().fit(split_views(rows)).outliers_
    assert np.array_equal(
        covary.RobustCCA().fit(split_views(rescaled[order])).outliers_, actual[order]
    )


def test_no_more_than_max_outliers_are_excluded():
    rows, outlier_count = add_outliers(make_shared_factor_rows(200, 8), "scattered", 0.35)
    assert covary.RobustCCA().fit(split_views(rows)).outliers_.sum() == 50
    assert covary.RobustCCA(max_outliers=0.4).fit(split_views(rows)).outliers_[:outlier_count].all()
    assert not covary.RobustCCA(max_outliers=0).fit(split_views(rows)).outliers_.any()


def test_rows_of_small_weight_neither_hide_outliers_nor_use_up_max_outliers():
    rows, outlier_count = add_outliers(make_shared_factor_rows(200, 8), "shifted", 0.1)
    unreliable = 30 * np.random.default_rng(2).normal(size=(200, 8))
    views, weights = split_views(np.r_[rows, unreliable]), np.repeat([1, 0.02], 200)
    model = covary.RobustCCA(2).fit(views, sample_weight=weights)
    assert model.outliers_[:outlier_count].all()
    assert model.outliers_[outlier_count:200].mean() < 0.02
    expected = covary.CCA(2).fit(split_views(rows[outlier_count:])).correlations_
    assert_allclose(model.correlations_, expected, atol=0.02)


def test_integer_weights_find_the_outliers_of_repeated_rows():
    rows, _ = add_outliers(make_shared_factor_rows(150, 8), "scattered", 0.3)
    weights = np.random.default_rng(2).integers(1, 5, size=150)
    weighted = covary.RobustCCA().fit(split_views(rows), sample_weight=weights)
    repeated = covary.RobustCCA().fit(split_views(rows.repeat(weights, axis=0)))
    assert np.array_equal(weighted.outliers_.repeat(weights), repeated.outliers_)
