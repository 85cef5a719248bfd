import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

import covary
from covary import registry
from covary.experiments.config import ExperimentConfig
from covary.reproduction import Record, Result, Trial


def read_config(name, quick=False):
    return ExperimentConfig.from_file(registry.find("experiments", name).file(), quick)


@pytest.fixture
def blobs():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=240)
    views = {view: np.eye(4)[labels] + rng.normal(0, 0.5, (240, 4)) for view in "ab"}
    rows = covary.Views(views, side={"label": labels})
    return covary.Dataset(rows[:120], rows[120:180], rows[180:], 2)


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize(
    ("name", "views"),
    [("noisy-mnist", ["rotated", "noisy"]), ("optimizers", ["left", "right"]), ("tensor", "abc")],
)
def test_bundled_configs_have_valid_models(name, views, quick):
    config = read_config(name, quick)
    assert config.experiment == name
    for row in config.rows.values():
        if model := row.expand_sweep()[-1][1].with_settings(row.expand_search()[-1]).model():
            recipe = model.recipe(list(views))
            assert recipe.encoders_for(list(views))
            assert recipe.objectives()
            optimizer = recipe.optimizer
            if isinstance(optimizer, dict):  # `Model` may leave the name to the fit
                optimizer = {"name": "stochastic"} | optimizer
            assert covary.Optimizer.parse(optimizer)


def test_published_mnist_rows_have_no_warmup():
    rows = [row for (key, _), row in read_config("noisy-mnist").rows.items() if key == "table1"]
    models = [row.trial.model() for row in rows if row.published]
    deep = [model for model in models if isinstance(model, covary.DeepMethod)]
    assert (len(models), len(deep)) == (10, 6)
    assert all(model.recipe(["a", "b"]).optimizer.warmup is None for model in deep)


def test_total_correlation_matches_cca_of_codes(blobs):
    model = covary.CCA(3).fit(blobs.train)
    scores = covary.Experiment.parse("optimizers").measure(model, blobs, Trial(data=""))
    for score, rows in [("canonical", blobs.test), ("tuning", blobs.tune)]:
        reference = covary.CCA(3, ridge=0).fit(model.encode(rows))
        assert scores[score] == pytest.approx(reference.correlations_.sum())


def test_tensor_fit_receives_only_evaluation_labels(blobs):
    class SpyModel:
        def fit(self, views):
            self.labels = views.side["label"]

    tensor, spy = covary.Experiment.parse("tensor"), SpyModel()
    evaluation = {"name": "neighbours", "n_labels": 20, "draws": 1, "neighbors": [1]}
    trial = Trial(data="", evaluations=evaluation, seed=3)
    tensor.fit(spy, blobs, trial)
    assert (spy.labels == -1).all()
    tensor.fit(spy, blobs, trial.with_settings({"details.supervised": True}))
    labeled_mask = spy.labels != -1
    assert labeled_mask.sum() == 20

    def compute_expected_accuracy(*views):
        train, test = (np.hstack([rows[v][:] for v in views]) for rows in (blobs.train, blobs.test))
        classifier = KNeighborsClassifier(1).fit(train[labeled_mask], spy.labels[labeled_mask])
        return pytest.approx(classifier.score(test, blobs.test.side["label"]))

    assert tensor.measure(None, blobs, trial) == {"accuracy": compute_expected_accuracy("a", "b")}
    per_view_scores = tensor.measure(None, blobs, trial.with_settings({"details.each_view": True}))
    assert per_view_scores == {
        "a": compute_expected_accuracy("a"),
        "b": compute_expected_accuracy("b"),
    }


def test_tsne_figure_has_one_point_per_embedded_row(blobs):
    pytest.importorskip("matplotlib")
    experiment = covary.Experiment.parse("noisy-mnist")
    trial = Trial(data="", details={"tsne_rows": 30})
    assert experiment.keep(None, blobs, trial.with_settings({"seed": 1})) == {}
    record = Record({}, {}, 0, kept=experiment.keep(None, blobs, trial))
    (ax,) = experiment.figures([Result("table1", "Raw", None, {}, [record])])["tsne"].axes
    assert ax.get_title() == "Raw"
    assert list(ax.collections[0].get_array()) == list(blobs.test.side["label"][:30])
