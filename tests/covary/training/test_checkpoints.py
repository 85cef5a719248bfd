import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from cases import TRAINED, assert_same_codes, make_fast_model, make_two_factor_data

import covary
from covary.utils.device import fork_seeded_rng

X, Y, LABEL = make_two_factor_data(120)


@contextmanager
def raise_at_epoch(error, epoch):
    """Raise `error` after every other observer has seen `epoch`, and yield the epochs observed."""

    class FailingObserver:
        @covary.hookimpl(trylast=True)
        def covary_epoch(self, record):
            observed_epochs.append(record["epoch"])
            if record["epoch"] == epoch:
                raise error

    observed_epochs = []
    name = covary.plugin_manager().register(FailingObserver())
    try:
        yield observed_epochs
    finally:
        covary.plugin_manager().unregister(name=name)


@pytest.mark.parametrize(
    ("name", "optimizer"),
    [(name, {}) for name in TRAINED]
    + [("dccae", {"name": "noi"}), ("dccae", {"name": "lbfgs"}), ("dccae", {"algorithm": "sgd"})],
)
def test_an_aborted_fit_resumes_to_the_uninterrupted_result(name, optimizer, tmp_path, monkeypatch):
    monkeypatch.setattr("covary.training.checkpoint._MAX_WRITE_FRACTION", 1e9)
    options = {f"optimizer__{key}": value for key, value in (optimizer | {"epochs": 8}).items()}
    options = {"epochs": 8, "tolerance": 0} if name == "hmtml" else options
    uninterrupted = make_fast_model(name, **options).fit([X, Y], LABEL)
    model = make_fast_model(name, checkpoint=tmp_path / "fit.checkpoint", **options)
    for epoch in (1, 5):
        with raise_at_epoch(MemoryError, epoch), pytest.raises(MemoryError):
            model.fit([X, Y], LABEL)
    with raise_at_epoch(MemoryError, None) as observed_epochs:
        model.fit([X, Y], LABEL)
    assert observed_epochs == [6, 7, 8]
    assert_same_codes(uninterrupted, [X, Y], model, [X, Y], atol=0)


SCRIPT = """
import os, signal, sys, torch, covary
class KillObserver:
    @covary.hookimpl
    def covary_epoch(self, record):
        if record["epoch"] == 4:
            os.kill(os.getpid(), signal.SIGKILL)
covary.plugin_manager().register(KillObserver())
torch.set_num_threads(int(sys.argv[2]))
views = covary.testing.sample_views(120)
covary.DCCAE(optimizer={"epochs": 8}, random_state=1, checkpoint=sys.argv[1]).fit(views)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_process_resumes_with_its_own_seed(tmp_path):
    path = tmp_path / "fit.checkpoint"
    command = [sys.executable, "-c", SCRIPT, path, str(torch.get_num_threads())]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    resumed = covary.DCCAE(optimizer={"epochs": 8}, checkpoint=path).fit([X, Y])
    uninterrupted = covary.DCCAE(optimizer={"epochs": 8}, random_state=1).fit([X, Y])
    assert_same_codes(uninterrupted, [X, Y], resumed, [X, Y], atol=0)


def test_another_fits_checkpoint_or_another_file_is_never_overwritten(tmp_path):
    path = tmp_path / "fit.checkpoint"
    model = make_fast_model("dcca", checkpoint=path).fit([X, Y])
    before = path.read_bytes()
    for options, views, cause in [
        ({}, [X, Y[::-1]], "data"),
        ({}, [X + 273.15, Y], "data"),
        ({}, [X, 2 * Y], "data"),
        ({"scale": False}, [X, Y], "scaling"),
        ({"ridge": 0.1}, [X, Y], "options"),
        ({"random_state": 5}, [X, Y], "seed"),
    ]:
        with pytest.raises(ValueError, match=f"belongs to a fit with other {cause}"):
            make_fast_model("dcca", checkpoint=path, **options).fit(views)
    assert path.read_bytes() == before
    model.save(path)
    with pytest.raises(ValueError, match="not a covary checkpoint"):
        model.fit([X, Y])


class Backbone(torch.nn.Module):
    def __init__(self, seed, frozen=False, activation=torch.nn.Tanh):
        super().__init__()
        with fork_seeded_rng(seed, torch.device("cpu")):
            self.stem = torch.nn.Linear(5, 3).requires_grad_(not frozen)
        self.activation = activation()

    def forward(self, rows):
        return self.activation(self.stem(rows))


@pytest.mark.parametrize("frozen", [False, True])
def test_a_checkpoint_of_another_backbone_is_refused(frozen, tmp_path):
    def fit_model(backbone):
        options = {"encoders": [backbone, "linear"], "checkpoint": tmp_path / "fit.checkpoint"}
        return make_fast_model("dcca", optimizer__warmup=None, **options).fit([X, Y])

    first, resumed = (fit_model(Backbone(0, frozen)) for _ in range(2))
    assert resumed.history_.equals(first.history_)
    with pytest.raises(ValueError, match="other initial weights"):
        fit_model(Backbone(1, frozen))
    with pytest.raises(ValueError, match="other options or modules"):
        fit_model(Backbone(0, frozen, torch.nn.ReLU))


class Pretrained(covary.Encoder):
    path: str

    def build(self, view):
        stem = torch.nn.Linear(view.n_columns, 3).requires_grad_(False)
        return torch.nn.Sequential(stem, torch.nn.Linear(3, 2))

    def initialize(self, module, view, rows):
        module[0].weight.copy_(torch.from_numpy(np.load(self.path)))


def test_a_checkpoint_is_refused_after_an_encoders_weight_file_changes(tmp_path):
    np.save(path := tmp_path / "weights.npy", X[:3])
    encoders = [Pretrained(path=str(path)), "linear"]
    model = make_fast_model("dcca", encoders=encoders, checkpoint=tmp_path / "fit.checkpoint")
    model.fit([X, Y]).fit([X, Y])
    np.save(path, X[3:6])
    with pytest.raises(ValueError, match="frozen weights"):
        model.fit([X, Y])


def test_keyboard_interrupt_keeps_the_best_model():
    model = make_fast_model("dccae", optimizer__epochs=50)
    with raise_at_epoch(KeyboardInterrupt, 4), pytest.warns(UserWarning, match="Interrupted"):
        model.fit([X, Y])
    assert model.interrupted_
    assert len(model.history_) == 4
    assert model.score([X, Y]) > 0.5
