import numpy as np
import pandas as pd
import pytest
from cases import standardize
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSRegression

import covary
from covary.cli import main
from covary.testing import sample_views

X, Y = sample_views(80, (12, 3)).values()
FOLDS = np.arange(80) % 4


def fit_reference(n_components, x, y, **options):
    return PLSRegression(n_components, tol=1e-26, max_iter=5000, **options).fit(x, y)


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("widths", [(12, 3), (12, 1), (150, 4), (5, 9)])
def test_predictions_and_coefficients_equal_scikit_learns(widths, scale):
    x, y = sample_views(80, widths).values()
    x = x * np.linspace(1, 3, widths[0]) + 5
    model, expected = (
        covary.PLSRegression(4, scale=scale).fit(x, y),
        fit_reference(4, x, y, scale=scale),
    )
    assert_allclose(model.predict(x + 1), expected.predict(x + 1).squeeze(), atol=1e-8)
    assert_allclose(model.coef_, expected.coef_, atol=1e-8)
    assert_allclose(np.squeeze(x @ model.coef_.T + model.intercept_), model.predict(x), atol=1e-8)
    assert model.score(x, y) == pytest.approx(expected.score(x, y))
    assert_allclose(abs(model.transform(x)), abs(standardize(expected.transform(x))), atol=1e-7)


def test_several_views_act_as_one_matrix_and_any_of_them_predicts(tmp_path):
    views, expected = {"a": X[:, :7], "b": X[:, 7:]}, fit_reference(3, X, Y)
    for model in (
        covary.PLSRegression(3).fit(views, Y),
        covary.PLSRegression(3).fit(covary.Views(views), pd.DataFrame(Y)),
        covary.PLSRegression(3, target="y").fit({"y": Y} | views),
    ):
        model.save(tmp_path / "model")
        assert_allclose(covary.load(tmp_path / "model").predict(views), expected.predict(X))
        assert_allclose(model.coef_, expected.coef_, atol=1e-9)
    design = np.c_[model.transform({"b": views["b"]}), np.ones(80)]
    assert_allclose(model.predict({"b": views["b"]}), design @ np.linalg.lstsq(design, Y)[0])


@pytest.mark.parametrize("width", [12, 150])
def test_q2_equals_separate_fits_for_each_fold_and_number_of_components(width):
    x, y = sample_views(80, (width, 3)).values()
    model = covary.PLSRegression(3, n_folds=4).fit(covary.Views([x], {"group": FOLDS}), y)
    for count in (1, 2, 3):
        residual = total = 0
        for mask in np.eye(4, dtype=bool)[:, FOLDS]:
            predicted = fit_reference(count, x[~mask], y[~mask]).predict(x[mask])
            residual += np.square(y[mask] - predicted).sum(0)
            total += np.square(y[mask] - y[~mask].mean(0)).sum(0)
        assert_allclose(model.q2_.loc[count], 1 - residual / total, atol=1e-8)


def test_q2_from_the_folds_moments_equals_that_from_their_rows():
    views = dict(zip("ayb", sample_views(80, (6, 3, 4)).values(), strict=True))
    weights = np.arange(1, 81) % 3 + 1
    from_moments, from_rows = (
        covary.PLSRegression(3, target="y", n_folds=4, missing=missing)
        .fit(views, sample_weight=weights)
        .q2_
        for missing in ("error", "impute")
    )
    assert_allclose(from_moments, from_rows, atol=1e-10)


def test_sparse_components_are_nested_and_select_the_requested_counts():
    model = covary.PLSRegression(3, n_variables={"view0": [2, 5, 3]}).fit(X, Y)
    assert list(map(len, model.selected_variables_["view0"])) == [2, 5, 3]
    shorter = covary.PLSRegression(2, n_variables={"view0": [2, 5]}).fit(X, Y)
    assert_allclose(model.transform(X)[:, :2], shorter.transform(X), atol=1e-9)
    assert_allclose(np.corrcoef(model.transform(X).T), np.eye(3), atol=1e-9)


