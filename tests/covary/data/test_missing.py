import numpy as np
import pandas as pd
import pytest
from cases import (
    METHODS,
    TEXTBOOK,
    assert_same_codes,
    make_dataframes,
    make_fast_model,
    make_two_factor_data,
    parametrize_methods,
)
from numpy.testing import assert_allclose

import covary

X, Y, LABEL = make_two_factor_data(80)
X_WITH_NAN = np.where(np.random.default_rng(0).uniform(size=X.shape) < 0.05, np.nan, X)
IS_COMPLETE = ~np.isnan(X_WITH_NAN).any(1)


@parametrize_methods(METHODS)
def test_dropping_equals_a_fit_on_the_complete_rows(name):
    model = make_fast_model(name, missing="drop").fit([X_WITH_NAN, Y], LABEL)
    assert_same_codes(
        make_fast_model(name).fit([X[IS_COMPLETE], Y[IS_COMPLETE]], LABEL[IS_COMPLETE]),
        [X],
        model,
        [X],
        1e-4,
    )
    assert np.array_equal(np.isnan(model.transform(X_WITH_NAN)).any(1), ~IS_COMPLETE)
    assert np.array_equal(np.isnan(model.predict(X_WITH_NAN, "view1")).any(1), ~IS_COMPLETE)
    assert model.score([X_WITH_NAN, Y], LABEL) == pytest.approx(
        model.score([X[IS_COMPLETE], Y[IS_COMPLETE]], LABEL[IS_COMPLETE])
    )


@parametrize_methods(
    [name for name in METHODS if name not in ("pcca", "gfa")]
)  # these impute the posterior mean
def test_imputing_uses_the_training_means(name):
    model = make_fast_model(name, missing="impute").fit([X_WITH_NAN, Y], LABEL)
    new = X[:3] + 100
    with_nan, filled = new.copy(), new.copy()
    with_nan[0, 1], filled[0, 1] = np.nan, np.nanmean(X_WITH_NAN[:, 1])
    assert_allclose(model.transform(with_nan), model.transform(filled), atol=1e-9)


@parametrize_methods(TEXTBOOK)
def test_imputing_equals_a_fit_on_filled_rows(name):
    filled = np.where(np.isnan(X_WITH_NAN), np.nanmean(X_WITH_NAN, 0), X_WITH_NAN)
    # A ridge would act on other scales, since those come from the observed entries.
    model = make_fast_model(name, missing="impute", ridge=0).fit([X_WITH_NAN, Y])
    assert_same_codes(make_fast_model(name, ridge=0).fit([filled, Y]), [X], model, [X])


@parametrize_methods(["mcca", "gcca", "ccals"])
def test_rows_that_lack_a_view_count_for_the_others(name):
    a, b, c = map(pd.DataFrame, covary.testing.sample_views(900, (6, 5, 4)).values())
    views = {"a": a[:600], "b": b[300:], "c": pd.concat([c[:300], c[600:]])}  # no row has all three
    model = make_fast_model(name, missing="impute", output="mean").fit(views)
    full = make_fast_model(name).fit({"a": a, "b": b, "c": c})
    assert_allclose(model.correlations({"a": a, "b": b, "c": c}), full.correlations_, atol=0.02)
    assert_allclose(model.correlations_, full.correlations_, atol=0.05)
    view_codes = model.encode({"a": a[:300], "c": c[:300]})
    assert_allclose(model.transform(views)[:300], (view_codes["a"] + view_codes["c"]) / 2)


def test_labels_that_one_view_lacks_are_missing_rows():
    left, right, _ = make_dataframes(60)
    model = covary.CCA(missing="drop").fit([left[5:], right[:50]])
    assert_allclose(model.correlations_, covary.CCA().fit([left[5:50], right[5:50]]).correlations_)


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_infinity_is_never_treated_as_missing(missing):
    with pytest.raises(ValueError, match=r"inf in row 0 .*, column 0"):
        covary.CCA(missing=missing).fit([np.r_[[[np.inf] * 5], X[1:]], Y])


def test_dropping_every_row_says_so():
    alternating = np.where(np.arange(80)[:, None] % 2 == [0, 1], np.nan, Y[:, :2])
    with pytest.raises(ValueError, match="0 samples of the 80 are usable"):
        covary.CCA(missing="drop").fit([X, alternating])
