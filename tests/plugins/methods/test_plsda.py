import numpy as np
import pandas as pd
import pytest
from cases import assert_same_codes, compute_pearson, standardize
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import covary
from covary.cli import main

CLASSES = np.array(["early", "healthy", "late"])


def make_class_data(n_rows=90, widths=(30, 20), seed=0):
    """Views whose first two columns separate three classes."""
    rng, indices = np.random.default_rng(seed), np.arange(n_rows) % 3
    indices = rng.permutation(indices)
    views = {name: rng.normal(size=(n_rows, w)) for name, w in zip("abc", widths, strict=False)}
    for view in views.values():
        view[:, :2] += np.array([[3, 0], [0, 0], [0, 3]])[indices]
    return views, CLASSES[indices]


VIEWS, LABEL = make_class_data()
TEST_VIEWS, TEST_LABEL = make_class_data(300, seed=1)


@pytest.mark.parametrize("width", [30, 200])
def test_one_dense_view_gives_pls_regression_on_the_indicators(width):
    views, label = make_class_data(widths=[width])
    indicators = (label[:, None] == CLASSES).astype(float)
    expected = PLSRegression(3, tol=1e-26, max_iter=5000).fit(views["a"], indicators)
    actual = covary.PLSDA(3).fit(views["a"], label).transform(views["a"])
    assert_allclose(abs(actual), abs(standardize(expected.transform(views["a"]))), atol=1e-6)


@pytest.mark.parametrize("names", ["ab", "a", "b"])
def test_any_subset_of_views_gives_the_discriminant_of_its_codes(names):
    model = covary.PLSDA(2, n_variables=3).fit(VIEWS, LABEL)
    train, test = ({name: views[name] for name in names} for views in (VIEWS, TEST_VIEWS))
    expected = LinearDiscriminantAnalysis().fit(model.transform(train), LABEL)
    assert np.mean(model.predict(test) == expected.predict(model.transform(test))) > 0.99
    assert model.score(test, TEST_LABEL) == np.mean(model.predict(test) == TEST_LABEL) > 0.85
    assert_allclose(model.predict_proba(test).sum(1), 1)


def test_tuning_finds_planted_variables_and_the_summary_names_them():
    views, label = make_class_data(widths=(200, 150))
    model = covary.PLSDA(2, n_variables="auto").fit(views, label)
    for first, second in model.selected_variables_.values():
        assert {0, 1} <= {*first, *second}
        assert len(first) <= 20
    assert model.heldout_balanced_accuracy_ > 0.9
    assert "selected variables" in model.summary()
    assert f"accuracy {model.heldout_accuracy_:.1%}" in model.summary()


def test_tuning_takes_each_views_counts_from_its_grid():
    grid = {"a": [3, 1], "b": [1, 4]}
    model = covary.PLSDA(2, n_variables="auto", variable_grid=grid, n_folds=2).fit(VIEWS, LABEL)
    for view, selections in model.selected_variables_.items():
        assert {len(selection) for selection in selections} <= set(grid[view])
    with pytest.raises(ValueError, match="n_variables='auto'"):
        covary.PLSDA(variable_grid=[1, 2]).fit(VIEWS, LABEL)
    with pytest.raises(ValueError, match=r"variable_grid names \['a'\]"):
        covary.PLSDA(n_variables="auto", variable_grid={"a": [1]}).fit(VIEWS, LABEL)