def test_tuning_finds_planted_variables_and_no_skill_in_noise():
    x = np.random.default_rng(0).normal(size=(80, 201))
    x, noise = x[:, 1:], x[:, 0]
    model = covary.PLSRegression(1, n_variables="auto").fit(x, x[:, 3] + x[:, 8] + noise / 2)
    assert set(model.selected_variables_["view0"][0][:2]) == {3, 8}
    assert len(model.selected_variables_["view0"][0]) <= 10
    assert model.q2_.iloc[0, 0] > 0.6
    assert covary.PLSRegression(1, n_variables="auto").fit(x, noise).q2_.iloc[0, 0] < 0.05


def test_confounds_give_the_model_of_the_residuals():
    confound = np.random.default_rng(0).normal(size=(80, 1))
    x, y, design = X + 3 * confound, Y + 3 * confound, np.c_[confound, np.ones(80)]
    views = covary.Views([x], {"confounds": confound})
    x_residual, y_residual = (v - design @ np.linalg.lstsq(design, v)[0] for v in (x, y))
    expected = fit_reference(2, x_residual, y_residual, scale=False).predict(x_residual)
    model = covary.PLSRegression(2, scale=False).fit(views, y)
    assert_allclose(model.predict(views), expected + y.mean(0), atol=1e-8)


def test_rows_that_lack_a_predictor_view_are_used_and_predicted():
    a, b, y = sample_views(300, (6, 5, 2)).values()
    complete = covary.PLSRegression(2).fit([a, b], y).score([a, b], y)
    b[::3], y[1::10] = np.nan, np.nan
    model = covary.PLSRegression(2, missing="impute", n_folds=5).fit([a, b], y)
    assert_allclose(model.predict([a, b])[::3], model.predict([a])[::3])
    assert model.score([a, b], y) == pytest.approx(complete, abs=0.06)
    assert model.q2_.loc[2].mean() == pytest.approx(complete, abs=0.1)


def test_the_command_line_predicts_the_target_from_any_predictor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    views = {"a": X[:, :7], "b": X[:, 7:], "y": Y}
    for name, view in views.items():
        pd.DataFrame(view).add_prefix(name).to_csv(f"{name}.csv", index=False)
    arguments = "fit --method plsregression a.csv b.csv y.csv -o m.safetensors"
    assert not main(arguments.split())
    assert not main(["predict", "m.safetensors", "b=b.csv", "-o", "out.csv"])
    expected = covary.PLSRegression().fit(views).predict({"b": views["b"]})
    assert_allclose(pd.read_csv("out.csv")[["y0", "y1", "y2"]], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "z"}, "target must be one of"),
        ({"n_components": 13}, "at most 12"),
        ({"n_variables": 13}, "more than the 12 columns"),
        ({"n_variables": {"view0": [1, 2, 3]}}, "3 counts"),
        ({"n_folds": 81}, "81 folds cannot be made of 80 rows"),
    ],
)
def test_errors_name_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        covary.PLSRegression(**options).fit(X, Y)


@pytest.mark.parametrize(
    ("n_variables", "columns", "expected"),
    [
        (None, slice(None), [0.2540, 0.2647, 0.3865, 0.4503]),
        (50, slice(None), [0.3358, 0.4406, 0.4243, 0.4718]),
        (None, [3], [0.2915, 0.4220, 0.4110, 0.3176]),
    ],
)
def test_q2_on_liver_equals_mixomics(n_variables, columns, expected, data_directory):
    gene, clinic = (
        pd.read_csv(data_directory / f"omics/liver_{name}.csv", index_col=0)
        for name in ("gene", "clinic")
    )
    views = covary.Views([gene], {"group": np.arange(64) % 8})
    model = covary.PLSRegression(5, n_variables=n_variables, n_folds=8).fit(
        views, clinic.iloc[:, columns]
    )
    assert_allclose(model.q2_.mean(axis=1)[[1, 2, 3, 5]], expected, atol=1e-4)
