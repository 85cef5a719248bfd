"""covary's side of the DCCA jobs, and the settings that cca-zoo's side shares."""

from time import perf_counter
from typing import Any

from torch import nn

import covary
from benchmarks.job import JobData, Measurement
from benchmarks.networks import (
    COMPONENT_COUNT,
    count_weights,
    make_plain_encoders,
    make_regularized_encoders,
)
from benchmarks.quality import compute_clustering_accuracy

TARGET_ACCURACY = 0.97
BATCH_SIZE = 500
EPOCH_COUNT = 2  # only the second is timed: the first includes allocation and kernel selection
FIXED_OPTIONS: dict[str, Any] = {
    "scale": False,
    "device": "cpu",
    "random_state": 0,
    "verbose": False,
}
_EPOCH_BUDGETS = (6, 10, 15, 20, 30, 40)  # a one-cycle schedule needs its length in advance


def time_epoch(data: JobData, *, precision: str = "auto") -> Measurement:
    """Time one epoch of DCCA."""
    encoders = make_plain_encoders()
    model = _fit_dcca(data, encoders, epochs=EPOCH_COUNT, warmup=None, precision=precision)
    seconds = float(model.history_["seconds"].iloc[-1])
    codes = list(model.encode(data.test).values())
    return Measurement(seconds, codes, _count_epoch_flops(encoders, data))


def time_to_accuracy(data: JobData) -> Measurement:
    """Time the fit with the fewest epochs that reaches `TARGET_ACCURACY` on the tuning rows."""
    for epoch_count in _EPOCH_BUDGETS:
        encoders, start = make_regularized_encoders(), perf_counter()
        model = _fit_dcca(data, encoders, epochs=epoch_count)
        seconds = perf_counter() - start
        accuracy = compute_clustering_accuracy([model.transform(data.tune)], data, "tune")
        if accuracy >= TARGET_ACCURACY:
            break
    return Measurement(
        seconds,
        list(model.encode(data.test).values()),
        epoch_count * _count_epoch_flops(encoders, data),
        format_accuracy_note(f"{epoch_count} epochs", accuracy),
    )


def format_accuracy_note(setting: str, accuracy: float) -> str:
    """Return `setting`, with a warning if `accuracy` is below `TARGET_ACCURACY`."""
    if accuracy >= TARGET_ACCURACY:
        return setting
    return f"{setting}: NOT REACHED ({accuracy:.1%} on tuning rows), so its time is a lower bound"


def _fit_dcca(data: JobData, encoders: list[nn.Module], **optimizer: Any) -> Any:
    optimizer |= {"batch_size": BATCH_SIZE, "holdout": 0}  # both sides train on all rows
    model = covary.DCCA(COMPONENT_COUNT, encoders=encoders, optimizer=optimizer, **FIXED_OPTIONS)
    return model.fit(data.train)


def _count_epoch_flops(encoders: list[nn.Module], data: JobData) -> float:
    """Count three products per weight matrix; two for the first, whose input has no gradient."""
    weight_counts = map(count_weights, encoders)
    return 2 * len(data.train[0]) * sum(3 * sum(counts) - counts[0] for counts in weight_counts)
