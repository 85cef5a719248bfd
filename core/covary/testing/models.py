"""Checks of methods, encoders and optimizers, by fitting complete models."""

import pickle
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from sklearn.base import clone

from covary import registry
from covary.base.parts import Encoder, Optimizer
from covary.data.views import Views
from covary.estimator.method import Method
from covary.estimator.model import Model, load
from covary.registry import hookimpl, plugin_manager
from covary.testing.samples import sample_views

# On the sample's test rows, chance gives about 0.1 and the best possible model about 0.9.
_MIN_CORRELATION = 0.5
_FLOAT32_TOLERANCE = 1e-4


def check_method(method: Any, custom: Sequence[Any] = ()) -> None:
    """Check a method on synthetic views.

    It must learn, be reproducible from a seed, leave its input and the global random state
    unchanged, encode each row independently, and survive cloning, pickling, saving and loading.

    Args:
        method: A name, a class or an unfitted estimator.
        custom: The `custom` argument that `covary.load` needs for this model.

    Raises:
        AssertionError: If a check fails.
    """
    method = registry.find("methods", method) if isinstance(method, str) else method
    model: Method = clone(method() if isinstance(method, type) else method)
    model.set_params(n_components=2, random_state=0)
    views = sample_views(300)
    train, test = views[:200], views[200:]
    input_before, rng_state = pickle.dumps(train), _get_rng_state()
    codes = model.fit(train).encode(test)
    assert _get_rng_state() == rng_state, "The fit changed the global random state."
    assert pickle.dumps(train) == input_before, "The fit changed its input."
    refitted, unpickled = clone(model).fit(train), pickle.loads(pickle.dumps(model))
    for name, block in codes.items():
        assert block.shape == (len(test), 2), f"The codes have shape {block.shape}."
        assert np.array_equal(block, refitted.encode(test)[name]), "One seed gave two results."
        assert np.array_equal(block, unpickled.encode(test)[name]), "Pickling changed the codes."
        single_row = model.encode(test.only(name)[:1])[name]
        assert np.allclose(single_row, block[:1], atol=_FLOAT32_TOLERANCE), (
            "A row's code depends on the rows or views that come with it."
        )
    predicted = model.predict(test.only("view0"), "view1")
    correlation = max(
        np.corrcoef(a, b)[0, 1] for a, b in zip(predicted.T, test["view1"].T, strict=True)
    )
    assert correlation > _MIN_CORRELATION, (
        f"The model did not learn: its predictions of view1 correlate at {correlation:.2f}."
    )
    check_saving(model, test, [type(model), *custom])


def check_encoder(encoder: Any) -> None:
    """Run `check_method` on a model with this encoder and the objective `cca`.

    Args:
        encoder: A registered name, a dict of options, an `Encoder` or a torch module.

    Raises:
        AssertionError: If a check fails.
    """
    check_method(Model(encoders=Encoder.parse(encoder)), [encoder])


def check_optimizer(optimizer: Any, objective: Any = "cca", encoders: Any = None) -> None:
    """Run `check_method` on a model with this optimizer, and check its hooks and checkpoints.

    An optimizer that trains must call the hooks, and resume from a checkpoint to the result of an
    uninterrupted fit. `Run` does both, given a `Stepper` whose `state_dict` is complete.

    Args:
        optimizer: A registered name, a dict of options, or an `Optimizer` class or instance.
        objective: An objective that the optimizer supports.
        encoders: `None` is `"linear"` if the optimizer trains, and `"identity"` otherwise.

    Raises:
        AssertionError: If a check fails.
    """
    optimizer = Optimizer.parse(optimizer)
    encoders = encoders or ("linear" if optimizer.trains else "identity")
    model = Model(2, encoders=encoders, objective=objective, optimizer=optimizer, random_state=0)
    check_method(model, [objective, optimizer])
    if optimizer.trains:
        _check_hooks_and_checkpoints(model, sample_views())


def check_saving(model: Method, views: Views, custom: Sequence[Any]) -> None:
    """Check that a fitted model gives the same codes and predictions after saving and loading."""
    with TemporaryDirectory() as directory:
        model.save(path := Path(directory, "model.safetensors"))
        loaded = load(path, custom=custom, device=model.device)
    assert type(loaded) is type(model), f"The model was loaded as {type(loaded).__name__}."
    networks = [each.fitted_.network for each in (model, loaded)]
    terms = [[type(term) for term in network.objectives] for network in networks]
    assert terms[0] == terms[1], "The loaded model has other objectives."
    for name, codes in model.encode(views).items():
        assert np.array_equal(codes, loaded.encode(views)[name]), (
            "Saving changed the codes. Keep all that is learned in parameters or buffers."
        )
    first, last = views.only(views.names[0]), views.names[-1]
    assert np.array_equal(model.predict(first, last), loaded.predict(first, last)), (
        "Saving changed the predictions. Keep all that is learned in parameters or buffers."
    )


class _SimulatedCrashError(Exception):
    """Raised by a hook to abort a fit."""


class _HookRecorder:
    """Records the hook calls of a fit, and optionally aborts it after its first epoch."""

    def __init__(self, crash: bool) -> None:
        self.crash = crash
        self.calls: list[str | int] = []

    @hookimpl
    def covary_train_start(self) -> None:
        self.calls.append("start")

    @hookimpl(trylast=True)  # after the checkpoint is written
    def covary_epoch(self, record: dict[str, Any]) -> None:
        self.calls.append(record["epoch"])
        if self.crash:
            raise _SimulatedCrashError

    @hookimpl
    def covary_train_end(self) -> None:
        self.calls.append("end")


def _record_hook_calls(model: Method, views: Views, crash: bool = False) -> list[str | int]:
    """Fit `model`, and return `"start"`, each epoch's number and `"end"` as hooks receive them."""
    plugin_manager().register(recorder := _HookRecorder(crash))
    try:
        with suppress(_SimulatedCrashError):
            model.fit(views)
    finally:
        plugin_manager().unregister(recorder)
    return recorder.calls


def _check_hooks_and_checkpoints(model: Method, views: Views) -> None:
    advice = "Subclass covary.Stepper, and return covary.Run(stepper, epochs).train() from run."
    calls = _record_hook_calls(model, views)
    epochs = list(range(1, len(model.history_) + 1))
    assert epochs and calls == ["start", *epochs, "end"], (  # noqa: PT018
        f"The optimizer does not call the hooks at the start, each epoch and the end. {advice}"
    )
    with TemporaryDirectory() as directory:
        resumed = clone(model).set_params(checkpoint=(path := Path(directory, "fit.checkpoint")))
        _record_hook_calls(resumed, views, crash=True)
        assert path.exists(), f"The optimizer wrote no checkpoint in its first epoch. {advice}"
        assert _record_hook_calls(resumed, views) == ["start", *epochs[1:], "end"], (
            "After a checkpoint at epoch 1, the fit did not run the remaining epochs of an "
            "uninterrupted fit. The stepper's state_dict must hold all of its state."
        )
    is_equal = np.array_equal(resumed.transform(views), model.transform(views))
    histories = [each.history_.drop(columns="seconds") for each in (resumed, model)]
    assert is_equal and histories[0].equals(histories[1]), (  # noqa: PT018
        "A fit resumed from a checkpoint differs from an uninterrupted fit. The stepper's "
        "state_dict must hold all of its state, and random numbers must come from torch."
    )


def _get_rng_state() -> tuple[bytes, bytes]:
    return torch.get_rng_state().numpy().tobytes(), pickle.dumps(np.random.get_state())  # noqa: NPY002
