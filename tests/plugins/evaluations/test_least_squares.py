import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier

import covary


def make_rows(row_count, seed, **side):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=row_count)
    rows = 100 * (np.eye(8)[labels] + rng.normal(3, 0.7, (row_count, 8)))
    return covary.Views([rows], {"label": labels, **side})


LABELLED = make_rows(60, 0, draw=np.arange(60) // 20)
DATA = covary.Dataset(*(make_rows(200, seed) for seed in (1, 2, 3)), 2, evaluation_train=LABELLED)


def test_each_given_draw_matches_scikit_learn_at_its_best_ridge():
    ridges, expected = [0.001, 0.1, 3], []
    tune, test = ((rows["view0"], rows.side["label"]) for rows in (DATA.tune, DATA.test))
    for draw in (LABELLED[:20], LABELLED[20:40]):
        rows, labels = draw["view0"], draw.side["label"]
        models = [RidgeClassifier(r * 20 * rows.var(0).sum()).fit(rows, labels) for r in ridges]
        expected.append(max(models, key=lambda model: model.score(*tune)).score(*test))
    evaluation = {"name": "least_squares", "n_labels": 20, "draws": 2, "ridges": ridges}
    scores = covary.evaluate(None, DATA, evaluation)
    assert scores == {"least_squares_accuracy": pytest.approx(np.mean(expected))}


@pytest.mark.parametrize("options", [{"n_labels": 10, "draws": 3}, {"n_labels": 20, "draws": 4}])
def test_options_must_fit_the_given_draws(options):
    with pytest.raises(ValueError, match=r"draws have \[20, 20, 20\] rows"):
        covary.evaluate(None, DATA, {"name": "least_squares", **options})