def test_one_view_is_tested_and_resampled(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(VIEWS["a"]).add_prefix("g").assign(stage=LABEL).to_csv("a.csv", index=False)
    views = covary.read_views("a.csv", label="stage")
    model = covary.PLSDA(1, n_variables=3, n_folds=2).fit(views)
    assert covary.cross_validate(model, views, cv=2).heldout[0] > 0.6
    assert covary.significance(model, views, n_splits=1, n_permutations=99).p_value[0] == 0.01
    model.save("model.safetensors")
    arguments = ["model.safetensors", "a.csv", "--label", "stage", "--n-resamples", "10"]
    assert not main(["bootstrap", *arguments, "--seed", "0"])
    assert "g0" in capsys.readouterr().out.partition("Selection frequencies of a")[2]


def test_permuted_labels_give_chance_accuracy_and_flat_probabilities():
    views, label = make_class_data(60, (150, 100))
    labels = [np.random.default_rng(seed).permutation(label) for seed in range(6)]
    models = [covary.PLSDA(2, n_variables="auto").fit(views, each) for each in labels]
    assert np.mean([m.heldout_balanced_accuracy_ for m in models]) == pytest.approx(1 / 3, abs=0.08)
    assert np.mean([m.score(views, y) for m, y in zip(models, labels, strict=True)]) > 0.7
    assert np.median([model.predict_proba(views).max(1).mean() for model in models]) < 0.5
    assert all(model.summary().n_suggested == 0 for model in models)


def test_a_wide_view_of_noise_is_discounted():
    noise = np.random.default_rng(2).normal(size=(390, 1000))
    train, test = (
        {"a": VIEWS["a"][:, :4], "z": noise[:90]},
        {"a": TEST_VIEWS["a"][:, :4], "z": noise[90:]},
    )
    model = covary.PLSDA(2).fit(train, LABEL)
    assert model.view_weights_["z"] <= model.view_weights_["a"] / 10
    assert model.score(test, TEST_LABEL) > model.score({"a": test["a"]}, TEST_LABEL) - 0.06


def test_groups_stay_on_one_side_of_each_fold():
    rng, subject = np.random.default_rng(0), np.random.default_rng(1).permutation(120) % 30
    x, label = rng.normal(size=(30, 100))[subject] + rng.normal(size=(120, 100)) / 3, subject % 2
    assert covary.PLSDA(2).fit(x, label).heldout_accuracy_ > 0.9
    assert covary.PLSDA(2).fit(covary.Views([x], {"group": subject}), label).heldout_accuracy_ < 0.7


def test_confounds_are_removed_in_each_fold_and_needed_to_predict():
    rng, label = np.random.default_rng(0), np.arange(120) % 2
    batch = label + rng.normal(size=120) / 2
    x = rng.normal(size=(120, 200)) + batch[:, None]
    assert covary.PLSDA(1).fit(x, label).heldout_accuracy_ > 0.75
    model = covary.PLSDA(1).fit(covary.Views([x], {"confounds": batch}), label)
    assert model.heldout_accuracy_ == pytest.approx(0.5, abs=0.13)
    with pytest.raises(ValueError, match="removes confounds"):
        model.predict(x)


def test_a_whole_weight_is_a_repeated_row():
    counts = np.random.default_rng(0).integers(0, 4, 90)
    indices = np.repeat(np.arange(90), counts)
    weighted = covary.PLSDA(2, n_variables=3).fit(VIEWS, LABEL, sample_weight=counts)
    repeated = covary.PLSDA(2, n_variables=3).fit(covary.Views(VIEWS)[indices], LABEL[indices])
    assert_same_codes(weighted, VIEWS, repeated, VIEWS)
    assert np.array_equal(weighted.predict(TEST_VIEWS), repeated.predict(TEST_VIEWS))
    assert weighted.heldout_confusion_.to_numpy().sum() == counts.sum()


def test_rows_may_lack_views_or_labels():
    views, label = {name: view.copy() for name, view in VIEWS.items()}, LABEL.astype(object)
    views["a"][:20], views["b"][19:45], label[-10:] = np.nan, np.nan, None
    model = covary.PLSDA(2, n_variables=2, missing="impute").fit(views, label)
    assert model.heldout_confusion_.to_numpy().sum() == 79
    assert model.score(TEST_VIEWS, TEST_LABEL) > 0.9
    assert_allclose(model.predict_proba(views)[:19], model.predict_proba({"b": VIEWS["b"][:19]}))
    assert np.flatnonzero(pd.isna(model.predict(views))).tolist() == [19]


def test_validation_rows_are_scored_by_class_name():
    mask = TEST_LABEL != "early"
    validation = covary.Views(TEST_VIEWS, {"label": TEST_LABEL})[mask]
    model = covary.PLSDA(2, n_variables=2).fit(VIEWS, LABEL, validation=validation)
    assert model.heldout_accuracy_ == pytest.approx(model.score(validation), abs=0.01)


def test_stronger_connections_make_the_views_agree():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(90, 1))
    views = {name: np.c_[v[:, :2], shared + v[:, 2:8] / 2] for name, v in VIEWS.items()}
    for connections, follows_shared in [(0, False), ({"a": {"b": 5}}, True)]:
        codes = covary.PLSDA(1, connections=connections).fit(views, LABEL).encode(views)
        assert (abs(compute_pearson(codes["a"], shared)) > 0.9) == follows_shared


