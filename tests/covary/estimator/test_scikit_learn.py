import numpy as np
import pandas as pd
import polars
import pytest
from cases import (
    CLOSED_FORM,
    METHODS,
    TRAINED,
    get_fixed_options,
    get_side_columns,
    make_dataframes,
    make_fast_model,
    make_two_factor_data,
    parametrize_methods,
)
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import covary

VIEWS = covary.testing.sample_views(120)
X, Y, LABEL = make_two_factor_data(120)

EXEMPT = {
    "check_fit1d": "A 1-D array is a view with one column, not an error.",
    "check_dtype_object": "A cell that is no number is a ValueError naming it, not a TypeError.",
}
WEIGHT_CHECKS = ["s_pandas_series", "s_not_an_array", "s_list", "s_shape", "s_not_overwritten"]
EQUIVALENCE_CHECKS = ["_equivalence_on_dense_data", "_equivalence_on_sparse_data"]


def get_exempt_checks(name):
    def weights(checks, reason):
        return {f"check_sample_weight{check}": reason for check in checks}

    if name in TRAINED:
        rounding = "float32 networks round differently on other batches; conformance checks 1e-4."
        return (
            EXEMPT
            | weights(WEIGHT_CHECKS + EQUIVALENCE_CHECKS, "Only closed forms take sample_weight.")
            | {f"check_methods_{kind}_invariance": rounding for kind in ("subset", "sample_order")}
        )
    if name in ("nkcca", "fkcca"):
        return EXEMPT | weights(EQUIVALENCE_CHECKS, "Repeating rows changes the random draws.")
    if name == "ncca":
        return EXEMPT | weights(EQUIVALENCE_CHECKS, "The neighbours tried depend on the rows.")
    if name == "gfa":
        return EXEMPT | weights(EQUIVALENCE_CHECKS, "Copies of under 15 rows count as evidence.")
    if name == "robustcca":
        return EXEMPT | weights(EQUIVALENCE_CHECKS, "Outliers are found without the weights.")
    return EXEMPT


class Renamed(covary.CCA):
    """scikit-learn expects a pair of outputs from any class that is called CCA."""


class RenamedRegression(covary.PLSRegression):
    """The same holds for a class that is called PLSRegression."""


@pytest.mark.filterwarnings("ignore")
@parametrize_methods(
    [name for name in METHODS if "label" not in get_side_columns(name)]
)  # they pass no labels beside two views
def test_estimator_checks(name):
    model = make_fast_model(name, None, output="first")
    if name == "cca":
        model = Renamed(**model.get_params())
    if name == "plsregression":
        model = RenamedRegression(**model.get_params())
    model.set_params(
        **get_fixed_options(name)
    )  # repeated rows would fall in other folds, and choose otherwise
    results = check_estimator(model, expected_failed_checks=get_exempt_checks(name), on_fail=None)
    assert not {
        r["check_name"]: repr(r["exception"])[:300] for r in results if r["status"] == "failed"
    }


@parametrize_methods(METHODS)
def test_a_supervised_step_follows_and_needs_one_view(name):
    pipeline = make_pipeline(make_fast_model(name, output="first"), LogisticRegression()).fit(
        VIEWS, LABEL
    )
    alone = VIEWS.only("view0") if "confounds" in get_side_columns(name) else X
    assert np.array_equal(pipeline.predict(alone), pipeline.predict(VIEWS))


def test_searches_reach_nested_options_in_other_processes():
    model = covary.Model(2, encoders="identity", objective="cca")
    search = GridSearchCV(model, {"objective__cca__ridge": [0, 1e3]}, cv=3, n_jobs=2).fit(VIEWS)
    for ridge, score in zip([0, 1e3], search.cv_results_["mean_test_score"], strict=True):
        assert score == pytest.approx(
            cross_val_score(covary.CCA(2, ridge=ridge), X, Y, cv=3).mean()
        )
    assert model.objective == "cca"


def test_a_pipeline_is_searched_with_groups():
    pipeline = make_pipeline(covary.GCCA(), LogisticRegression())
    search = GridSearchCV(pipeline, {"gcca__n_components": [1, 2]}, cv=GroupKFold(3))
    assert (
        search.fit(VIEWS, LABEL, groups=np.arange(120) % 6).best_params_["gcca__n_components"] == 2
    )


@pytest.mark.parametrize(
    "objective",
    [
        "cca",
        {"name": "cca"},
        {"cca": {"ridge": 1}, "reconstruction": {}},
        covary.objectives.CCA(),
        ["infonce", covary.objectives.CCA(weight=2)],
        [{"cca": {}}, "infonce"],
    ],
)
def test_nested_options_are_set_in_every_form(objective):
    before = repr(objective)
    model = clone(covary.Model(objective=objective))
    model.set_params(objective__cca__ridge=0.5, encoders__hidden=[3], optimizer__epochs=2)
    assert repr(objective) == before
    assert model.fit(VIEWS).ridge_ == {"view0": 0.5, "view1": 0.5}
    assert model.encoders_["view0"][1].out_features == 3
    assert len(model.history_) == model.get_params()["optimizer__epochs"] == 2


def test_unknown_options_are_refused():
    with pytest.raises(ValueError, match="Invalid parameter 'objectiv'"):
        covary.Model().set_params(objectiv__cca__ridge=1)
    with pytest.raises(ValueError, match="'rigde' is not among its options"):
        covary.Model().set_params(objective__cca__rigde=1).fit(VIEWS)


@parametrize_methods(CLOSED_FORM)
def test_frames_come_out_with_their_labels(name):
    left, right, _ = make_dataframes(40)
    views = {"left": left, "right": right[::-1]}
    model = clone(make_fast_model(name, output="concat").set_output(transform="pandas")).fit(views)
    frame = model.transform(views)
    assert list(frame.index) == list(left.index)
    assert list(frame) == list(model.get_feature_names_out())
    assert_allclose(
        frame[["right_component0", "right_component1"]], model.encode([None, right])["right"]
    )
    assert isinstance(model.set_output(transform="polars").transform(views), polars.DataFrame)


def test_the_global_output_setting_is_heeded():
    with config_context(transform_output="pandas"):
        assert isinstance(covary.CCA().fit_transform(X, Y), pd.DataFrame)


def test_an_unfitted_model_says_so_and_views_is_no_array():
    with pytest.raises(NotFittedError):
        covary.CCA().transform(X)
    with pytest.raises(TypeError, match="not one array"):
        np.asarray(VIEWS)
