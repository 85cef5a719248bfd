import numpy as np
import pytest
from cases import assert_same_codes, compute_dense_cca, make_two_factor_data, standardize
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import covary


def sample_model_rows(n_rows, widths, seed=0):
    """Sample rows from the model, in uneven units, with their mean and covariance."""
    rng, total = np.random.default_rng(seed), sum(widths)
    loadings = rng.normal(size=(total, 2)) * [1.2, 0.7]
    noise = block_diag(*(np.eye(w) + 0.3 * rng.normal(size=(w, w)) for w in widths))
    root = np.c_[loadings, noise] * rng.uniform(0.5, 4, (total, 1))
    mean = rng.normal(0, 5, total)
    return mean + rng.normal(size=(n_rows, total + 2)) @ root.T, mean, root @ root.T


def split_views(rows, widths):
    return np.split(rows, np.cumsum(widths)[:-1], axis=1)


def make_incomplete_rows(n_rows, widths):
    """A fifth of the entries are missing, and so is the first view of a fifth of the rows."""
    rows = sample_model_rows(n_rows, widths)[0]
    rows[np.random.default_rng(1).uniform(size=rows.shape) < 0.2] = np.nan
    rows[: n_rows // 5, : widths[0]] = np.nan
    return rows[~np.isnan(rows).all(1)]


def get_parameters(model):
    mean, loadings = (np.concatenate([*d.values()]) for d in (model.means_, model.factor_loadings_))
    return mean, loadings, loadings @ loadings.T + block_diag(*model.noise_.values())


def compute_log_likelihood(rows, mean, covariance):
    """Return the mean log density of the observed entries, and its gradients in μ and Σ."""
    total, mean_gradient, covariance_gradient = 0, np.zeros_like(mean), np.zeros_like(covariance)
    for row in rows - mean:
        observed = ~np.isnan(row)
        inverse = np.linalg.inv(covariance[np.ix_(observed, observed)])
        solved = inverse @ row[observed]
        total += (np.linalg.slogdet(inverse / (2 * np.pi))[1] - solved @ row[observed]) / 2
        mean_gradient[observed] += solved
        covariance_gradient[np.ix_(observed, observed)] += (np.outer(solved, solved) - inverse) / 2
    return total / len(rows), mean_gradient / len(rows), covariance_gradient / len(rows)


def compute_posterior_means(first_view, mean, loadings, covariance):
    """Return E[z | observed entries] for each row of the first view."""
    means = []
    for row in first_view - mean[: first_view.shape[1]]:
        observed = np.flatnonzero(~np.isnan(row))
        inverse = np.linalg.inv(covariance[np.ix_(observed, observed)])
        means.append(row[observed] @ inverse @ loadings[observed])
    return np.array(means)


def test_two_complete_views_reach_bach_and_jordans_maximum():
    x, y, _ = make_two_factor_data()
    model = covary.ProbabilisticCCA(2).fit([x, y])
    assert_same_codes(covary.CCA(2).fit([x, y]), [x, y], model, [x, y])
    log_determinant = sum(
        np.linalg.slogdet(2 * np.pi * np.e * np.cov(v.T, bias=True))[1] for v in (x, y)
    )
    shared = np.log(1 - compute_dense_cca(x, y)[0][:2] ** 2).sum()
    assert model.log_likelihood_ == pytest.approx(-(log_determinant + shared) / 2, abs=1e-9)


@pytest.mark.parametrize(
    ("widths", "has_missing"), [((4, 3), True), ((4, 3, 3), True), ((4, 3, 3), False)]
)
def test_em_converges_to_a_stationary_point_of_the_likelihood(widths, has_missing):
    rows = make_incomplete_rows(300, widths) if has_missing else sample_model_rows(300, widths)[0]
    model = covary.ProbabilisticCCA(2, ridge=0, missing="impute", tolerance=1e-12)
    mean, loadings, covariance = get_parameters(model.fit(split_views(rows, widths)))
    value, mean_gradient, covariance_gradient = compute_log_likelihood(rows, mean, covariance)
    assert model.log_likelihood_ == pytest.approx(value, abs=1e-9)
    noise_gradient = covariance_gradient * block_diag(*(np.ones((w, w)) for w in widths))
    for gradient in (mean_gradient, covariance_gradient @ loadings, noise_gradient):
        assert_allclose(gradient, 0, atol=1e-5)
    assert len(model.history_) > 2
    assert np.diff(model.history_["loss"]).max() < 1e-13


def test_the_penalised_likelihood_never_falls_with_few_rows():
    model = covary.ProbabilisticCCA(2, ridge=0.05, missing="impute", sweeps=30)
    losses = model.fit(split_views(make_incomplete_rows(25, (12, 9, 8)), (12, 9, 8))).history_[
        "loss"
    ]
    assert (np.diff(losses) < 0).all()
    assert (len(losses), model.converged_) == (30, False)


def test_codes_are_posterior_means_given_the_observed_entries(tmp_path):
    rows = make_incomplete_rows(300, (4, 3, 3))
    covary.ProbabilisticCCA(2, missing="impute").fit(split_views(rows, (4, 3, 3))).save(
        tmp_path / "m"
    )
    model = covary.load(tmp_path / "m")
    mean, loadings, covariance = get_parameters(model)
    expected = compute_posterior_means(rows[:, :4], mean, loadings, covariance)
    codes = model.transform(rows[:, :4])
    assert_allclose(standardize(codes), standardize(expected), atol=1e-8)


def test_values_missing_at_random_bias_mean_filling_and_not_the_likelihood():
    rows, mean, covariance = sample_model_rows(4000, (4, 4))
    complete, std = split_views(rows.copy(), (4, 4)), np.sqrt(covariance.diagonal())
    for column, cause in ((0, 3), (1, 7), (4, 7), (5, 3)):
        rows[rows[:, cause] > mean[cause], column] = np.nan
    model = covary.ProbabilisticCCA(2, missing="impute").fit(split_views(rows, (4, 4)))
    filled = covary.CCA(2, missing="impute").fit(split_views(rows, (4, 4)))
    actual, _, fitted = get_parameters(model)
    assert abs((actual - mean) / std).max() < 0.06 < abs(np.nanmean(rows - mean, 0) / std).max()
    assert abs((fitted - covariance) / np.outer(std, std)).max() < 0.1
    best = covary.CCA(2).fit(complete).score(complete)
    assert best - model.score(complete) < 0.01 < best - filled.score(complete)


def test_a_constant_or_empty_column_has_no_effect_with_missing_values():
    x, y = split_views(make_incomplete_rows(200, (4, 3)), (4, 3))
    padded = np.c_[x, np.where(np.isnan(x[:, 0]), np.nan, 7), np.full(len(x), np.nan)]
    reference, model = (
        covary.ProbabilisticCCA(2, missing="impute").fit([v, y]) for v in (x, padded)
    )
    assert_same_codes(reference, [x, y], model, [padded, y])
    assert model.log_likelihood_ == pytest.approx(reference.log_likelihood_)


@pytest.mark.parametrize("widths", [(40, 30), (40, 3), (40, 8, 8)])
def test_wide_views_are_at_the_optimum_of_the_dense_penalised_likelihood(widths, tmp_path):
    rows, ridge = sample_model_rows(20, widths)[0], 50.0
    model = covary.ProbabilisticCCA(2, ridge=ridge, scale=False, missing="impute", tolerance=1e-12)
    model.fit(split_views(rows, widths)).save(tmp_path / "model")
    model = covary.load(tmp_path / "model")
    assert model.converged_
    mean, loadings, covariance = get_parameters(model)
    value, mean_gradient, covariance_gradient = compute_log_likelihood(rows, mean, covariance)
    assert model.log_likelihood_ == pytest.approx(value, abs=1e-6)
    precision = np.linalg.inv(covariance)
    penalty = ridge * np.trace(precision) / 2
    assert model.history_["loss"].iloc[-1] == pytest.approx(penalty - value, abs=1e-5)
    covariance_gradient += ridge * precision @ precision / 2
    noise_gradient = covariance_gradient * block_diag(*(np.ones((w, w)) for w in widths))
    for gradient in (mean_gradient, covariance_gradient @ loadings, noise_gradient):
        assert_allclose(gradient, 0, atol=1e-5)

    new_rows = make_incomplete_rows(30, widths)[:, :40]
    new_rows[-1] = rows[0, :40]
    expected = compute_posterior_means(new_rows, mean, loadings, covariance)
    assert_allclose(standardize(model.transform(new_rows)), standardize(expected), atol=1e-8)


def test_two_views_of_20000_columns_give_cca_at_the_selected_ridge():
    views = covary.testing.sample_views(30, (20_000, 20_000))
    model = covary.ProbabilisticCCA(2).fit(views)
    assert_same_codes(covary.CCA(2, ridge=model.ridge_).fit(views), views, model, views)
    assert model.factor_loadings_["view0"].shape == (20_000, 2)


def test_missing_values_in_very_wide_views_are_refused_with_the_memory_needed():
    x, y = np.random.default_rng(0).normal(size=(2, 10, 200_000))
    x[0, 0] = np.nan
    with pytest.raises(ValueError, match=r"with missing values.*GB.*missing='drop'"):
        covary.ProbabilisticCCA(1, missing="impute").fit(x, y)


@pytest.mark.parametrize("kind", ["incomplete", "collinear", "wide"])
def test_the_onnx_graph_imputes_as_the_model_does(kind, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    widths = (60, 3) if kind == "wide" else (6, 3)
    rows = sample_model_rows(20 if kind == "wide" else 200, widths)[0]
    if kind == "incomplete":
        rows = make_incomplete_rows(200, widths)
    elif kind == "collinear":
        rows[:, 1], rows[:, 2] = rows[:, 0] - rows[:, 3], 7
    x, y = split_views(rows, widths)
    model = covary.ProbabilisticCCA(2, missing="impute").fit(x, y)
    model.to_onnx(tmp_path / "model.onnx")
    x = np.where(np.random.default_rng(2).uniform(size=x.shape) < 0.3, np.nan, x)
    x[0], x[1] = np.nan, rows[-1, : widths[0]]
    actual = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"rows": x})[0]
    assert_allclose(actual, model.transform(x), atol=1e-6)


@pytest.mark.parametrize("pair_count", [20, 80])
def test_unpaired_rows_do_not_harm_a_fit_of_few_pairs(pair_count):
    rng = np.random.default_rng(0)
    latent, nuisance = rng.normal(size=(2500, 1)), rng.normal(size=(2, 2500, 2))
    x, y = (
        latent + own @ rng.normal(0, 2, (2, 24)) + rng.normal(size=(2500, 24)) for own in nuisance
    )
    test = [x[1500:].copy(), y[1500:].copy()]
    x[pair_count:800], y[800:] = np.nan, np.nan
    pairs = covary.ProbabilisticCCA(1).fit([x[:pair_count], y[:pair_count]])
    model = covary.ProbabilisticCCA(1, missing="impute").fit([x[:1500], y[:1500]])
    assert model.correlations(test)[0] > pairs.correlations(test)[0] - 0.02 > 0.6
    assert abs(model.means_["view0"]).mean() < abs(pairs.means_["view0"]).mean()
