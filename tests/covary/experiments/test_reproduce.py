import json
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest

import covary
from covary import registry
from covary.cli import main

CONFIG = """
title = "Blobs"

[common]
data = "test_blobs"
evaluations = { name = "neighbours", n_labels = 30, draws = 1, neighbors = [1] }
select = "neighbours_accuracy"
quick = { limit.train = 40, seeds = [0] }

[shared.linear]
method = "cca"
options = { n_components = 2, ridge = 0.1 }

[rows.Raw]
published.neighbours_accuracy = 12.3

[rows.CCA]
like = "linear"
seeds = [0, 1]

[tables.main]
title = "Main"
rows = ["Raw", "CCA"]
columns.neighbours_accuracy = "Accuracy"
percent = true
"""
DCCA_OVERRIDES = """
[tables.main.changes.CCA]
method = "dcca"
seeds = [0]
options.encoders = { name = "mlp", hidden = [8], norm = "none" }
options.optimizer = { epochs = 4, batch_size = 50, algorithm = "sgd" }
"""


class BlobSource(covary.DataSource):
    shuffle_test_labels: bool = False

    def load(self):
        rng = np.random.default_rng(0)
        labels = rng.integers(3, size=300)
        views = [np.eye(5)[labels] + rng.normal(0, 0.4, (300, 5)) for _ in range(2)]
        if self.shuffle_test_labels:
            labels[200:] = rng.permutation(labels[200:])
        rows = covary.Views(views, side={"label": labels})
        return covary.Dataset(rows[:100], rows[100:200], rows[200:], 2)


class RecordingExperiment(covary.Experiment):
    fits: ClassVar[list] = []

    def fit(self, model, data, trial):
        self.fits.append((trial.seed, len(data.train)))
        super().fit(model, data, trial)


class EpochRecorder:
    def __init__(self, interrupt_epoch=None):
        self.epochs, self.interrupt_epoch = [], interrupt_epoch

    def __enter__(self):
        covary.plugin_manager().register(self)
        return self

    def __exit__(self, *_):
        covary.plugin_manager().unregister(self)

    @covary.hookimpl
    def covary_epoch(self, record):
        self.epochs.append(record["epoch"])
        if record["epoch"] == self.interrupt_epoch:
            raise KeyboardInterrupt


@pytest.fixture
def run_experiment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    covary.register("test_blobs", BlobSource)
    covary.register("test_recording", RecordingExperiment)
    RecordingExperiment.fits.clear()

    def run_experiment(text=CONFIG, **options):
        (tmp_path / "blobs.toml").write_text(f'experiment = "test_recording"\n{text}')
        return covary.reproduce("blobs.toml", verbose=False, **options)

    yield run_experiment
    registry.unregister("datasets", "test_blobs")
    registry.unregister("experiments", "test_recording")


def compute_accuracy(model, split="test"):
    data = BlobSource().load()
    evaluation = {"name": "neighbours", "n_labels": 30, "draws": 1, "neighbors": [1]}
    fitted = model and model.fit(data.train, validation=data.tune)
    return 100 * covary.evaluate(fitted, data, evaluation, split=split)["neighbours_accuracy"]


def test_tables_match_direct_fit(run_experiment, tmp_path):
    scores = run_experiment()
    raw, cca = compute_accuracy(None), compute_accuracy(covary.CCA(2, ridge=0.1))
    assert list(scores.value) == [raw, cca, cca]
    saved = pd.read_csv(tmp_path / "results/blobs/results.csv")
    assert list(saved.value) == pytest.approx([raw, cca, cca])
    markdown = (tmp_path / "results/blobs/results.md").read_text(encoding="utf-8")
    assert f"| Raw | {raw:.1f} | 12.3 | 1 |" in markdown
    assert f"| CCA | {cca:.1f} ± 0.0 |  | 2 |" in markdown
    assert "QUICK" not in markdown


def test_only_pending_or_changed_trials_run_experiment(run_experiment, tmp_path):
    run_experiment(rows="cca", seeds=[1])
    markdown = (tmp_path / "results/blobs/results.md").read_text(encoding="utf-8")
    assert "| Raw | not run |" in markdown
    assert "| 1 of 2 |" in markdown
    assert len(run_experiment(rows=[])) == 1
    run_experiment()
    run_experiment(CONFIG.replace('"Main"', '"Retitled"'))
    assert RecordingExperiment.fits == [(1, 100), (0, 100)]
    run_experiment(CONFIG.replace("ridge = 0.1", "ridge = 0.2"))
    assert len(RecordingExperiment.fits) == 4


def test_quick_run_is_labeled_and_uses_separate_records(run_experiment, tmp_path):
    assert run_experiment(quick=True).quick.all()
    assert RecordingExperiment.fits == [(0, 40)]
    markdown = (tmp_path / "results/blobs/quick/results.md").read_text(encoding="utf-8")
    assert "not the result" in markdown
    assert run_experiment(rows=[]).empty


@pytest.mark.parametrize("shuffled", ["false", "true"])
def test_search_uses_only_tuning_split(run_experiment, shuffled):
    best = max((1, 2, 5), key=lambda n: compute_accuracy(covary.CCA(n, ridge=0.1), "tune"))
    text = CONFIG.replace(
        '"test_blobs"', f'{{ name = "test_blobs", shuffle_test_labels = {shuffled} }}'
    )
    scores = run_experiment(
        text + 'changes.CCA.search."options.n_components" = [1, 2, 5]', rows="CCA"
    )
    assert best != 1
    assert set(scores.chosen) == {f"options.n_components = {best}"}


