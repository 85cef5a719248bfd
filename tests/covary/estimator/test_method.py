import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from cases import assert_same_codes, make_dataframes, make_two_factor_data
from numpy.testing import assert_allclose

import covary

X, Y, _ = make_two_factor_data()


def test_output_chooses_the_codes():
    model = covary.CCA(2).fit({"x": X, "y": Y})
    f, g = model.encode([X, Y]).values()
    for output, expected in {
        "first": f,
        "y": g,
        "concat": np.c_[f, g],
        "mean": (f + g) / 2,
    }.items():
        assert_allclose(model.set_params(output=output).transform({"y": Y, "x": X}), expected)
    with pytest.raises(ValueError, match="output='y' needs that view"):
        model.set_params(output="y").transform(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 0}, "n_components=0"),
        ({"output": "z"}, "output must be"),
        ({"missing": "skip"}, "missing='skip'"),
        ({"device": "tpu"}, "'tpu' is not available"),
        ({"encoders": "mpl"}, "Did you mean 'mlp'"),
        ({"encoders": {"view0": "mlp"}}, "no entry for the view 'view1'"),
        ({"objective": {"cca": 0.1}}, "needs a dict of options"),
        ({"objective": []}, "needs a term"),
        ({"optimizer": {"name": "lbfgs", "batch_size": 9}}, "'batch_size' is not among"),
        ({"head": "infonce"}, "defines no head"),
        ({"head": None, "n_components": 2, "encoders": {"name": "mlp", "width": 3}}, "no head"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        covary.Model(**options).fit(X, Y)


def test_a_recipe_file_is_a_model(tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_text('n_components = 3\nencoders = "identity"\n[objective.cca]\nridge = 0.5\n')
    model = covary.Model.from_recipe(path).fit(X, Y)
    assert_same_codes(covary.CCA(3, ridge=0.5).fit(X, Y), [X, Y], model, [X, Y], atol=0)
    path.write_text("n_component = 3")
    with pytest.raises(ValueError, match="'n_component' is not among"):
        covary.Model.from_recipe(path)


def test_a_failed_fit_leaves_the_earlier_model():
    model = covary.CCA(2).fit(X, Y)
    before = model.transform(X)
    for method in (model.fit, model.partial_fit):
        with pytest.raises(ValueError, match="NaN"):
            method(X * np.nan, Y)
    assert np.array_equal(model.transform(X), before)


def test_partial_fit_goes_on_from_a_fit_or_a_saved_stream(tmp_path):
    unchunked, path = covary.CCA(2).fit(X + 5, Y), tmp_path / "model.safetensors"
    fitted = covary.CCA(2).fit(X[:99] + 5, Y[:99])
    covary.CCA(2).partial_fit(X[:99] + 5, Y[:99]).save(path)
    for model in (fitted, covary.load(path)):
        assert_same_codes(
            unchunked, [X, Y], model.partial_fit(X[99:] + 5, Y[99:]), [X, Y], atol=1e-10
        )
    unchunked.save(path)
    with pytest.raises(ValueError, match="no running sums"):
        covary.load(path).partial_fit(X, Y)


@pytest.mark.filterwarnings("ignore")
def test_codes_are_written_to_obsm_by_label():
    left, right, _ = make_dataframes(60)
    data = mudata.MuData({"rna": anndata.AnnData(left), "adt": anndata.AnnData(right[::-1].copy())})
    model = covary.CCA(2).fit(data)
    assert "X_covary" not in data["rna"].obsm
    model.annotate(data)
    f, g = covary.CCA(2).fit([left, right]).encode([left, right]).values()
    assert_allclose(data["rna"].obsm["X_covary"], f)
    assert_allclose(data["adt"].obsm["X_covary"], g[::-1])
    assert_allclose(data.obsm["X_covary"], (f + g) / 2)
    assert list(model.weights_["adt"].index) == list("wxyz")


def test_rows_of_a_group_are_held_out_together():
    rng = np.random.default_rng(0)
    group = rng.permutation(100) // 4
    views = [rng.normal(size=(25, 60))[group] + 0.1 * rng.normal(size=(100, 60)) for _ in "xy"]
    assert covary.CCA(1).fit(views).heldout_correlations_[0] > 0.9  # repeats of a row leak
    assert covary.CCA(1).fit(covary.Views(views, {"group": group})).heldout_correlations_[0] < 0.6


@pytest.mark.parametrize(
    ("model", "shape", "instead"),
    [
        (covary.CCA(), (1_000_000, 400_000), "DCCA"),
        (covary.KTCCA(), (1_000_000, 3), "KTCCA with a rank"),
        (covary.FKCCA(rank=10**7), (10**7, 3), "rank"),
        (covary.DCCA(encoders={"name": "mlp", "hidden": [10**6] * 2}), (100, 3), "smaller"),
    ],
)
def test_jobs_beyond_memory_are_refused_before_a_row_is_read(model, shape, instead):
    unread = np.broadcast_to(np.nan, shape)
    with pytest.raises(ValueError, match=rf"would need about .* GB.*{instead}"):
        model.fit([unread, unread])


def test_options_by_view_may_be_series_or_arrays_or_set_one_by_one():
    views, expected = {"a": X, "b": Y}, {"a": 0.1, "b": 1.0}
    assert covary.CCA(ridge=pd.Series({"b": 1.0, "a": 0.1})).fit(views).ridge_ == expected
    assert covary.CCA().set_params(ridge__b=1, ridge__a=0.1).fit(views).ridge_ == expected
    model = covary.NKCCA(np.int64(2), width=np.array([0.1, 1]), rank=np.array([9, 8])).fit(views)
    assert model.width_ == expected
    with pytest.raises(ValueError, match="no order"):
        covary.CCA(ridge={0.1, 1}).fit(views)


def test_the_order_of_a_dict_does_not_reorder_rows():
    left, right, _ = make_dataframes(60)
    model = covary.CCA().fit({"left": left, "right": right})
    assert_allclose(model.transform({"right": right[::-1], "left": left}), model.transform(left))


def test_copies_of_a_row_do_not_pass_for_unseen_rows():
    noise = np.random.default_rng(0).normal(size=(2, 100, 20)).repeat(2, axis=1)
    assert "nothing held out" in covary.KCCA(2).fit(list(noise)).summary()


@pytest.mark.parametrize("validation", [0.2, np.arange(50), (covary.Views([X, Y]), np.zeros(200))])
def test_validation_that_is_no_views_is_refused(validation):
    with pytest.raises(ValueError, match=r"validation must be|Pass it alone"):
        covary.CCA().fit(X, Y, validation=validation)
