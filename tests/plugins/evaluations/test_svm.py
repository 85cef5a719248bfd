import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.svm import SVC

import covary
from covary_plugins.evaluations.svm import OneVersusOne


def compute_error(*splits, **options):
    views = (covary.Views([codes], side={"label": labels}) for codes, labels in splits)
    data = covary.Dataset(*views, n_components=2)
    return covary.evaluate(None, data, {"name": "svm", **options})["svm_error"]


@pytest.fixture
def blobs():
    codes, labels = make_blobs(900, 4, centers=5, cluster_std=5, random_state=0)
    return [(codes[start::3], labels[start::3]) for start in range(3)]


def test_predictions_match_libsvm_including_ties(blobs):
    (codes, labels), (new_codes, _), _ = blobs
    labels = np.array(list("edcba"))[labels]
    scale = np.sqrt(codes.var(axis=0).sum())
    predictions = OneVersusOne(codes, labels, [10, 1]).predict(new_codes)
    for penalty, predicted in zip([1, 10], predictions, strict=True):
        oracle = SVC(kernel="linear", C=penalty, tol=1e-7).fit(codes / scale, labels)
        np.testing.assert_array_equal(predicted, oracle.predict(new_codes / scale))


def test_the_error_is_the_fraction_of_corrupted_labels():
    labels = np.arange(200) % 4
    codes = np.eye(4)[labels] + np.random.default_rng(0).normal(0, 0.05, (200, 4))
    corrupted_labels = np.where(np.arange(200) < 14, (labels + 1) % 4, labels)
    assert compute_error(
        (codes, labels), (codes, labels), (codes, corrupted_labels)
    ) == pytest.approx(0.07)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_the_scale_and_origin_of_the_codes_do_not_matter(blobs, factor):
    assert compute_error(
        *[(factor * (codes + 50), labels) for codes, labels in blobs]
    ) == compute_error(*blobs)


def test_c_is_selected_on_the_tuning_rows_not_the_test_rows():
    labels = (np.arange(100) < 10).astype(int)  # a tiny C never predicts this minority class
    codes = labels[:, None] + np.random.default_rng(0).normal(0, 0.05, (100, 1))
    true, majority = (codes, labels), (codes, 0 * labels)
    assert compute_error(true, true, true, penalties=[1e-4, 10]) == 0
    assert compute_error(true, majority, true, penalties=[1e-4, 10]) == pytest.approx(0.1)


def test_constant_codes_predict_the_largest_class():
    split = np.ones((40, 3)), np.repeat([0, 1, 2], [8, 22, 10])
    assert compute_error(split, split, split) == pytest.approx(18 / 40)


def test_a_single_class_is_rejected():
    split = np.eye(3), np.zeros(3)
    with pytest.raises(ValueError, match="at least two classes"):
        compute_error(split, split, split)
