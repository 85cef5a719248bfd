"""Weights, confounds, predictions and scores under default settings."""

import numpy as np
import pandas as pd
import pytest
from cases import make_fast_model, make_two_factor_data, parametrize_methods
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score

import covary

X, Y, LABEL = make_two_factor_data()


@parametrize_methods(["cca", "mcca", "gcca", "ccals", "tcca", "pls", "rgcca", "pcca", "sparsecca"])
def test_every_linear_method_removes_declared_confounds(name):
    rng = np.random.default_rng(0)
    age = rng.normal(size=(600, 1))
    views = covary.Views([age + rng.normal(size=(600, w)) for w in (6, 4)], {"confounds": age})
    model = make_fast_model(name, 1).fit(views[:300])
    assert model.summary().n_suggested == 0
    assert abs(model.correlations(views[300:])[0]) < 0.2
    assert abs(np.corrcoef(model.encode(views[:300])["view0"][:, 0], age[:300, 0])[0, 1]) < 1e-8


@parametrize_methods(["kcca", "dcca", "ncca"])
def test_other_methods_refuse_confounds(name):
    with pytest.raises(ValueError, match="cannot remove them"):
        make_fast_model(name).fit(covary.Views([X, Y], {"confounds": X[:, 0]}))


def test_confounds_are_refused_where_they_would_be_ignored():
    views = covary.Views([X, Y], {"confounds": X[:, 0]})
    with pytest.raises(ValueError, match="partial_fit cannot remove"):
        covary.CCA().partial_fit(views)
    with pytest.raises(ValueError, match="fitted without"):
        covary.CCA().fit(X, Y).score(views)


def test_a_weighted_model_is_scored_with_weights(tmp_path):
    weights = np.arange(200) % 3
    covary.CCA(2).fit(X, Y, sample_weight=weights).save(tmp_path / "model")
    model = covary.load(tmp_path / "model")
    assert model.score(X, Y, sample_weight=weights) == pytest.approx(model.correlations_.sum())
    with pytest.raises(ValueError, match="score needs sample_weight"):
        model.score(X, Y)


def test_a_supervised_model_is_judged_on_its_labels():
    shuffled = np.random.default_rng(0).permutation(LABEL)
    model = covary.RGCCA(1, supervised=True)
    assert model.fit([X, Y], shuffled).summary().n_suggested == 0
    assert "judged by the labels" in model.fit([X, Y], LABEL).summary()
    assert model.summary().n_suggested == 1


def test_a_robust_fit_reports_one_validation_figure():
    x = np.r_[X[:195], np.full((5, 5), 50.0) + X[195:]]
    validation = [x[120:], Y[120:]]
    model = covary.RobustCCA(1).fit([x[:120], Y[:120]], validation=validation)
    assert_allclose(model.heldout_correlations_, model.correlations(validation))


@pytest.mark.parametrize("ridge", ["auto", 1e-3])
@pytest.mark.parametrize("noise", [1, 30])
def test_predicting_from_two_views_is_not_much_worse_than_from_the_better(ridge, noise):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(560, 2))
    arrays = [
        factors @ rng.normal(size=(2, 80)) + s * rng.normal(size=(560, 80)) for s in (1, noise, 1)
    ]
    views = covary.Views(dict(zip("abc", arrays, strict=True)))
    model, test = covary.MCCA(2, ridge=ridge).fit(views[:60]), views[60:]
    a, b, both = (r2_score(test["c"], model.predict(test.only(*s), "c")) for s in ("a", "b", "ab"))
    assert both > max(a, b) - 0.05


@parametrize_methods(["cca", "gcca", "rgcca", "pcca"])
@pytest.mark.parametrize("decimals", [2, 4])
def test_rounded_percentages_fit_as_unrounded_ones(name, decimals):
    parts = np.exp(0.2 * X)
    percentages = 100 * parts / parts.sum(1, keepdims=True)
    exact, rounded = (
        make_fast_model(name).fit(p, Y) for p in (percentages, percentages.round(decimals))
    )
    coarse = percentages.round(1)
    assert_allclose(rounded.correlations(coarse, Y), exact.correlations(coarse, Y), atol=0.02)


def test_a_duplicated_component_counts_once():
    rng = np.random.default_rng(0)
    views = list(rng.normal(size=(1000, 1)) + rng.normal(size=(2, 1000, 12)))
    duplicating = covary.CorrAE(6, encoders="linear", random_state=0).fit(views)
    assert duplicating.correlations(views).sum() > 3
    assert duplicating.score(views) <= covary.CCA(6).fit(views).score(views) + 0.05


@pytest.mark.parametrize("container", ["default", "pandas"])
def test_inverse_transform_knows_which_view_was_transformed(container):
    model = covary.CCA(4).set_output(transform=container).fit({"x": X, "y": Y})
    codes = model.transform({"y": Y})
    assert_allclose(model.inverse_transform(codes[:50], view="y"), Y[:50], atol=1e-10)
    assert_allclose(model.inverse_transform(codes, view="x"), model.predict({"y": Y}), atol=1e-10)
    assert isinstance(np.sum(codes.sum()), np.float64)


def test_feature_names_match_the_output_for_the_form_of_the_input():
    for arguments in ((X, Y), ([X, Y],)):
        model = covary.GCCA(2).fit(*arguments)
        assert len(model.get_feature_names_out()) == model.transform(arguments[0]).shape[1]


def test_long_names_stay_distinguishable_in_the_summary():
    names = [f"d__Bacteria;p__Firmicutes;g__{genus};s__uncultured_bacterium" for genus in "ABCDE"]
    summary = covary.CCA(1).fit([pd.DataFrame(X, columns=names), Y]).summary()
    assert sum(name in summary for name in names) == 3
