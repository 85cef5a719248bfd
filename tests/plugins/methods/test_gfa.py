import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import covary
from covary import GroupFactorAnalysis
from covary.cli import main
from covary_plugins.objectives.gfa_likelihoods import GAUSSIAN
from covary_plugins.objectives.gfa_posteriors import (
    CompleteGaussianPosterior,
    EntrywisePosterior,
    FactorPosterior,
)

ACTIVITY = np.array([[1, 1, 1], [1, 1, 0], [0, 1, 1], [1, 0, 0], [0, 0, 1]], dtype=bool)
MIXED = ["gaussian", "bernoulli", "count"]


def make_planted_data(n_rows=300, likelihoods=("gaussian",) * 3, factor_stds=1.0):
    """Return the views, the true factors and each view's expected values."""
    rng = np.random.default_rng(0)
    factors, views, expected = rng.normal(size=(n_rows, 5)) * factor_stds, [], []
    for active, width, likelihood in zip(ACTIVITY.T, (40, 50, 30), likelihoods, strict=True):
        predictor = factors @ (rng.normal(size=(5, width)) * active[:, None])
        if likelihood == "gaussian":
            expected.append(predictor + 10)
            views.append(rng.normal(expected[-1]))
        elif likelihood == "bernoulli":
            expected.append(expit(predictor - 0.5))
            views.append(rng.binomial(1, expected[-1]).astype(float))
        else:
            expected.append(np.exp(predictor / 2 + 1))
            views.append(rng.negative_binomial(4, 4 / (4 + expected[-1])).astype(float))
    return views, factors, expected


def mask_entries(views, fraction=0.15):
    rng = np.random.default_rng(1)
    return [np.where(rng.random(view.shape) < fraction, np.nan, view) for view in views]


def check_recovery(model, views, factors, min_correlation):
    """Check the factors and their views, and return each true factor's component."""
    correlations = np.abs(np.corrcoef(factors.T, model.transform(views).T)[:5, 5:])
    assert (model.variance_explained_.max(axis=1) > 0.01).sum() == 5
    assert correlations.max(1).min() > min_correlation
    components = correlations.argmax(1)
    assert np.array_equal(model.variance_explained_.to_numpy()[components] > 0.01, ACTIVITY)
    return components


@pytest.fixture(scope="module")
def mixed_fit():
    views, factors, expected = make_planted_data(likelihoods=MIXED)
    masked = mask_entries(views)
    model = GroupFactorAnalysis(8, likelihoods=MIXED, missing="impute").fit(masked)
    return model, masked, factors, expected


def test_shared_and_private_factors_are_found_and_the_rest_dropped():
    views, factors, expected = make_planted_data()
    model = GroupFactorAnalysis(12).fit(views)
    components = check_recovery(model, views, factors, 0.95)
    assert model.n_components_ == 5
    assert components[0] == 0
    assert set(components[3:]) == {3, 4}  # private factors come last
    for (name, fractions), view, signal in zip(
        model.variance_explained_.items(), views, expected, strict=True
    ):
        assert fractions.sum() == pytest.approx((signal.var(0) / view.var(0)).mean(), abs=0.02)
        assert not model.encode(views)[name][:, fractions == 0].any()
    assert "private" in model.summary()


def test_transform_and_encode_are_the_gaussian_conditional_means():
    views, _, _ = make_planted_data()
    model = GroupFactorAnalysis(6, scale=False, missing="impute").fit(views)
    models = model.losses_["gfa"].get_models().values()
    noise = torch.cat([each.dispersion for each in models]).cpu().numpy()
    uncertainty = torch.cat([each.loading_variances for each in models]).cpu().numpy()
    loadings, mean = np.vstack([*model.factor_loadings_.values()]), np.hstack(views).mean(0)
    masked = mask_entries([view[:1] for view in views], 0.4)

    def condition(row, uncertain_columns=None):
        known = ~np.isnan(row)
        prior = 1 / (1 + (uncertainty / noise[:, None])[uncertain_columns or known].sum(0))
        cross = prior[:, None] * loadings[known].T
        return cross @ np.linalg.solve(
            loadings[known] @ cross + np.diag(noise[known]), (row - mean)[known]
        )

    row = np.hstack(masked)[0]
    assert_allclose(model.transform(masked)[0], condition(row), atol=1e-8)
    row[40:] = np.nan
    assert_allclose(model.encode(masked)["view0"][0], condition(row, slice(40)), atol=1e-8)
    expected = (loadings @ condition(row) + mean)[90:]
    assert_allclose(model.predict(masked[0], "view2")[0], expected, atol=1e-8)