def test_one_view_is_cross_validated_saved_and_reported(tmp_path):
    model = covary.PLSDA(2, n_variables=2)
    assert cross_val_score(model, VIEWS["a"], LABEL, cv=3, scoring="roc_auc_ovr").mean() > 0.9
    model.fit(VIEWS["a"], LABEL).save(tmp_path / "model")
    loaded = covary.load(tmp_path / "model")
    assert np.array_equal(loaded.predict_proba(VIEWS["a"]), model.predict_proba(VIEWS["a"]))
    assert list(loaded.classes_) == list(CLASSES)
    assert loaded.summary() == model.summary()
    covary.report(loaded, covary.Views([VIEWS["a"]], {"label": LABEL}), tmp_path / "report.html")
    assert "selected variables" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_command_line_fits_one_view_and_predicts_classes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(VIEWS["a"], [f"p{index}" for index in range(90)]).add_prefix("g")
    table.rename_axis("id").to_csv("gene.csv")
    pd.Series(LABEL, table.index, name="stage").rename_axis("id").to_csv("stage.csv")
    fit = "fit --method plsda gene.csv stage.csv --id id --label stage --set n_variables=2"
    assert not main([*fit.split(), "-o", "model.safetensors"])
    assert not main(["predict", "model.safetensors", "gene.csv", "--id", "id", "-o", "out.csv"])
    expected = covary.PLSDA(n_variables=2).fit(table, LABEL).predict(table)
    assert pd.read_csv("out.csv", index_col=0).iloc[:, 0].tolist() == expected.tolist()


@pytest.mark.filterwarnings("ignore")
def test_estimator_checks():
    calibration = "Probabilities are calibrated on folds, which repeated rows change."
    exemptions = {
        "check_fit1d": "A 1-D array is a view with one column, not an error.",
        "check_dtype_object": "A cell that is no number is a ValueError, not a TypeError.",
        "check_supervised_y_2d": "A column of labels is accepted without a warning.",
        "check_supervised_y_no_nan": "NaN marks an unknown label.",
        "check_sample_weight_equivalence_on_dense_data": calibration,
        "check_sample_weight_equivalence_on_sparse_data": calibration,
    }
    results = check_estimator(covary.PLSDA(), expected_failed_checks=exemptions, on_fail=None)
    assert not {
        r["check_name"]: repr(r["exception"])[:300] for r in results if r["status"] == "failed"
    }


def test_tcga_gives_mixomics_variables_and_accuracy(data_directory):
    def read(name):
        return pd.read_csv(data_directory / f"omics/{name}.csv", index_col=0)

    counts = {"mrna": [8, 25], "mirna": [14, 5], "protein": [10, 5]}
    train, label = {view: read(f"tcga_train_{view}") for view in counts}, read("tcga_train_subtype")
    test = covary.Views(
        {view: read(f"tcga_test_{view}") for view in ("mrna", "mirna")},
        {"label": read("tcga_test_subtype").subtype},
    )
    model = covary.PLSDA(2, n_variables=counts).fit(train, label.subtype)
    for view in counts:
        expected = read(f"reference_diablo_weights_{view}")
        selected = [set(column.index[column != 0]) for _, column in expected.items()]
        assert list(map(set, model.selected_variables_[view])) == selected
        # mixOmics stops at a change of 1e-6 in the squared norm.
        assert_allclose(
            model.fitted_.get_selection_weights(view).abs().cpu(), abs(expected), atol=1e-3
        )
    assert model.score(test) >= 68 / 70
    for n_variables in (None, "auto"):
        assert covary.PLSDA(n_variables=n_variables).fit(train, label.subtype).score(test) > 0.95
