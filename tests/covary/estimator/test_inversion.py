import numpy as np
import pytest
from cases import (
    METHODS,
    make_dataframes,
    make_fast_model,
    make_two_factor_data,
    parametrize_methods,
)

import covary


@parametrize_methods(METHODS)
def test_decoding_one_views_codes_is_predicting_from_that_view(name):
    x, y, label = make_two_factor_data(60)
    model = make_fast_model(name, output="first").fit([x + 1000, y], label)
    codes = model.transform(x + 1000)
    for view in ("view0", "view1"):
        expected = model.predict({"view0": x + 1000}, view=view)
        np.testing.assert_allclose(model.inverse_transform(codes, view), expected, atol=1e-4)
    np.testing.assert_array_equal(
        model.inverse_transform(codes), model.inverse_transform(codes, "view0")
    )


def test_as_many_components_as_columns_give_the_view_back():
    x, y, _ = make_two_factor_data()
    model = covary.CCA(4, ridge=0, output="view1").fit([x, 3 * y + 1e6])
    actual = model.inverse_transform(model.transform([x, 3 * y + 1e6]))
    np.testing.assert_allclose(actual, 3 * y + 1e6, rtol=0, atol=1e-7)


@pytest.mark.parametrize("output", ["first", "concat", "mean", "view1"])
def test_every_output_is_decoded_by_least_squares(output):
    x, y, _ = make_two_factor_data()
    model = covary.CCA(2, output=output).fit([x, y])
    codes = model.transform([x, y])
    design = np.c_[codes, np.ones(len(codes))]
    expected = design @ np.linalg.lstsq(design, y)[0]
    np.testing.assert_allclose(model.inverse_transform(codes, "view1"), expected, atol=1e-8)


def test_a_dict_says_whose_codes_they_are_and_frames_are_taken():
    gene, lipid, _ = make_dataframes()
    model = covary.CCA(2).set_output(transform="pandas").fit({"gene": gene, "lipid": lipid})
    actual = model.inverse_transform(model.encode({"lipid": lipid}), "gene")
    np.testing.assert_allclose(actual, model.predict({"lipid": lipid}), atol=1e-10)
    actual = model.inverse_transform(model.transform(gene), "lipid")
    np.testing.assert_allclose(actual, model.predict({"gene": gene}), atol=1e-10)


def test_a_head_that_drops_outputs_falls_back_on_least_squares():
    x, y, _ = make_two_factor_data(60)
    model = make_fast_model("dccae", encoders={"name": "mlp", "width": 4}).fit([x, y])
    design = np.c_[model.transform(x), np.ones(len(x))]
    expected = design @ np.linalg.lstsq(design, x)[0]
    np.testing.assert_allclose(model.inverse_transform(design[:, :2]), expected, atol=1e-4)


def test_shapes_and_dropped_rows_come_back():
    x, y, _ = make_two_factor_data()
    images = y.reshape(-1, 2, 2).copy()
    images[0, 0, 0] = np.nan
    model = covary.CCA(1, missing="drop").fit([images, x[:, 0]])
    codes = model.transform(images)
    assert model.inverse_transform(codes, "view1").shape == (200,)
    actual = model.inverse_transform(codes)
    assert actual.shape == images.shape
    assert np.isnan(actual[0]).all()
    assert np.isfinite(actual[1:]).all()


@pytest.mark.parametrize(
    ("codes", "view", "message"),
    [
        (np.ones((3, 5)), None, "rows of 2 columns"),
        (np.ones(2), None, "rows of 2 columns"),
        ([[0, 0], [0, np.nan]], None, "Row 1 of the codes"),
        (np.ones((3, 2)), "other", "view must be one of"),
        ({"other": np.ones((3, 2))}, None, "encoded views"),
        ({"view0": np.ones((3, 2)), "view1": np.ones((4, 2))}, None, r"\[3, 4\] rows"),
    ],
)
def test_bad_codes_are_refused(codes, view, message):
    with pytest.raises(ValueError, match=message):
        covary.CCA(2).fit(make_two_factor_data()[:2]).inverse_transform(codes, view)