def test_the_two_loading_posteriors_agree_on_rows_that_lack_the_view():
    torch.manual_seed(0)
    values, means = torch.randn(30, 6).double() + 2, torch.randn(30, 3).double() + 1
    observed, weights = torch.arange(30) % 4 > 0, torch.rand(30).double() + 0.5
    roots, prior = torch.randn(2, 3, 3).double(), torch.tensor([0.5, 2, 9]).double()
    factors = FactorPosterior(means, roots @ roots.mT / 9, torch.arange(30) % 2)
    complete = CompleteGaussianPosterior(values, observed, weights)
    entrywise = EntrywisePosterior(values, observed[:, None].expand(-1, 6), weights, GAUSSIAN)
    actual, expected = (
        complete.update_loadings(factors, prior),
        entrywise.update_loadings(factors, prior),
    )
    for name in ("loadings", "loading_variances", "intercepts", "dispersion", "second_moment"):
        assert_allclose(getattr(complete, name), getattr(entrywise, name), atol=1e-10)
    assert_allclose(actual.linear, expected.linear, atol=1e-10)
    assert_allclose(actual.precision * observed[:, None, None], expected.precision, atol=1e-10)
    assert_allclose(actual.bound, expected.bound)


def test_discrete_views_with_missing_entries_recover_the_factors(mixed_fit):
    model, masked, factors, _ = mixed_fit
    check_recovery(model, masked, factors, 0.85)
    shapes = model.losses_["gfa"].get_models()["view2"].dispersion
    assert 3 < float(shapes.median()) < 5.5


def test_every_sweep_raises_the_bound(mixed_fit):
    model = GroupFactorAnalysis(
        5, likelihoods=MIXED, missing="impute", min_variance=0, tolerance=1e-4
    )
    assert (np.diff(model.fit(mixed_fit[1]).history_["loss"]) < 0).all()


def test_imputation_keeps_observed_entries_and_beats_the_gaussian_likelihood(mixed_fit):
    model, masked, _, expected = mixed_fit
    gaussian = GroupFactorAnalysis(5, missing="impute").fit(masked).impute(masked)
    for index, (name, completed) in enumerate(model.impute(masked).items()):
        missing_mask = np.isnan(masked[index])
        assert np.array_equal(completed[~missing_mask], masked[index][~missing_mask])
        errors = [
            np.abs(x - expected[index])[missing_mask].mean() for x in (completed, gaussian[name])
        ]
        assert errors[0] < errors[1] or index == 0
    probabilities = model.impute({"view0": masked[0]})["view1"]
    assert 0 < probabilities.min() < probabilities.max() < 1


def test_rows_with_one_view_are_used():
    views, factors, _ = make_planted_data(450)
    views[0][:100] = views[1][:100] = views[2][100:200] = np.nan
    model = GroupFactorAnalysis(8, missing="impute").fit(views)
    assert "450 rows" in model.summary()
    check_recovery(model, [view[200:] for view in views], factors[200:], 0.95)


def test_by_group_finds_a_factor_that_one_group_lacks(tmp_path):
    groups = np.repeat(["treated", "control"], 200)
    stds = np.where(groups[:, None] == "control", [1, 0, 1, 1, 1], 1)
    arrays, factors, _ = make_planted_data(400, factor_stds=stds)
    views = covary.Views(arrays, {"group": groups})
    model = GroupFactorAnalysis(8, by_group=True).fit(views)
    component = check_recovery(model, views, factors, 0.9)[1]
    table = model.variance_explained_by_group_
    assert table.loc[("control", component), "view0"] < 0.01
    assert table.loc[("treated", component), "view0"] > 0.1
    model.save(tmp_path / "model.safetensors")
    loaded = covary.load(tmp_path / "model.safetensors")
    pd.testing.assert_frame_equal(loaded.variance_explained_by_group_, table)
    with pytest.raises(ValueError, match="needs the side column 'group'"):
        model.fit(arrays)


def test_confounds_give_the_fit_of_the_residuals():
    views, _, _ = make_planted_data()
    age = np.random.default_rng(2).normal(size=(300, 1))
    views = [view + 2 * age for view in views]
    design = np.c_[age, np.ones(300)]
    residuals = [view - design @ np.linalg.lstsq(design, view)[0] for view in views]
    confounded = covary.Views(views, {"confounds": age})
    actual = GroupFactorAnalysis(6, scale=False).fit_transform(confounded)
    assert_allclose(actual, GroupFactorAnalysis(6, scale=False).fit_transform(residuals), atol=1e-6)
    with pytest.raises(ValueError, match="cannot remove confounds"):
        GroupFactorAnalysis(likelihoods="count").fit(confounded)


def test_only_the_ratios_of_weights_matter():
    views, _, _ = make_planted_data(100)
    weights = np.random.default_rng(3).uniform(0.2, 2, 100)
    plain, weighted, rescaled = (
        GroupFactorAnalysis(6).fit(views, sample_weight=w).transform(views)
        for w in (None, weights, weights / 1000)
    )
    assert_allclose(rescaled, weighted, atol=1e-6)
    assert not np.allclose(plain, weighted, atol=1e-2)


