import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from cases import (
    METHODS,
    assert_same_codes,
    make_dataframes,
    make_fast_model,
    make_two_factor_data,
    parametrize_methods,
)
from numpy.testing import assert_allclose
from safetensors import safe_open
from sklearn.base import clone
from torch import nn

import covary
from covary import registry
from covary.serialization import container

X, Y, _ = make_two_factor_data(60)
FIXTURES = sorted(Path(__file__).parent.glob("format-*/*.safetensors"))


@pytest.fixture
def path(tmp_path):
    covary.CCA().fit(X, Y).save(path := tmp_path / "model.safetensors")
    return path


@parametrize_methods(METHODS)
def test_a_model_comes_back_whole(name, path):
    left, right, label = make_dataframes(60)
    views = {"$": left, "b.c": right}
    model = make_fast_model(name).set_output(transform="pandas").fit(views, label)
    model.save(path)
    loaded = covary.load(path, custom=[type(model)])
    assert loaded.get_params() == model.get_params()
    assert loaded.summary() == model.summary()
    assert loaded.score(views, label) == model.score(views, label)
    pd.testing.assert_frame_equal(loaded.transform(views), model.transform(views))
    pd.testing.assert_frame_equal(loaded.history_, model.history_)
    pd.testing.assert_frame_equal(loaded.loadings_["b.c"], model.loadings_["b.c"])
    assert_allclose(loaded.weights_["$"], model.weights_["$"])
    assert_same_codes(model, views, clone(loaded).fit(views, label), views, atol=0)


def test_torchs_own_layers_come_back_by_themselves(path):
    layers = [nn.Unflatten(1, (1, 5)), nn.Conv1d(1, 3, 2, padding="same"), nn.BatchNorm1d(3)]
    layers += [nn.LeakyReLU(0.3), nn.MaxPool1d(2), nn.Flatten(), nn.Linear(6, 2, bias=False)]
    model = make_fast_model("dcca", encoders=[nn.Sequential(*layers), "mlp"]).fit(X, Y)
    model.save(path)
    assert_same_codes(model, [X], covary.load(path), [X], atol=0)


class Gated(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = nn.Linear(width, 4)

    def forward(self, rows):
        return nn.functional.glu(self.layer(rows))


class Gap(covary.RowObjective):
    power: float = 2

    def loss(self, f, g):
        return (f - g).abs().pow(self.power).sum(1)


def test_the_users_own_code_is_asked_for(path):
    parts = {"encoders": [Gated(5), Gated(4)], "objective": ["cca", Gap(power=3)]}
    model = covary.Model(2, optimizer={"epochs": 2}, **parts).fit(X, Y)
    model.save(path)
    with pytest.raises(ValueError, match=r"custom=\[Gated\(…\)\]"):
        covary.load(path)
    with pytest.raises(ValueError, match=r"custom=\[Gap\]"):
        covary.load(path, custom=[Gated(4), Gated(5)])
    loaded = covary.load(path, custom=[Gated(4), Gated(5), Gap])
    assert loaded.objective == ["cca", Gap(power=3)]
    assert_same_codes(model, [X, Y], loaded, [X, Y], atol=0)


def test_an_objective_registered_in_a_notebook_must_be_registered_again(path):
    covary.register("gap", Gap)
    try:
        covary.Model(objective={"cca": {}, "gap": {}}, optimizer={"epochs": 2}).fit(X, Y).save(path)
        assert "gap" in covary.load(path).history_
    finally:
        registry.unregister("objectives", "gap")
    with pytest.raises(ValueError, match=r"covary.register\('gap'"):
        covary.load(path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-10], "truncated"),
        (lambda data: data[:40], "truncated"),
        (lambda data: b"", "truncated"),
        (lambda data: data[:-3] + bytes([data[-3] ^ 1]) + data[-2:], "altered"),
        (lambda data: data.replace(b"view0", b"view9"), "altered"),
        (lambda data: data.replace(b'"format_version":"2"', b'"format_version":"9"'), "Upgrade"),
        (lambda data: data.replace(b"covary model", b"others model"), "not a covary model"),
    ],
)
def test_damaged_and_newer_files_are_refused(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        covary.load(path)


def test_a_pickle_is_refused(path):
    torch.save({"weights": torch.ones(2)}, path)
    with pytest.raises(ValueError, match="not a covary model"):
        covary.load(path)


def test_a_file_can_name_nothing_but_registered_plugins(path):
    header, tensors = container.read(path, "model")
    header["method"] |= {"name": "json.tool:main", "package": "stranger"}
    container.write(path, "model", header, tensors)
    with pytest.raises(ValueError, match="Install the package stranger"):
        covary.load(path)


def test_the_header_is_plain_json(path):
    with safe_open(path, "numpy") as file:
        assert json.loads(file.metadata()["header"])["method"]["name"] == "cca"


def test_a_failed_save_leaves_the_earlier_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        covary.CCA(1).fit(X, Y).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("file", FIXTURES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_models_of_every_released_format_keep_opening(file):
    record = np.load(file.with_name("expected.npz"))
    model, views = covary.load(file), {"x": record["x"], "y": record["y"]}
    assert_allclose(
        model.transform(views, unadjusted=True), record[f"{file.stem}.codes"], atol=1e-4
    )
    source = covary.Views({"x": record["x"]})
    if regression := model.fitted_.components.confound_regression:  # recorded at their mean
        source = covary.Views(source, {"confounds": regression.mean.cpu().expand(len(source), -1)})
    assert_allclose(model.predict(source), record[f"{file.stem}.predicted"], atol=1e-4)
    assert "rows" in model.summary()
