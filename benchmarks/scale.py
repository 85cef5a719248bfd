"""Benchmarks of time and memory at extreme sizes: python -m benchmarks.scale [job…]."""

import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from time import perf_counter
from timeit import repeat
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil

import covary

_CHUNK_ROW_COUNT = 100_000
_FACTOR_COUNT = 10
_MEMORY_POLL_SECONDS = 0.02


def measure_memory_mapped_fits() -> None:
    """Fit CCA, GCCA and TCCA on 8 GB of memory-mapped float32 views."""
    with TemporaryDirectory() as directory:
        paths = _write_views(directory, 10_000_000, [80, 70, 50])
        for model in (covary.GCCA(10), covary.TCCA(10)):
            _run_in_subprocess(_fit_files, model, paths)
    with TemporaryDirectory() as directory:
        paths = _write_views(directory, 10_000_000, [120, 80])
        _run_in_subprocess(_fit_files, covary.CCA(10), paths)


def measure_lbfgs() -> None:
    """Run two L-BFGS iterations on XRMB's shape, on a tenth of its rows, and on twice its rows."""
    encoders, optimizer = {"name": "mlp", "hidden": [64]}, {"name": "lbfgs", "epochs": 2}
    for row_count in (143_000, 1_430_000, 2_860_000):
        with TemporaryDirectory() as directory:
            model = covary.DCCA(10, encoders=encoders, optimizer=optimizer, random_state=0)
            _run_in_subprocess(_fit_files, model, _write_views(directory, row_count, [273, 112]))


def measure_fourier_features() -> None:
    """Fit FKCCA with 20,000 features on noisy MNIST, with automatic width and ridge."""
    _run_in_subprocess(_fit_mnist, covary.FKCCA(10, rank=20_000))


def measure_nystrom_features() -> None:
    """Fit NKCCA with 20,000 features on noisy MNIST, with automatic width and ridge."""
    _run_in_subprocess(_fit_mnist, covary.NKCCA(10, rank=20_000))


def compare_solvers() -> None:
    """Compare the float32 iterative solver with the direct solver, at 2,000 features."""
    dataset = covary.load_dataset("noisy_mnist")
    # These thresholds select the code path that 20,000 features would take.
    force_iterative = patch.multiple(
        "covary.solvers.dispatch", _MAX_DIRECT_BYTES=0, _ROWS_A_FEATURE=100
    )
    force_float32 = patch("covary.solvers.iterative.DOUBLE_ENTRIES", 0)
    scale_sketch = patch("covary.solvers.regressions.SKETCH_ROWS", 300)
    for estimator in (covary.FKCCA, covary.NKCCA):
        model = estimator(9, rank=2000, width=15.0, ridge=1e-5)
        expected = model.fit(dataset.train).correlations(dataset.test)
        with force_iterative, force_float32, scale_sketch:
            actual = model.fit(dataset.train).correlations(dataset.test)
        headline, max_error = model.summary().splitlines()[0], abs(actual - expected).max()
        print(f"  {headline} Test correlations differ by {max_error:.0e} at most.")


def measure_latency() -> None:
    """Time the interpreter's start-up with covary, and `transform` on one row."""
    for arguments in (["-c", "import covary"], ["-m", "covary", "list"]):
        command = [sys.executable, *arguments]
        run_command = partial(subprocess.run, command, capture_output=True, check=True)
        print(f"  python {' '.join(arguments)}: {min(repeat(run_command, number=1)):.3f} s")
    x, y = covary.testing.sample_views(3000, (100, 80)).values()
    model, row, call_count = covary.CCA(10).fit(x, y), x[:1], 1000
    seconds = min(repeat(lambda: model.transform(row), number=call_count)) / call_count
    print(f"  one row of 100: {seconds * 1e6:.0f} µs")


def _write_views(directory: str, row_count: int, feature_counts: Sequence[int]) -> list[Path]:
    """Write one .npy file per view. The views share ten skewed factors."""
    rng = np.random.default_rng(0)
    paths = [Path(directory, f"{index}.npy") for index in range(len(feature_counts))]
    loadings = [
        rng.standard_normal((_FACTOR_COUNT, count), np.float32) / 2 for count in feature_counts
    ]
    views = [
        np.lib.format.open_memmap(path, "w+", np.float32, (row_count, feature_count))
        for path, feature_count in zip(paths, feature_counts, strict=True)
    ]
    for start in range(0, row_count, _CHUNK_ROW_COUNT):
        chunk_size = min(_CHUNK_ROW_COUNT, row_count - start)
        factors = rng.standard_exponential((chunk_size, _FACTOR_COUNT), np.float32)
        for view, view_loadings in zip(views, loadings, strict=True):
            noise = rng.random((chunk_size, view.shape[1]), np.float32)
            view[start : start + chunk_size] = factors @ view_loadings + 4 * noise
    for view in views:
        view.flush()
    return paths


def _fit_files(model: Any, paths: list[Path]) -> None:
    views = [np.load(path, mmap_mode="r") for path in paths]
    gigabytes = sum(view.nbytes for view in views) / 1e9
    print(f"  {len(views[0]):,} rows, {gigabytes:.1f} GB: {_profile_fit(model, views)}", flush=True)


def _fit_mnist(model: Any) -> None:
    dataset = covary.load_dataset("noisy_mnist")
    print(f"  {_profile_fit(model, dataset.train)}\n  {model.summary().splitlines()[0]}")
    print(f"  {model.width_}, {model.ridge_}, {covary.evaluate(model, dataset)}", flush=True)


def _profile_fit(model: Any, views: Any) -> str:
    """Fit `model`, and describe its time and growth in private memory, without mapped files."""
    fit_finished = Event()

    def get_private_bytes() -> int:
        memory = psutil.Process().memory_info()
        return memory.rss - getattr(memory, "shared", 0)

    peak_bytes = initial_bytes = get_private_bytes()

    def poll_memory() -> None:
        nonlocal peak_bytes
        while not fit_finished.wait(_MEMORY_POLL_SECONDS):
            peak_bytes = max(peak_bytes, get_private_bytes())

    Thread(target=poll_memory, daemon=True).start()
    start = perf_counter()
    model.fit(views)
    seconds = perf_counter() - start
    fit_finished.set()
    gigabytes = (peak_bytes - initial_bytes) / 1e9
    return f"{type(model).__name__} took {seconds:.1f} s and {gigabytes:.2f} GB"


def _run_in_subprocess(function: Callable[..., None], *arguments: Any) -> None:
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        executor.submit(function, *arguments).result()


JOBS = {
    "latency": measure_latency,
    "mapped": measure_memory_mapped_fits,
    "lbfgs": measure_lbfgs,
    "agreement": compare_solvers,
    "fourier": measure_fourier_features,
    "nystrom": measure_nystrom_features,
}

if __name__ == "__main__":
    parser = ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("jobs", nargs="*", choices=JOBS, help="default: all")
    for name in parser.parse_args().jobs or JOBS:
        print(f"{name}: {JOBS[name].__doc__}", flush=True)
        JOBS[name]()
