"""Runs every method on the simulated device, and writes each case's failures to a JSON file."""

import json
import sys
import traceback
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from cases import METHODS, make_fast_model

import covary

VIEWS = covary.testing.sample_views(48)
X, Y = VIEWS.values()
INCOMPLETE = covary.Views([np.where(X > 3, np.nan, X), Y], VIEWS.side)
WIDE = covary.testing.sample_views(48, (60, 50))
GROUPED = covary.Views([X, Y], {"group": np.arange(48) // 2})
IMAGES = covary.Views([Y.reshape(-1, 2, 2), X])
RECURRENT = {"name": "recurrent", "units": 4}
RAW = covary.Views([covary.RawView(X.astype(np.float32)), Y])
FROZEN = torch.nn.Sequential(
    torch.nn.Linear(X.shape[1], 4).requires_grad_(False), torch.nn.Linear(4, 2)
)


def make_trained_model(encoders="linear", optimizer="stochastic", **options):
    optimizer = {"name": optimizer, "epochs": 2}
    return covary.Model(2, encoders=encoders, optimizer=optimizer, random_state=0, **options)


# By name: a function that makes the model, and its data.
CASES = {name: (partial(make_fast_model, name), VIEWS) for name in METHODS} | {
    "imputed": (partial(make_fast_model, "mcca", missing="impute"), INCOMPLETE),
    "dropped": (partial(make_fast_model, "cca", missing="drop"), INCOMPLETE),
    "wide": (partial(make_fast_model, "cca"), WIDE),
    "grouped": (partial(make_fast_model, "cca"), GROUPED),
    "lbfgs": (partial(make_trained_model, optimizer="lbfgs"), VIEWS),
    "noi": (partial(make_trained_model, optimizer="noi"), VIEWS),
    "projected": (partial(make_trained_model, "nonnegative", "projected"), VIEWS),
    "recurrent": (partial(make_trained_model, RECURRENT), VIEWS),
    "noise": (
        partial(make_trained_model, RECURRENT, objective=["cca", "noise_regularisation"]),
        VIEWS,
    ),
    "cnn": (partial(make_trained_model, [{"name": "cnn", "channels": [2]}, "linear"]), IMAGES),
    "kernel": (partial(make_fast_model, "nkcca"), GROUPED),
    "raw": (partial(make_trained_model, [RECURRENT, "linear"]), RAW),
    "raw, frozen": (partial(make_trained_model, [FROZEN, "linear"]), RAW),
    "data set": (make_trained_model, covary.Views(torch.utils.data.StackDataset(X, Y))),
}
CHECKPOINT_CASES = {"lbfgs", "noi", "projected", "raw"}
# Inference refits the model many times, so it runs on one case of each kind.
INFERENCE_CASES = {"cca", "pls", "partialcca", "kernel", "imputed", "grouped", "noi"}


def read_first_view(views):
    view = views["view0"]
    return view if isinstance(view, np.ndarray) else view.load_rows(slice(None))


def run_case(name, directory, device):
    make_model, views = CASES[name]
    model, first_view = make_model(), views.only("view0")
    if name in CHECKPOINT_CASES:
        model.set_params(checkpoint=directory / f"{name}.checkpoint").fit(views).fit(views)
        model.set_params(checkpoint=None)
    assert model.fit(views).fitted_.device == device
    codes = model.transform(views)
    model.predict(first_view, "view1")
    if len(model.encoders_) > 1:
        model.score(views)
    str(model.summary())
    model.save(path := directory / f"{name}.safetensors")
    for target in ("auto", "cpu"):
        loaded = covary.load(path, custom=[type(model)], device=target)
        np.testing.assert_allclose(loaded.transform(views), codes, atol=1e-4)
    module, rows = model.to_module(unadjusted=True), torch.as_tensor(read_first_view(views))
    expected = module(rows)
    actual = module.to(device)(rows.to(device).requires_grad_())
    np.testing.assert_allclose(actual.detach().cpu(), expected, atol=1e-4)
    actual.sum().backward()
    if name == "cca" and find_spec("onnxruntime") and find_spec("onnxscript"):
        model.to_onnx(directory / "cca.onnx")
    if hasattr(model, "partial_fit") and name in METHODS:
        make_model().partial_fit(views[:24]).partial_fit(views[24:])
    if name in INFERENCE_CASES:
        covary.significance(model, views, n_permutations=19)
        covary.cross_validate(model, views, cv=2)
        if name not in ("kernel", "noi"):
            covary.bootstrap(model, views, n_resamples=20)


def count_blocking_operations(counter, method, optimizer, views=VIEWS, **options):
    """Return the operations that wait for the device more often if an epoch has more steps."""
    counts = []
    for batch_size in (24, 12):
        counter.clear()
        settings = {"name": optimizer, "epochs": 2, "batch_size": batch_size, "holdout": 0}
        encoders = {"name": "mlp", "hidden": [4]} | options
        method(2, encoders=encoders, optimizer=settings, random_state=0).fit(views)
        counts.append(counter.copy())
    return sorted(counts[1] - counts[0])


def main(directory, names):
    from simulated_device import DEVICE, blocking_operations, simulate_device, violations

    def violate_rules():
        (torch.ones(2, device=DEVICE) + torch.ones(2)).numpy()
        torch.nn.GRU(1, 1).to(DEVICE).eval()(torch.ones(2, 1, device=DEVICE))[0].sum().backward()

    tasks = {name: partial(run_case, name, directory, DEVICE) for name in names or CASES}
    failures = {}
    with simulate_device():
        for name, task in (tasks | {"control": violate_rules}).items():
            try:
                task()
            except Exception:
                violations.add(traceback.format_exc())
            failures[name] = sorted(violations)
            violations.clear()
        count = partial(count_blocking_operations, blocking_operations)
        blocking = {
            f"{method.__name__}, {optimizer}": count(method, optimizer, GROUPED)
            for method in (covary.DCCA, covary.DCCAE)
            for optimizer in ("stochastic", "noi")
        }
        with patch("covary.data.rows.can_cache", return_value=False):
            blocking["streamed"] = count(covary.DCCA, "stochastic")
        blocking["control"] = count(covary.DCCA, "stochastic", width=3)  # it needs an SVD
    (directory / "blocking.json").write_text(json.dumps(blocking))
    (directory / "failures.json").write_text(json.dumps(failures))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
