"""Statistics are taken over the rows that have what they need."""

import numpy as np
import pandas as pd
import pytest
from cases import make_fast_model, parametrize_methods
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import covary

LINEAR = ["cca", "mcca", "gcca", "ccals", "pls", "rgcca", "sparsecca", "pcca"]


def make_one_factor_views(view_count, n_rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(n_rows, 1))
    return [factor + 0.5 * rng.normal(size=(n_rows, 4)) for _ in range(view_count)]


@parametrize_methods(LINEAR)
@settings(max_examples=3)
@given(seed=st.integers(0, 999), fraction=st.floats(0.3, 0.75))
def test_masking_a_view_at_random_leaves_the_loadings_alone(name, seed, fraction):
    views = make_one_factor_views(2 if name == "cca" else 3, seed=seed)
    options = {"n_variables": 4} if name == "sparsecca" else {}
    complete = make_fast_model(name, 1, **options).fit(views)
    views[1][np.random.default_rng(seed).random(3000) < fraction] = np.nan
    masked = make_fast_model(name, 1, missing="impute", **options).fit(views)
    for view in complete.views_:
        assert_allclose(masked.loadings_[view], complete.loadings_[view], atol=0.05)
    assert_allclose(masked.summary().variance, complete.summary().variance, atol=0.08)
    actual, expected = (model.predict(views[0], view="view1") for model in (masked, complete))
    assert_allclose(actual.std(0) / expected.std(0), 1, atol=0.1)


def test_scattered_missing_entries_do_not_shrink_their_column():
    x, y = make_one_factor_views(2)
    complete = covary.CCA(1).fit(x, y)
    y[np.random.default_rng(0).random(3000) < 0.6, 0] = np.nan
    masked = covary.CCA(1, missing="impute").fit(x, y)
    assert_allclose(masked.predict(x).std(0), complete.predict(x).std(0), rtol=0.05)


def test_unpaired_rows_change_nothing():
    x, y = make_one_factor_views(2, 400)
    paired = covary.CCA(2).fit(x[:20], y[:20])
    x[20:200], y[200:] = np.nan, np.nan
    model = covary.CCA(2, missing="impute").fit(x, y)
    assert_allclose(model.transform(x[:20]), paired.transform(x[:20]), atol=1e-8)
    assert_allclose(model.heldout_correlations_, paired.heldout_correlations_, atol=1e-8)


def test_concatenated_codes_of_a_missing_view_come_from_the_other_views():
    views = make_one_factor_views(3)
    model = covary.GCCA(1, missing="impute", output="concat").fit(views)
    expected = model.transform(views)
    views[1][:1000] = np.nan
    actual = model.transform(views)
    design = expected[:, [0, 2]]
    regressed = design @ np.linalg.lstsq(design, expected[:, 1])[0]
    assert_allclose(actual[:1000, 1], regressed[:1000], atol=1e-8)
    assert_allclose(actual[1000:], expected[1000:])


def test_a_column_of_only_nan_is_named_or_predicted_as_nan(tmp_path):
    x, y = make_one_factor_views(2, 100)
    views = {"sea": pd.DataFrame(x, columns=list("abcd")).assign(b=np.nan), "air": y}
    with pytest.raises(ValueError, match="column 'b' of the view 'sea' is NaN in every row"):
        covary.CCA(missing="drop").fit(views)
    covary.CCA(missing="impute").fit(views).save(tmp_path / "model")
    predicted = covary.load(tmp_path / "model").predict({"air": y})
    assert (np.isnan(predicted) == [False, True, False, False]).all()
