import numpy as np
import pandas as pd
import polars
import pytest
import torch
from cases import assert_same_codes, compute_dense_cca, compute_pearson
from numpy.testing import assert_allclose

import covary
from covary import Views
from covary.testing import sample_views


def make_confounded_data(n_rows=200, widths=(5, 4), shared=True, seed=0):
    """Return views confounded by age and site, the table of both, and its design matrix."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"age": rng.normal(50, 10, n_rows), "site": rng.choice(["a", "b", "c"], n_rows)}
    )
    design = np.c_[table.age, pd.get_dummies(table.site)].astype(float)
    clean = sample_views(n_rows, widths, seed).values()
    views = [
        (view if shared else rng.normal(size=view.shape))
        + design * [0.5, 5, 5, 5] @ rng.normal(size=(4, view.shape[1]))
        for view in clean
    ]
    return views, table, design


def compute_residuals(view, design, fitted_on=slice(None)):
    return view - design @ np.linalg.lstsq(design[fitted_on], view[fitted_on])[0]


def attach_confounds(confounds, views=None):
    return Views(VIEWS if views is None else views, {"confounds": confounds})


VIEWS, TABLE, DESIGN = make_confounded_data()
EXPECTED = compute_dense_cca(*(compute_residuals(view, DESIGN) for view in VIEWS))[0][:2]
MODEL = covary.PartialCCA(2).fit(attach_confounds(TABLE))


@pytest.mark.parametrize(
    "confounds",
    [
        TABLE,
        DESIGN,
        TABLE.to_numpy(),
        TABLE.to_numpy().tolist(),
        {"site": TABLE.site, "age": TABLE.age},
        polars.DataFrame(TABLE.to_dict("list")),
        TABLE.assign(site=pd.Categorical(TABLE.site.map({"a": 1, "b": 7, "c": 3}))),
        TABLE.assign(age=pd.to_datetime(TABLE.age, unit="D")),
        TABLE.assign(months=12 * TABLE.age + 1e6, one=0.1, species="mouse"),
    ],
    ids=["frame", "matrix", "objects", "lists", "dict", "polars", "numbered", "dates", "redundant"],
)
def test_partial_cca_is_cca_of_least_squares_residuals(confounds):
    model = covary.PartialCCA(2).fit(views := attach_confounds(confounds))
    assert_allclose(model.correlations_, EXPECTED)
    assert_allclose(model.correlations(views), EXPECTED)
    assert_allclose(compute_pearson(*model.encode(views).values()), EXPECTED)


@pytest.mark.parametrize("widths", [(5, 4), (90, 50)])
def test_new_rows_are_adjusted_by_the_training_regression(widths, tmp_path):
    views, table, design = make_confounded_data(100, widths)
    clean = Views([compute_residuals(view, design, slice(60)) for view in views])
    views, options = attach_confounds(table, views), {"ridge": 0.5, "scale": False}
    model = covary.PartialCCA(2, **options).fit(views[:60], validation=views[60:])
    residual_model = covary.CCA(2, **options).fit(clean[:60])
    assert_allclose(model.heldout_correlations_, residual_model.correlations(clean[60:]))
    model.save(tmp_path / "model")
    actual = covary.load(tmp_path / "model").transform(views.only("view0")[60:])
    assert_allclose(abs(actual), abs(residual_model.transform(clean[60:])), atol=1e-8)


def test_confounds_are_matched_by_name_and_label():
    frames = [pd.DataFrame(view, TABLE.index + 7) for view in VIEWS]
    table = TABLE.set_axis(TABLE.index + 7)[["site", "age"]].assign(more=1)[::-1]
    assert_same_codes(
        MODEL, attach_confounds(TABLE), MODEL, attach_confounds(table, frames), atol=1e-12
    )


@pytest.mark.parametrize(
    "convert", [pd.Categorical, lambda site: {"site": pd.Categorical(site)}], ids=["bare", "dict"]
)
def test_numbered_sites_without_row_labels_are_categories_in_the_order_given(convert):
    frames = [pd.DataFrame(view, TABLE.index[::-1]) for view in VIEWS]
    model = covary.PartialCCA(2).fit(attach_confounds(convert(DESIGN[:, 1:] @ [1, 7, 3]), frames))
    expected = compute_dense_cca(*(compute_residuals(view, DESIGN[:, 1:]) for view in VIEWS))[0]
    assert_allclose(model.correlations_, expected[:2])


def test_without_confounds_only_unadjusted_codes_are_available(tmp_path):
    for call in (
        lambda: MODEL.transform(VIEWS[0]),
        MODEL.to_module,
        lambda: MODEL.to_onnx(tmp_path / "m"),
    ):
        with pytest.raises(ValueError, match="unadjusted=True"):
            call()
    codes = MODEL.transform(VIEWS[0], unadjusted=True)
    assert_allclose(codes, (VIEWS[0] - VIEWS[0].mean(0)) @ MODEL.weights_["view0"], atol=1e-10)
    for evaluate in (MODEL.score, MODEL.correlations, lambda v: covary.significance(MODEL, v)):
        with pytest.raises(ValueError, match="need the confounds"):
            evaluate(VIEWS)
    with pytest.raises(ValueError, match="needs the side column 'confounds'"):
        covary.PartialCCA().fit(VIEWS)


@pytest.mark.parametrize(
    ("confounds", "message"),
    [
        (TABLE.replace("c", "d"), "'site' has the category 'd'"),
        (TABLE.assign(age=TABLE.age.drop(3)), "'age' has NaN or infinity in row 3"),
        (TABLE.assign(site=TABLE.site.drop(5)), "'site' has NaN or infinity in row 5"),
        (TABLE[["age"]], "lack 'site'"),
        (TABLE.age.to_numpy(), "have 1 columns, and had 2"),
        (TABLE.assign(age="old"), "'age' held numbers"),
    ],
)
def test_errors_name_invalid_confounds(confounds, message):
    with pytest.raises(ValueError, match=message):
        MODEL.transform(attach_confounds(confounds))


def test_rows_with_unknown_confounds_can_be_dropped():
    incomplete = attach_confounds(TABLE.assign(site=TABLE.site[10:]))
    model = covary.PartialCCA(2, missing="drop").fit(incomplete)
    assert_allclose(model.correlations_, covary.PartialCCA(2).fit(incomplete[10:]).correlations_)
    assert np.isnan(model.transform(incomplete)).any(1).tolist() == [True] * 10 + [False] * 190


def test_columns_that_the_confounds_explain_get_no_weight():
    model = covary.PartialCCA(2).fit(attach_confounds(TABLE, [np.c_[VIEWS[0], DESIGN], VIEWS[1]]))
    assert_allclose(model.correlations_, EXPECTED)
    assert not model.weights_["view0"][5:].any()
    with pytest.raises(ValueError, match="Nothing is left of the view 'view1'"):
        covary.PartialCCA(1).fit(attach_confounds(TABLE, [VIEWS[0], DESIGN]))


def test_wide_views_hold_out_only_what_the_confounds_do_not_explain():
    noise, table, _ = make_confounded_data(60, (2000, 1000), shared=False)
    extra_confounds = np.random.default_rng(1).normal(size=(60, 12))
    confounds = table.join(pd.DataFrame(extra_confounds).add_prefix("z"))
    assert (
        "nothing held out" in covary.PartialCCA(2).fit(attach_confounds(confounds, noise)).summary()
    )
    signal, table, _ = make_confounded_data(80, (90, 50))
    assert covary.PartialCCA(1).fit(attach_confounds(table, signal)).summary().n_suggested == 1


def test_each_confound_uses_one_degree_of_freedom():
    rng = np.random.default_rng(0)
    views = attach_confounds(rng.normal(size=(30, 22)), list(rng.normal(size=(2, 30, 4))))
    assert min(covary.PartialCCA(1).fit(views).ridge_.values()) > 0
    with pytest.raises(ValueError, match="would be 1"):
        covary.PartialCCA(1, ridge=0).fit(views)


def test_inference_is_on_the_partial_correlations():
    views = attach_confounds(TABLE.assign(site=["rare", *TABLE.site[1:]]))
    model = covary.PartialCCA(2).fit(views)
    for test in ("wilks", "permutation"):
        assert_allclose(covary.significance(model, views, test).correlation, model.correlations_)
    assert_allclose(covary.cross_validate(model, views).heldout, EXPECTED, atol=0.08)
    actual = covary.bootstrap(model, views, n_resamples=10, random_state=0).correlations
    assert (actual.low > EXPECTED - 0.2).all()
    assert (actual.high < EXPECTED + 0.1).all()


def test_the_loss_is_minus_the_sum_of_partial_correlations():
    codes, confounds = map(torch.tensor, VIEWS), torch.tensor(DESIGN)
    loss = covary.as_loss("partial_cca", 2, ridge=0)(*codes, confounds=confounds)
    assert_allclose(loss, -EXPECTED.sum())


def test_trained_encoders_reach_the_same_and_keep_a_partial_head():
    options = {"encoders": "linear", "objective": "partial_cca", "random_state": 0}
    model = covary.Model(2, optimizer="lbfgs", **options).fit(attach_confounds(TABLE))
    assert_allclose(model.correlations_, EXPECTED, atol=5e-3)
    assert_allclose(model.correlations(attach_confounds(TABLE)), model.correlations_, atol=1e-5)
    with pytest.raises(ValueError, match="confounded"):
        covary.Model(2, head="cca", **options).fit(attach_confounds(TABLE))


def test_a_network_finds_nothing_where_only_the_site_is_shared():
    noise, site = np.random.default_rng(0).normal(size=(2, 900, 4)), np.arange(900) % 3
    arrays = list(noise + 6 * np.eye(4)[site])
    inputs = {
        "cca": covary.Views(arrays),
        "partial_cca": attach_confounds(site.astype(str), arrays),
    }
    optimizer = {"epochs": 10, "learning_rate": 0.02}
    parts = {"encoders": {"name": "mlp", "hidden": [16]}, "optimizer": optimizer}
    actual = [
        covary.Model(1, objective=name, random_state=0, **parts).fit(views[:400]).score(views[400:])
        for name, views in inputs.items()
    ]
    assert actual[0] > 0.8
    assert abs(actual[1]) < 0.15