def test_sweep_writes_wide_table_and_figure(run_experiment, tmp_path):
    pytest.importorskip("matplotlib")
    figure = 'figure = { x = "sweep", y = "neighbours_accuracy", x_label = "L", y_label = "%" }'
    run_experiment(
        f'{CONFIG}{figure}\nchanges.CCA.sweep."options.n_components" = [1, 2]', seeds=[0]
    )
    one, two = (compute_accuracy(covary.CCA(n, ridge=0.1)) for n in (1, 2))
    markdown = (tmp_path / "results/blobs/results.md").read_text(encoding="utf-8")
    assert f"| CCA | {one:.1f} | {two:.1f} |" in markdown
    assert (tmp_path / "results/blobs/main.png").read_bytes().startswith(b"\x89PNG")


def test_interrupted_fit_is_not_recorded_and_resumes_exactly(run_experiment, tmp_path):
    with EpochRecorder(2), pytest.warns(match="Interrupted"), pytest.raises(KeyboardInterrupt):
        run_experiment(CONFIG + DCCA_OVERRIDES, rows="CCA")
    assert run_experiment(CONFIG + DCCA_OVERRIDES, rows=[]).empty
    with EpochRecorder() as recorder:
        run_experiment(CONFIG + DCCA_OVERRIDES, rows="CCA")
    assert recorder.epochs[0] > 1
    run_experiment(CONFIG + DCCA_OVERRIDES, rows="CCA", output="uninterrupted")
    resumed, uninterrupted = (
        json.loads(path.read_text())
        for directory in ("results/blobs", "uninterrupted")
        for path in (tmp_path / directory / "records").iterdir()  # no checkpoint is left
    )
    assert len(resumed["curve"]) == 4
    assert [loss for _, loss in resumed["curve"]] == [loss for _, loss in uninterrupted["curve"]]


def test_search_skips_diverged_candidate_and_trains_best_once(run_experiment):
    with EpochRecorder() as recorder:
        scores = run_experiment(
            CONFIG + DCCA_OVERRIDES + 'search."options.optimizer.learning_rate" = [1e30, 0.01]'
        )
    assert scores.chosen.iloc[-1] == "options.optimizer.learning_rate = 0.01"
    assert recorder.epochs.count(4) == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[rows.Raw]", "[rows.Raw", "blobs.toml.*line"),
        ('"Raw", "CCA"', '"Raw", "PLS"', "'PLS'.*no such row"),
        ('like = "linear"', 'like = "deep"', "like names 'deep'"),
        ("ridge = 0.1", "rigde = 0.1", "row 'CCA'.*'rigde'"),
        ('"cca"', '"ccaa"', "Did you mean"),
        ("seeds = [0, 1]", "sedes = [0, 1]", "'sedes'"),
        ("seeds = [0, 1]", "seed = 1", "as seeds"),
        ("seeds = [0, 1]", 'search."optoins.ridge" = [1, 2]', "'optoins'"),
        ("seeds = [0, 1]", "details.colour = 1", "detail 'colour'"),
        ("seeds = [0, 1]", 'evaluations = ["svn"]', "Did you mean 'svm'"),
        ("percent = true", "changes.PLS.seeds = [1]", "changes names 'PLS'"),
        ("[tables.main]", '[tables."../main"]', "tables"),
        ('select = "neighbours_accuracy"', 'search.views = [["view0"]]', "needs select"),
        ("[rows.Raw]", '[rows.Raw]\nviews = ["gene"]', "row 'Raw'.*no view 'gene'"),
    ],
)
def test_invalid_config_raises_before_any_fit(run_experiment, old, new, message):
    with pytest.raises(ValueError, match=message):
        run_experiment(CONFIG.replace(old, new))
    assert not RecordingExperiment.fits


def test_unknown_row_seed_or_score_and_corrupt_record_raise(run_experiment, tmp_path):
    with pytest.raises(ValueError, match=r"'PLS'.*main/Raw"):
        run_experiment(rows="PLS")
    with pytest.raises(ValueError, match="not 7"):
        run_experiment(seeds=[7])
    with pytest.raises(ValueError, match="shows 'nmi'"):
        run_experiment(CONFIG.replace("columns.neighbours_accuracy", "columns.nmi"))
    next((tmp_path / "results/blobs/records").iterdir()).write_text("{")
    with pytest.raises(ValueError, match="corrupt"):
        run_experiment()


def test_cli_copies_and_runs_config(run_experiment, tmp_path, capsys):
    assert main(["reproduce", "tensor", "--copy", "mine.toml"]) == 0
    bundled = registry.find("experiments", "tensor").file().read_text(encoding="utf-8")
    assert (tmp_path / "mine.toml").read_text(encoding="utf-8") == bundled
    assert main(["reproduce", "tensor", "--copy", "mine.toml"]) == 1
    (tmp_path / "plain.toml").write_text(CONFIG)
    assert main(["reproduce", "plain.toml", "--rows", "Raw", "-o", "out"]) == 0
    assert f"| Raw | {compute_accuracy(None):.1f} |" in capsys.readouterr().out
    assert (tmp_path / "out/results.csv").exists()
