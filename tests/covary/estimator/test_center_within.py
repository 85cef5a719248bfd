import numpy as np
import pandas as pd
import pytest
from cases import make_fast_model, make_two_factor_data, parametrize_methods
from numpy.testing import assert_allclose

import covary
from covary.cli import main

X, Y, _ = make_two_factor_data(200)
STUDY = np.repeat([1, 2, 3, 4], 50)
SHIFTED = [x + 9 * np.random.default_rng(0).normal(size=(4, x.shape[1]))[STUDY - 1] for x in (X, Y)]
VIEWS = covary.Views(SHIFTED, {"center_within": STUDY})


def center_by_class(matrix, classes=STUDY):
    return matrix - pd.DataFrame(matrix).groupby(classes).transform("mean").to_numpy()


@parametrize_methods(["cca", "mcca", "gcca", "ccals", "pls", "rgcca", "pcca", "partialcca"])
def test_codes_are_those_of_centered_views_also_for_a_new_study(name):
    centered = covary.Views([center_by_class(X), center_by_class(Y)])
    model = make_fast_model(name, scale=False).fit(VIEWS[:150])
    reference = make_fast_model(name, scale=False).fit(centered[:150])
    for view, codes in reference.encode(centered).items():
        actual = model.encode(VIEWS)[view]
        assert_allclose(actual * np.sign((actual * codes).sum(0)), codes, atol=1e-5)
    assert_allclose(
        model.correlations(VIEWS[100:]), reference.correlations(centered[100:]), atol=1e-5
    )


def test_a_known_study_needs_one_row_and_a_new_one_several(tmp_path):
    covary.CCA(2).fit(VIEWS[:150]).save(tmp_path / "model.safetensors")
    model = covary.load(tmp_path / "model.safetensors")
    assert_allclose(model.transform(VIEWS[:1]), model.transform(VIEWS)[:1])
    assert_allclose(model.transform(VIEWS[150:]).mean(0), 0, atol=1e-10)
    with pytest.raises(ValueError, match=r"class '4' .* has one row"):
        model.transform(VIEWS[:151])
    with pytest.raises(ValueError, match="center_within"):
        model.transform(SHIFTED)


def test_one_training_study_still_centers_new_ones():
    assert_allclose(covary.CCA(2).fit(VIEWS[:50]).transform(VIEWS[50:100]).mean(0), 0, atol=1e-10)


def test_rows_that_lack_the_view_do_not_count_in_a_new_mean():
    model = covary.CCA(2, missing="impute").fit(VIEWS[:150])
    x = np.where(np.arange(200)[:, None] >= 190, np.nan, SHIFTED[0])
    actual = model.transform(covary.Views([x], {"center_within": STUDY})[150:])
    assert_allclose(actual[:40], model.transform(VIEWS[150:190]), atol=1e-10)


def test_it_combines_with_other_confounds_in_either_order():
    age = np.random.default_rng(1).normal(size=(200, 1))
    arrays = [view + 3 * age for view in SHIFTED]
    indicators = covary.Views(arrays, {"confounds": np.c_[age, np.eye(4)[STUDY - 1]]})
    expected = covary.CCA(2).fit(indicators).correlations_
    side = {"confounds": age}, {"center_within": STUDY}
    for first, second in (side, side[::-1]):
        views = covary.Views(covary.Views(arrays, first), second)
        assert_allclose(covary.CCA(2).fit(views).correlations_, expected)


def test_held_out_subjects_are_centered_on_their_own_means():
    rng, subject = np.random.default_rng(0), np.arange(120) // 2
    offsets = 9 * rng.normal(size=(60, 1))[subject]
    arrays = [offsets + rng.normal(size=(120, 12)) for _ in range(2)]
    views = covary.Views(arrays, {"center_within": subject, "group": subject})
    model = covary.CCA(1).fit(views)
    assert abs(model.heldout_correlations_[0]) < 0.35
    assert covary.CCA(1).fit(covary.Views(arrays, {"group": subject})).heldout_correlations_ > 0.9


def test_cross_validation_leaves_out_whole_studies():
    grouped = covary.Views(VIEWS, {"group": STUDY})
    centered = covary.Views([center_by_class(X), center_by_class(Y)], {"group": STUDY})
    actual, expected = (
        covary.cross_validate(covary.CCA(2, ridge=0), v, cv=4) for v in (grouped, centered)
    )
    pd.testing.assert_frame_equal(actual, expected, atol=1e-6)


def test_a_test_on_new_subjects_allows_for_their_centering():
    rng, subject = np.random.default_rng(0), np.arange(80) // 2
    p_values = []
    for _ in range(40):
        views = covary.Views(list(rng.normal(size=(2, 80, 2))), {"center_within": subject})
        model = covary.CCA(1, ridge=0).fit(views[:40])
        table = covary.significance(
            model, views[40:], unseen=True, n_permutations=99, random_state=0
        )
        p_values.append(table["p_value"].iloc[0])
    assert np.mean(np.array(p_values) <= 0.05) <= 0.125


@pytest.mark.parametrize(
    ("method", "side", "message"),
    [
        ("cca", {"center_within": np.arange(200)}, "200 classes in 200 rows"),
        ("cca", {"center_within": np.r_[np.nan, STUDY[1:]]}, "'center_within' has NaN"),
        ("cca", {"center_within": np.c_[STUDY, STUDY]}, "one class for each row"),
        ("cca", {"centre_within": STUDY}, "Name it 'center_within'"),
        ("kcca", {"center_within": STUDY}, "cannot remove"),
    ],
)
def test_unusable_columns_are_refused(method, side, message):
    with pytest.raises(ValueError, match=message):
        make_fast_model(method).fit(covary.Views(SHIFTED, side))


def test_the_command_line_reads_it_as_classes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(np.hstack(SHIFTED), columns=list("abcdewxyz"))
    table = table.assign(site=[f"site {index}" for index in STUDY])
    table[:150].to_csv("train.csv", index=False)
    table[150:].to_csv("new.csv", index=False)
    flags = ["--view", "x=a..e", "--view", "y=w..z", "--side", "center_within=site"]
    assert not main(["fit", "train.csv", "--method", "cca", *flags, "-o", "model.safetensors"])
    assert not main(["transform", "model.safetensors", "new.csv", *flags, "-o", "codes.csv"])
    expected = covary.CCA().fit(VIEWS[:150]).transform(VIEWS[150:])
    assert_allclose(pd.read_csv("codes.csv").filter(like="x_"), expected, atol=1e-5)
