from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

import covary
from covary import registry
from covary.experiments.config import ExperimentConfig
from covary.reproduction import Record, Result

CONFIG = """
experiment = "words"
title = "Planted"

[common]
data = { name = "en_de", english = "en.txt", german = "de.txt", pairs = "pairs.txt" }
evaluations = { name = "word_similarity", sets.test = "test.txt", tuning_sets.tune = "tune.txt" }
select = "word_similarity"
limit.train = 200

[rows.Raw]

[rows.Centred]
details.pca = {}

[rows.CCA]
method = "cca"
search."options.n_components" = [1, 3, 6]

[tables.gains]
title = "Gains"
rows = ["Raw", "Centred", "CCA"]
columns = { test = "Test", gain = "Gain" }
"""


def test_run_recovers_shared_latent_and_reports_gain_over_raw_vectors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(340, 3))
    en, de = (np.hstack([latent, 2 + 3 * rng.normal(size=(340, 3))]) for _ in range(2))
    files = {"pairs.txt": [(f"w{n}", f"w{n}") for n in range(300)]}  # excludes the rated words
    for name, vectors in {"en.txt": en, "de.txt": de}.items():
        files[name] = [(f"w{n}", *vector) for n, vector in enumerate(vectors)]
    for name, words in {"tune.txt": range(300, 320), "test.txt": range(320, 340)}.items():
        similarities = 1 - pdist(latent[words], "cosine")
        pairs = zip(combinations(words, 2), similarities, strict=True)
        files[name] = [(f"w{a}", f"w{b}", value) for (a, b), value in pairs]
    for name, lines in files.items():
        (tmp_path / name).write_text("\n".join(" ".join(map(str, line)) for line in lines))
    (tmp_path / "mine.toml").write_text(CONFIG)

    scores = covary.reproduce("mine.toml", verbose=False).set_index(["row", "score"])
    data = covary.load_dataset("en_de", english="en.txt", german="de.txt", pairs="pairs.txt")
    raw, centred = (
        spearmanr(-pdist(en[320:] - mean, "cosine"), similarities)[0]
        for mean in (0, data.train["english"][:200].mean(axis=0))
    )
    value = scores["value"]
    assert (value["Raw", "test"], value["Raw", "gain"]) == (pytest.approx(raw), 0)
    assert value["Centred", "test_gain"] == pytest.approx(centred - raw)
    assert scores["chosen"]["CCA", "test"] == "options.n_components = 3"
    assert value["CCA", "test"] > 0.95 > 0.5 > raw
    assert value["CCA", "gain"] == pytest.approx(value["CCA", "test"] - raw)


@pytest.mark.parametrize("quick", [False, True])
def test_config_has_ten_published_rows_without_warmup(quick):
    config = ExperimentConfig.from_file(registry.find("experiments", "words").file(), quick)
    score_names = list(config.tables["table3"].columns)
    rows = [row for (key, _), row in config.rows.items() if key == "table3" and row.published]
    assert (len(rows), len(score_names)) == (10, 8)
    for row in rows:
        gains = [row.published[name] - rows[0].published[name] for name in score_names]
        assert abs(row.published["gain"] - np.mean(gains)) < 0.051  # published to one decimal
        if model := row.trial.with_settings(row.expand_search()[-1]).model():
            recipe = model.recipe(["english", "german"])
            assert recipe.objectives()
            assert getattr(covary.Optimizer.parse(recipe.optimizer), "warmup", None) is None


def test_figure_shows_signed_gains_and_omits_raw_vectors():
    pytest.importorskip("matplotlib")
    gains = {"Raw": [0], "Better": [0.01, 0.03], "Worse": [-0.05]}
    results = [
        Result("t", row, None, {}, [Record({}, {"gain": g, "an_gain": g}, 0) for g in seeds])
        for row, seeds in gains.items()
    ]
    (ax,) = covary.Experiment.parse("words").figures(results)["gains"].axes
    assert ax.get_title() == "AN"
    assert [label.get_text() for label in ax.get_yticklabels()] == ["Better", "Worse"]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([2, -5])
