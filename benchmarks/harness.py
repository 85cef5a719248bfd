"""Runs the sides of a job in alternating rounds, and summarises their times and qualities."""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from time import sleep
from typing import Any

from benchmarks import machine
from benchmarks.job import Job, Measurement, Side
from benchmarks.worker import RoundResult, start_worker

_QUALITY_RTOL = 1e-4  # qualities within this relative tolerance count as equal
_MAX_ROUND_SECONDS = 60  # a slower side runs once: its warm-up cost is negligible
_COOLDOWN_SECONDS = 0.3  # between sides, so that the previous side's BLAS threads stop spinning


def compare_sides(
    job: Job, peers: Mapping[str, Side], peer_python: Path, scale: float, repeats: int
) -> dict[str, Any]:
    """Time covary's side of a job against `peers`.

    Args:
        job: The job. Its covary side runs in the current interpreter.
        peers: The other sides, by name.
        peer_python: The interpreter of the other sides.
        scale: The factor on the size of the data, in (0, 1].
        repeats: The number of timed rounds, which follow one warm-up round.

    Returns:
        A JSON-serialisable summary. Each `ratio` is a side's time divided by covary's.

    Raises:
        JobUnavailableError: If the job's data or hardware is missing.
    """
    data = job.load_data(scale)
    peak_flops = machine.measure_peak_flops(job.dtype)
    with ExitStack() as stack:
        runners, versions = {}, {}
        for name, side in {"covary": job.covary, **peers}.items():
            python = peer_python if name in peers else Path(sys.executable)
            runners[name], versions[name] = stack.enter_context(start_worker(python, side, data))
        measurements, peak_mb = _run_rounds(runners, repeats)

    covary_rounds = measurements["covary"]
    sides: dict[str, dict[str, Any]] = {
        name: {
            "seconds": median(measurement.seconds for measurement in rounds),
            "ratio": median(
                rounds[index % len(rounds)].seconds
                / covary_rounds[index % len(covary_rounds)].seconds
                for index in range(repeats)
            ),
            "peak_mb": peak_mb[name],
            "quality": float(job.compute_quality(rounds[-1].codes, data)),
            "note": rounds[-1].note,
            "rounds": [measurement.seconds for measurement in rounds],
            "versions": versions[name],
        }
        for name, rounds in measurements.items()
    }
    fastest_peer = min(peers, key=lambda name: sides[name]["ratio"])
    threshold = min(job.sufficient_quality, max(sides[name]["quality"] for name in peers))
    return {
        "ratio": sides[fastest_peer]["ratio"],
        "fastest_peer": fastest_peer,
        "matches_quality": sides["covary"]["quality"] >= threshold - _QUALITY_RTOL * abs(threshold),
        "peak_gflops": peak_flops / 1e9,
        "fraction_of_peak": covary_rounds[-1].flops / sides["covary"]["seconds"] / peak_flops,
        "sides": sides,
    }


def _run_rounds(
    runners: dict[str, Callable[[], RoundResult]], repeats: int
) -> tuple[dict[str, list[Measurement]], dict[str, float | None]]:
    """Return each side's timed measurements and peak memory. The order reverses every round."""
    measurements: dict[str, list[Measurement]] = {name: [] for name in runners}
    peak_mb: dict[str, float | None] = {}
    order = list(runners)
    for _ in range(repeats + 1):
        for name in list(order):
            sleep(_COOLDOWN_SECONDS)
            measurement, wall_seconds, extra_mb = runners[name]()
            measurements[name].append(measurement)
            peak_mb.setdefault(name, extra_mb)  # later rounds reuse the allocator's memory
            if wall_seconds > _MAX_ROUND_SECONDS:
                order.remove(name)
        order.reverse()
    # Discard the warm-up, unless it is the only round.
    return {name: rounds[1:] or rounds for name, rounds in measurements.items()}, peak_mb
