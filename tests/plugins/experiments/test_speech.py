import numpy as np
import pytest

import covary
from covary import registry
from covary.experiments.config import ExperimentConfig
from covary.reproduction import Record, Result


@pytest.mark.parametrize("quick", [False, True])
def test_config_has_ten_valid_published_rows_and_disclaimer(quick):
    config = ExperimentConfig.from_file(registry.find("experiments", "speech").file(), quick)
    assert "This is not Table 2" in config.note
    assert sum("recognition_error" in row.published for row in config.rows.values()) == 10
    for row in config.rows.values():
        assert len(row.expand_folds(row.trial)) == (2 if quick else 6)
        if model := row.trial.with_settings(row.expand_search()[-1]).model():
            recipe = model.recipe(["acoustic", "partner"])
            assert recipe.encoders_for(["acoustic", "partner"])
            assert getattr(covary.Optimizer.parse(recipe.optimizer), "warmup", None) is None


def test_figure_compares_each_fold_with_same_baseline_fold():
    pytest.importorskip("matplotlib")

    def make_result(method, errors):
        records = {
            fold: Record({"method": method}, {"recognition_error": e}, 0, kept={"speakers": fold})
            for fold, e in errors.items()
        }
        return Result.from_folds(
            {f: Result("t", str(method), None, {}, [r]) for f, r in records.items()}
        )

    results = [make_result(None, {"ann": 0.5, "bob": 0.2}), make_result("cca", {"bob": 0.25})]
    (ax,) = covary.Experiment.parse("speech").figures(results)["t-by-speaker"].axes
    assert [text.get_text() for text in ax.texts] == ["", "+5.0"]


def test_recognition_error_is_low_on_held_out_speaker(data_directory):
    for library in ("kaldi_native_fbank", "dtaidistance", "rapidfuzz"):
        pytest.importorskip(library)
    data = covary.load_dataset("spoken_digits", fold=1, takes=4)
    evaluation = {"name": "recognition", "gaussians": 1, "scales": [0.1]}
    model = covary.CCA(10, ridge=0.1).fit(data.train)
    assert covary.evaluate(model, data, evaluation)["recognition_error"] < 0.5

    noise = np.random.default_rng(0).normal(size=data.test["acoustic"].shape)
    noise_data = covary.Dataset(
        data.train, data.tune, covary.Views({"acoustic": noise}, data.test.side), 10
    )
    assert covary.evaluate(model, noise_data, evaluation)["recognition_error"] > 0.7
