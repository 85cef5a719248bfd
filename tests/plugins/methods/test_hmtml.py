"""HMTML and its parts."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from cases import standardize
from scipy.spatial.distance import pdist
from sklearn.neighbors import KNeighborsClassifier

import covary

RNG = np.random.default_rng(0)
CLASSES = np.arange(150) % 3
# Only the first column of each view tells the classes apart.
VIEWS = [RNG.normal(size=(150, d)) + 5 * np.outer(CLASSES, np.eye(d)[0]) for d in (8, 7, 6)]
LABELS = np.where(np.arange(150) < 45, CLASSES, -1)
# Each view has 15 labelled rows of its own; the unlabelled rows are in all.
INCOMPLETE_VIEWS = [
    np.where(((np.arange(150) // 15 == index) | (LABELS < 0))[:, None], view, np.nan)
    for index, view in enumerate(VIEWS)
]


def fit_model(objective, views=VIEWS, encoders="nonnegative", optimizer="projected", labels=LABELS):
    """Return the model, and each view's scaled rows and matrix."""
    optimizer = {"name": optimizer, "epochs": 3, "holdout": 0}
    options = {"head": None, "missing": "impute", "random_state": 0}
    model = covary.Model(3, encoders=encoders, objective=objective, optimizer=optimizer, **options)
    model.fit(views, labels)
    rows = [(x - np.nanmean(x, 0)) / np.nanstd(x, 0) for x in views]
    matrices = []
    for name, x in zip(model.views_, views, strict=True):
        probes = np.nanmean(x, 0) + np.diag(np.nanstd(x, 0))
        outputs = model.encode({name: np.vstack([np.nanmean(x, 0), probes])}, head=False)[name]
        matrices.append(outputs[1:] - outputs[0])
    return model, rows, matrices


@pytest.mark.parametrize("views", [VIEWS, INCOMPLETE_VIEWS], ids=["complete", "incomplete"])
def test_pair_margin_is_the_loop_over_pairs(views):
    model, rows, matrices = fit_model({"pair_margin": {"sharpness": 3}}, views)
    expected = 0
    for x, u in zip(rows, matrices, strict=True):
        pairs = combinations(np.flatnonzero((LABELS >= 0) & ~np.isnan(x[:, 0])), 2)
        margins = [
            (1 if LABELS[i] == LABELS[j] else -1) * (1 - np.sum(((x[i] - x[j]) @ u) ** 2))
            for i, j in pairs
        ]
        expected += np.mean(np.logaddexp(0, -3 * np.array(margins)) / 3)
    assert model.history_["loss"].iloc[-1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("views", [VIEWS, INCOMPLETE_VIEWS], ids=["complete", "incomplete"])
@pytest.mark.parametrize(("encoders", "normalize"), [("nonnegative", True), ("linear", False)])
def test_tensor_fit_is_the_dense_residual_less_a_constant(views, encoders, normalize):
    model, rows, matrices = fit_model({"tensor_fit": {"normalize": normalize}}, views, encoders)
    complete_mask, scale = ~np.isnan(np.hstack(rows)).any(1), (8 * 7 * 6) ** 0.5 if normalize else 1
    tensor = (
        np.einsum("na,nb,nc->abc", *(x[complete_mask] for x in rows)) / complete_mask.sum() / scale
    )
    residual = tensor - np.einsum("ak,bk,ck->abc", *matrices) * scale
    expected = (residual**2).sum() - (tensor**2).sum()
    assert model.history_["loss"].iloc[-1] == pytest.approx(expected, rel=1e-4)


def test_sparsity_is_the_smoothed_norm_and_zeroes_weights():
    model, _, matrices = fit_model(
        {"pair_margin": {}, "sparsity": {"weight": 0.1, "smoothing": 0.01}}
    )
    u = np.vstack(matrices)
    expected = np.where(u < 0.01, u**2 / 0.02, u - 0.005).sum()
    assert model.history_["sparsity"].iloc[-1] == pytest.approx(expected, rel=1e-5)
    assert (u == 0).sum() > (np.vstack(fit_model("pair_margin")[2]) == 0).sum()


@pytest.mark.parametrize("optimizer", ["projected", "lbfgs", "stochastic"])
def test_weights_stay_nonnegative_under_every_optimizer(optimizer):
    model, _, matrices = fit_model("pair_margin", optimizer=optimizer)
    assert np.vstack(matrices).min() >= 0
    assert model.history_["loss"].iloc[-1] < model.history_["loss"].iloc[0]


@pytest.mark.parametrize("objective", ["tensor_fit", "sparsity"])
def test_objectives_of_the_weights_refuse_networks(objective):
    with pytest.raises(ValueError, match=r"needs linear encoders.*'view0' is mlp"):
        fit_model(objective, encoders="mlp")


@pytest.mark.parametrize(("labels", "message"), [(None, "'label'"), (0 * LABELS, "two classes")])
def test_hmtml_needs_labels_of_two_classes(labels, message):
    with pytest.raises(ValueError, match=message):
        covary.HMTML().fit(VIEWS, labels)


def test_domains_with_their_own_labelled_rows_learn_metrics_for_scikit_learn():
    units = [np.logspace(-1, 2, view.shape[1]) for view in VIEWS]
    model = covary.HMTML(missing="impute", random_state=0)
    model.fit(list(map(np.multiply, INCOMPLETE_VIEWS, units)), LABELS)
    for name, x in zip(model.views_, map(np.multiply, VIEWS, units), strict=True):
        metric, codes = {"VI": model.metrics_[name]}, model.encode({name: x})[name]
        np.testing.assert_allclose(pdist(x, "mahalanobis", **metric), pdist(codes), atol=1e-5)
        learned = KNeighborsClassifier(1, metric="mahalanobis", metric_params=metric)
        euclidean = KNeighborsClassifier(1).fit(standardize(x)[:45], CLASSES[:45])
        baseline = euclidean.score(standardize(x)[45:], CLASSES[45:])
        assert learned.fit(x[:45], CLASSES[:45]).score(x[45:], CLASSES[45:]) > max(0.9, baseline)


def test_default_metrics_beat_euclidean_distance_on_mfeat(data_directory):
    paths = [data_directory / f"mfeat/mfeat-{name}.csv" for name in ("fac", "fou", "pix")]
    tables = [pd.read_csv(path).to_numpy()[1::2] for path in paths]
    views, classes = [table[:, :-1] for table in tables], tables[0][:, -1]
    labelled_mask = np.arange(1000) % 10 == 0
    model = covary.HMTML(random_state=0).fit(views, np.where(labelled_mask, classes, -1))

    def compute_accuracy(codes):
        neighbours = KNeighborsClassifier(1).fit(codes[labelled_mask], classes[labelled_mask])
        return neighbours.score(codes[~labelled_mask], classes[~labelled_mask])

    learned = np.mean([compute_accuracy(codes) for codes in model.encode(views).values()])
    assert learned > np.mean([compute_accuracy(standardize(view)) for view in views])
    assert learned > np.mean([compute_accuracy(view) for view in views])