def test_a_whole_weight_is_a_repeated_row():
    views = covary.Views(make_planted_data(100)[0])
    counts = np.random.default_rng(3).integers(0, 4, 100)
    repeated = GroupFactorAnalysis(6).fit(views[np.repeat(np.arange(100), counts)])
    weighted = GroupFactorAnalysis(6).fit(views, sample_weight=counts)
    assert_allclose(weighted.transform(views), repeated.transform(views), atol=1e-6)


def test_noise_leaves_no_factor():
    views = list(np.random.default_rng(0).normal(size=(2, 500, 40)))
    model = GroupFactorAnalysis(5).fit(views)
    assert model.variance_explained_.to_numpy().sum() < 0.02
    model.set_params(min_variance=0.02).fit(views)
    assert "No factor is active" in model.summary()
    assert not model.transform(views).any()


def test_values_outside_the_support_are_refused(mixed_fit):
    model, masked, _, _ = mixed_fit
    with pytest.raises(ValueError, match=r"'view2' has the value .* only whole numbers"):
        model.transform({"view2": masked[2] + 0.5})
    with pytest.raises(ValueError, match=r"'view0' has the value .* only 0 and 1"):
        GroupFactorAnalysis(likelihoods="bernoulli", missing="impute").fit(masked)


def test_too_few_sweeps_warn_and_impute_needs_its_policy():
    views, _, _ = make_planted_data(100)
    with pytest.warns(ConvergenceWarning, match="not converged in 2 sweeps"):
        model = GroupFactorAnalysis(sweeps=2).fit(views)
    with pytest.raises(ValueError, match="needs a fit with missing='impute'"):
        model.impute(views)


def test_the_command_line_fits_and_predicts_counts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gene, _, reads = make_planted_data(100, MIXED)[0]
    np.save("gene.npy", gene)
    np.save("reads.npy", reads)
    options = ["--method", "gfa", "--set", "likelihoods=['gaussian', 'count']"]
    assert not main(["fit", "gene.npy", "reads.npy", *options, "-o", "model.safetensors"])
    assert not main(["predict", "model.safetensors", "gene.npy", "-o", "predicted.csv"])
    expected = (
        GroupFactorAnalysis(likelihoods=["gaussian", "count"]).fit([gene, reads]).predict(gene)
    )
    assert_allclose(pd.read_csv("predicted.csv").iloc[:, -30:], expected, rtol=1e-4)


def make_column_pairs():
    """Return views in which each column of y depends on one of x, which no few factors explain."""
    x, noise, z = np.random.default_rng(0).normal(size=(3, 300, 20))
    return {"x": x, "y": 5 + 3 * x + noise, "z": z[:, :4]}


def test_a_view_that_the_factors_predict_poorly_is_regressed(tmp_path):
    views = make_column_pairs()
    expected = 5 + 3 * views["x"]
    views["y"][200:], views["y"][0, 0] = np.nan, np.nan
    model = GroupFactorAnalysis(2, missing="impute").fit(views)
    assert model.regressed_views_ == ["x", "y"]
    imputed = model.impute(views)["y"]
    assert np.square(imputed - expected)[200:].mean() < 0.2  # the column means give 9
    assert_allclose(imputed[1:200], views["y"][1:200])
    assert_allclose(model.predict(views, "y")[200:], imputed[200:])
    assert np.square(model.predict({"x": views["x"]}, "y") - expected).mean() < 0.2
    model.save(tmp_path / "model.safetensors")
    assert_allclose(covary.load(tmp_path / "model.safetensors").impute(views)["y"], imputed)


def test_planted_factors_need_no_regression():
    assert GroupFactorAnalysis(6).fit(make_planted_data()[0]).regressed_views_ == []


def test_imputed_tcga_protein_is_as_close_as_by_ridge_regression(data_directory):
    views = [
        pd.read_csv(data_directory / f"omics/tcga_train_{name}.csv", index_col=0).to_numpy()
        for name in ("mrna", "mirna", "protein")
    ]
    protein, errors = views.pop(), np.zeros(2)
    for fold in range(3):
        is_test = np.arange(150)[:, None] % 3 == fold
        masked = [*views, np.where(is_test, np.nan, protein)]
        imputed = GroupFactorAnalysis(missing="impute").fit(masked).impute(masked)["view2"]
        x, is_train = np.hstack(views), ~is_test[:, 0]
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(0, 4, 17)))
        filled = np.where(is_test, ridge.fit(x[is_train], protein[is_train]).predict(x), protein)
        errors += [np.square(each - protein).sum() for each in (imputed, filled)]
    assert errors[0] <= errors[1]
