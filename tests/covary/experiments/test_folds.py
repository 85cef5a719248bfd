import numpy as np
import pytest

import covary
from covary import registry
from covary.reproduction import Trial

CONFIG = """
title = "Folds"

[common]
data = "test_folded"
folds."data.fold" = [0, 1, 2]
evaluations = "test_mean"
select = "mean"

[rows.Best]
search.views = [["a"], ["b"]]
seeds = [0, 1]
published.mean = 12.3

[rows.Fixed]
folds = {}

[tables.main]
title = "Main"
rows = ["Best", "Fixed"]
columns.mean = "Mean"
figure = { x = "row", y = "mean", x_label = "", y_label = "Mean" }
"""


class FoldedSource(covary.DataSource):
    """View `b` has the best tuning score in fold 1 only, and the best test score in every fold."""

    fold: int = 0

    def load(self):
        def make_views(a, b):
            return covary.Views({"a": np.full((3, 1), a), "b": np.full((3, 1), b)})

        tune = make_views(0.5, float(self.fold == 1))
        return covary.Dataset(
            make_views(0.0, 0.0), tune, make_views(self.fold, 10.0 + self.fold), 1
        )


class MeanEvaluation(covary.Evaluation):
    def measure(self, encode, data):
        return {"mean": encode(data.test).mean()}


@pytest.fixture
def run_experiment(tmp_path):
    covary.register("test_folded", FoldedSource)
    covary.register("test_mean", MeanEvaluation)

    def run_experiment(text=CONFIG, **options):
        (tmp_path / "folds.toml").write_text(text)
        scores = covary.reproduce(tmp_path / "folds.toml", tmp_path, verbose=False, **options)
        return scores, (tmp_path / "results.md").read_text(encoding="utf-8")

    yield run_experiment
    registry.unregister("datasets", "test_folded")
    registry.unregister("evaluations", "test_mean")


def test_search_runs_per_fold_and_std_is_over_folds(run_experiment, tmp_path):
    scores, markdown = run_experiment()
    best = scores[(scores.row == "Best") & (scores.seed == 1)]
    assert list(zip(best.fold, best.value, strict=True)) == [(0, 0), (1, 11), (2, 2)]
    assert list(best.chosen) == [f'views = ["{view}"]' for view in "aba"]
    assert f"| Best | {13 / 3:.1f} ± {np.std([0, 11, 2], ddof=1):.1f} | 12.3 | 3 | 2 |" in markdown
    assert "| Fixed | 0.0 |  |  | 1 |" in markdown
    assert 'views = [["a"], ["b"], ["a"]]' in markdown


def test_run_resumes_from_completed_folds(run_experiment, tmp_path):
    text = CONFIG.replace("figure =", "# figure =")
    assert "| Best | not run | 12.3 | 0 of 3 | 0 of 2 |" in run_experiment(text, rows=[])[1]
    run_experiment(text.replace("[0, 1, 2]", "[1]"), rows="Best")
    modified_times = {path: path.stat().st_mtime_ns for path in (tmp_path / "records").iterdir()}
    assert "| Best | 11.0 | 12.3 | 1 of 3 | 2 |" in run_experiment(text, rows=[])[1]
    run_experiment(text, rows="Best")
    assert len(list((tmp_path / "records").iterdir())) == 3 * len(modified_times)
    assert all(path.stat().st_mtime_ns == time for path, time in modified_times.items())


def test_figure_shows_fold_scores_mean_and_published_value(run_experiment, monkeypatch):
    figure_class = pytest.importorskip("matplotlib.figure").Figure
    figures = []
    monkeypatch.setattr(
        figure_class, "savefig", lambda f, path, dpi: (figures.append(f), path.touch())
    )
    run_experiment()
    folds, means, published = (list(line.get_ydata()) for line in figures[0].axes[0].lines)
    assert (folds, means, published[0]) == ([0, 11, 2, 0], [13 / 3, 0], 12.3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[0, 1, 2]", '[0, "last"]', "fold='last'"),
        ("search.views", 'search."data.fold"', "defines the folds"),
    ],
)
def test_invalid_folds_raise_before_any_fit(run_experiment, tmp_path, old, new, message):
    with pytest.raises(ValueError, match=message):
        run_experiment(CONFIG.replace(old, new))
    assert not (tmp_path / "records").exists()


def test_dotted_path_adds_options_to_dataset_name():
    assert Trial(data="x").with_settings({"data.fold": 1}).data == {"name": "x", "fold": 1}
    assert Trial(data="x").with_settings({"seed": 1}).data == "x"
