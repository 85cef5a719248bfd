"""How time grows with the rows and with ridge selection: python -m benchmarks.growth."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import covary
from covary import registry
from covary.testing import sample_views

_ROW_COUNTS = (1500, 15_000)
# Both are fixed, so that a fit's time depends only on the number of rows.
_EPOCH_COUNT, _LABELED_ROW_COUNT = 3, 100
_TIME_BUDGET_SECONDS, _MAX_CALLS = 0.5, 5


def time_methods(directory: Path) -> pd.DataFrame:
    """Time each method's fit at two sizes, and its other operations at the larger size."""
    timings, model_path = {}, directory / "model.safetensors"
    for name in registry.names("methods"):
        model, fit_seconds = _make_fast_model(name), []
        feature_counts = (130, 60, 40) if model.output == "concat" else (130, 60)
        for row_count in _ROW_COUNTS[:1] if name == "kcca" else _ROW_COUNTS:
            views = sample_views(row_count, feature_counts)
            labels = np.where(np.arange(row_count) < _LABELED_ROW_COUNT, views.side["label"], -1)
            if name == "partialcca":
                views = covary.Views(views, {"confounds": np.arange(row_count) % 7})
            fit_seconds.append(_time_call(model.fit, views, labels))
        large_fit_seconds = fit_seconds[1] if len(fit_seconds) > 1 else np.nan
        first_view = views.only("view0")
        timings[name] = {
            "small fit": fit_seconds[0],
            "large fit": large_fit_seconds,
            "growth": large_fit_seconds / fit_seconds[0],
            "transform": _time_call(model.transform, first_view),
            "predict": _time_call(model.predict, first_view, "view1"),
            "save": _time_call(model.save, model_path),
            "load": _time_call(covary.load, model_path),
        }
    return pd.DataFrame(timings).T


def time_ridge_selection() -> pd.DataFrame:
    """Time a fit that selects its ridge against a fit with that ridge fixed."""
    cases = {
        "CCA 40 × (120, 21)": (covary.CCA(3), 40, (120, 21)),
        "CCA 300 × (20000, 5000)": (covary.CCA(10), 300, (20_000, 5000)),
        "CCA 2500 × (900, 600)": (covary.CCA(10), 2500, (900, 600)),
        "KCCA 400": (covary.KCCA(2, width=8.0), 400, (30, 20)),
        "KCCA 3000": (covary.KCCA(2, width=8.0), 3000, (30, 20)),
        "NKCCA 10000": (covary.NKCCA(2, width=8.0), 10_000, (30, 20)),
        "TCCA 2000 × (130, 60, 40)": (covary.TCCA(10), 2000, (130, 60, 40)),
    }
    timings = {}
    for title, (model, row_count, feature_counts) in cases.items():
        views = sample_views(row_count, feature_counts)
        auto_seconds = _time_call(model.fit, views)
        fixed_seconds = _time_call(clone(model).set_params(ridge=model.ridge_).fit, views)
        timings[title] = {
            "fixed ridge": fixed_seconds,
            "selected ridge": auto_seconds,
            "ratio": auto_seconds / fixed_seconds,
        }
    return pd.DataFrame(timings).T


def time_interfaces(directory: Path) -> pd.Series:
    """Time NOI, sparse input, a grid search and the command line."""
    views = sample_views(20_000, (130, 60))
    for name, view in views.items():
        pd.DataFrame(view).add_prefix(name).to_csv(directory / f"{name}.csv", index=False)
    paths = [str(directory / f"{name}.csv") for name in views.names]
    command = [sys.executable, "-m", "covary", "fit", "--method", "cca", *paths]
    sparse_matrix = sparse.random_array((50_000, 2000), density=0.01, rng=0, format="csr")
    noi_model = covary.DCCA(10, optimizer={"name": "noi", "epochs": 1, "warmup": None})
    search = GridSearchCV(covary.CCA(2), {"ridge": [0, 0.01, 0.1, 1]})
    calls: dict[str, Callable[[], Any]] = {
        "a NOI epoch at batch 100, 20000 × (130, 60)": partial(noi_model.fit, views),
        "CCA, 1% of 50000 × (1200, 800), sparse": partial(
            covary.CCA(10).fit, [sparse_matrix[:, :1200], sparse_matrix[:, 1200:]]
        ),
        "a search of 4 ridges × 5 folds, 20000 × (130, 60)": partial(search.fit, views),
        "covary fit on the same as CSV files": partial(
            subprocess.run, command, cwd=directory, check=True, capture_output=True
        ),
    }
    return pd.Series({title: _time_call(call) for title, call in calls.items()})


def _make_fast_model(name: str) -> Any:
    model = registry.find("methods", name)(5, random_state=0, verbose=False)
    if isinstance(model, covary.DeepMethod):
        model.set_params(optimizer__epochs=_EPOCH_COUNT, encoders__hidden=[128] * 3)
    return model.set_params(rank=300) if name in ("ktcca", "kgcca") else model


def _time_call(function: Callable[..., Any], *arguments: Any) -> float:
    """Return the minimum seconds over several calls, since the first includes lazy imports."""
    durations: list[float] = []
    while sum(durations) < _TIME_BUDGET_SECONDS and len(durations) < _MAX_CALLS:
        start = perf_counter()
        function(*arguments)
        durations.append(perf_counter() - start)
    return min(durations)


if __name__ == "__main__":
    covary.DCCA(optimizer={"epochs": 1}).fit(sample_views())  # torch imports its optimizers lazily
    with TemporaryDirectory() as temporary_directory:
        for make_table in (
            partial(time_methods, Path(temporary_directory)),
            time_ridge_selection,
            partial(time_interfaces, Path(temporary_directory)),
        ):
            print(make_table().round(4).to_string(), end="\n\n", flush=True)
