import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.neighbors import KNeighborsClassifier

import covary


@pytest.fixture
def wine():
    x, classes = load_wine(return_X_y=True)
    rows = covary.Views([x], side={"label": np.array(list("abc"))[classes]})
    return covary.Dataset(rows[::3], rows[1::3], rows[2::3], 2)


def test_accuracy_matches_scikit_learn_with_k_selected_on_the_tuning_rows(wine):
    evaluation = covary.Evaluation.parse({"name": "neighbours", "n_labels": 20, "draws": 4})
    train, tune, test = (
        (s["view0"][:], s.side["label"]) for s in (wine.train, wine.tune, wine.test)
    )
    expected = []
    for rows in evaluation.draw_labeled_indices(len(wine.train)):
        assert len(set(rows)) == 20
        classifiers = [
            KNeighborsClassifier(k).fit(*(a[rows] for a in train)) for k in (1, 3, 5, 9, 15)
        ]
        expected.append(
            max(classifiers, key=lambda classifier: classifier.score(*tune)).score(*test)
        )
    scores = covary.evaluate(None, wine, evaluation)
    assert scores == {"neighbours_accuracy": pytest.approx(np.mean(expected))}


def test_n_labels_above_the_row_count_is_rejected(wine):
    with pytest.raises(ValueError, match=r"n_labels=100 .* 60 training rows"):
        covary.evaluate(None, wine, "neighbours")
