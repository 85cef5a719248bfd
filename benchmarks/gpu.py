"""Timings on a CUDA GPU: python -m benchmarks.gpu. cca-zoo must be in the same environment."""

import sys
from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import torch

import covary
from benchmarks import datasets
from benchmarks.deep import BATCH_SIZE
from benchmarks.networks import COMPONENT_COUNT, make_plain_encoders

_EPOCH_COUNT, _ROUND_COUNT = 4, 5


def measure_epochs() -> None:
    """Time a DCCA epoch: 50,000 × (784, 784), 3 × 1024 units, batches of 500."""
    from benchmarks.peers.deep import time_gpu_epochs

    data = datasets.make_factor_data(50_000, [784, 784], 1, dtype="float32")
    runs = {f"cca-zoo, {name}": run for name, run in time_gpu_epochs(data, _EPOCH_COUNT).items()}
    for cuda_graph in (False, True):
        optimizer: dict[str, Any] = {"epochs": _EPOCH_COUNT, "batch_size": BATCH_SIZE}
        optimizer |= {"holdout": 0, "warmup": None, "cuda_graph": cuda_graph}
        model = covary.DCCA(
            COMPONENT_COUNT, encoders=make_plain_encoders(), optimizer=optimizer, device="cuda"
        ).fit(data.train)
        seconds = list(model.history_["seconds"])
        runs[f"covary, {cuda_graph=}"] = seconds, list(model.encode(data.test).values())
    for name, (seconds, codes) in runs.items():
        total = covary.CCA(COMPONENT_COUNT, ridge=0).fit(codes).correlations_.sum()
        print(f"  {name}: {median(seconds[1:]):.3f} s, test total correlation {total:.3f}")


def measure_resident_cca() -> None:
    """Time CCA of 1,000,000 × (512, 512) on the GPU, and the covariance product of its columns."""
    for dtype in (torch.float32, torch.float64):
        randn = partial(torch.randn, device="cuda", dtype=dtype)
        rows = randn(1_000_000, 10) @ randn(10, 1024) / 4 + randn(1_000_000, 1024)
        views = [view.contiguous() for view in rows.split(512, dim=1)]
        fit = _time_call(partial(covary.CCA(10).fit, views))
        product = _time_call(partial(torch.mm, rows.T, rows))
        print(f"  {dtype}: fit {fit:.4f} s, product {product:.4f} s, ratio {fit / product:.2f}")


def measure_device_choice() -> None:
    """Time fits on each device, and name the one that device="auto" selects."""
    short = {"epochs": 3}
    cases: list[tuple[Callable[..., Any], int, tuple[int, int]]] = [
        (covary.CCA, 200, (10, 8)),
        (covary.CCA, 20_000, (300, 200)),
        (covary.CCA, 60_000, (800, 800)),
        (covary.KCCA, 500, (30, 20)),
        (covary.KCCA, 4000, (30, 20)),
        (partial(covary.DCCA, optimizer=short), 1000, (10, 8)),
        (partial(covary.DCCA, optimizer=short), 5000, (130, 60)),
    ]
    for make_model, row_count, widths in cases:
        views = covary.testing.sample_views(row_count, widths)
        seconds = {
            device: round(_time_call(partial(make_model(2, device=device).fit, views)), 4)
            for device in ("cpu", "cuda")
        }
        model = make_model(2).fit(views)
        title = f"{type(model).__name__} {row_count} × {widths}"
        print(f"  {title}: {seconds}, auto is {model.fitted_.device.type}")


def _time_call(function: Callable[[], Any]) -> float:
    """Return the median seconds of several calls, after one that is not timed."""
    durations = []
    for _ in range(_ROUND_COUNT + 1):
        torch.cuda.synchronize()
        start = perf_counter()
        function()
        torch.cuda.synchronize()
        durations.append(perf_counter() - start)
    return median(durations[1:])


JOBS = {"epoch": measure_epochs, "resident": measure_resident_cca, "auto": measure_device_choice}

if __name__ == "__main__":
    print(torch.cuda.get_device_name(), torch.__version__)
    for job in map(JOBS.__getitem__, sys.argv[1:] or JOBS):
        print(job.__doc__, flush=True)
        job()
