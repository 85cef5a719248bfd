import numpy as np
import pandas as pd
import pytest
from cases import make_dataframes, make_fast_model, make_two_factor_data, standardize
from numpy.testing import assert_allclose

import covary

X, Y, _ = make_two_factor_data()


@pytest.mark.parametrize("options", [{}, {"ridge": 0.5, "scale": False}])
def test_variance_and_redundancy_are_those_of_regressions(options):
    model = covary.CCA(2, **options).fit(X, Y)
    view, variance = standardize(X) if model.scale else X - X.mean(0), model.summary().variance
    for column, codes in zip(variance, model.encode([X, Y]).values(), strict=True):
        left = [np.linalg.lstsq(codes[:, [k]], view)[1].sum() for k in range(2)]
        assert_allclose(variance.xs("view0", level="view")[column], 1 - left / (view**2).sum())


def test_the_leading_variable_is_named_and_a_loaded_model_says_the_same(tmp_path):
    model = covary.CCA(2).fit(make_dataframes()[:2])
    loadings = model.loadings_["view1"]["component1"]
    name = loadings.abs().idxmax()
    assert f"%  {name} ({loadings[name]:+.2f})" in model.summary().splitlines()[-1]
    model.save(tmp_path / "model")
    assert covary.load(tmp_path / "model").summary()._repr_html_() == model.summary()._repr_html_()


def test_the_components_that_hold_out_are_suggested():
    summary = covary.CCA(4).fit([X[:120], Y[:120]], validation=[X[120:], Y[120:]]).summary()
    assert summary.n_suggested == 2
    assert "2 of 4 components held out on 80 unseen rows. Keep the first 2." in summary
    summary = covary.CCA(4).fit(X, Y).summary()
    assert summary.n_suggested == 2
    assert "2 of 4 components are beyond chance on 200 rows of the training data" in summary


def test_names_stay_text():
    table = pd.DataFrame(X[:, :3], columns=["<script>", "a\x1b[2J\nb", "long" * 50])
    summary = covary.CCA(1).fit({"<b>": table, "y": Y}).summary()
    page = summary._repr_html_()
    assert "&lt;script&gt;" in page
    assert "&lt;b&gt;" in page
    assert not any(markup in page for markup in ("<script>", "<b>", "\x1b"))
    assert max(map(len, summary.splitlines())) < 110


def test_it_is_short_with_many_variables_and_components():
    rng = np.random.default_rng(0)
    views = [rng.normal(size=(40, 20_000)), rng.normal(size=(40, 50))]
    summary = covary.CCA(30, ridge=1.0).fit(views).summary()
    assert len(summary.splitlines()) < 40
    assert len(summary._repr_html_()) < 5000
    assert (len(summary.table), len(summary.variance)) == (30, 60)


def test_a_view_without_an_encoder_has_only_a_redundancy():
    variance = make_fast_model("splitae", encoders="linear").fit(X, Y).summary().variance
    assert variance.loc[0].isna().to_numpy().tolist() == [[False, True], [True, False]]
