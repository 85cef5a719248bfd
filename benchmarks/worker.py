"""A subprocess that runs one side of a job, so that sides share no memory, threads or libraries.

The parent and the worker exchange pickles over the worker's standard input and output.
`multiprocessing` cannot serve here, because it copies the parent's `sys.path` to the child.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import IO, Any

from benchmarks import machine
from benchmarks.job import JobData, Measurement, Peer, Side, SideFunction

REPOSITORY_ROOT = Path(__file__).parents[1]
_MIN_ROUND_SECONDS = 0.3  # a faster side is repeated within the round, and the median is taken

# The measurement, the round's wall time in seconds, and the peak MB above data and libraries.
type RoundResult = tuple[Measurement, float, float | None]


@contextmanager
def start_worker(
    python: Path, side: Side, data: JobData
) -> Iterator[tuple[Callable[[], RoundResult], dict[str, str]]]:
    """Start a worker and wait until it has loaded `side` and `data`.

    Args:
        python: The worker's interpreter.
        side: What the worker runs in each round.
        data: The argument of `side`.

    Yields:
        A function that runs one round, and the versions of the worker's libraries.

    Raises:
        RuntimeError: If the worker exits early.
    """
    command = [str(python.absolute()), "-m", "benchmarks.worker"]
    with subprocess.Popen(
        command, cwd=REPOSITORY_ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:

        def send_request(request: object) -> Any:
            assert process.stdin is not None
            assert process.stdout is not None
            try:
                _write_message(request, process.stdin)
                return pickle.load(process.stdout)
            except (BrokenPipeError, EOFError):
                raise RuntimeError(
                    f"The worker in {python} exited with status {process.wait()}. "
                    "Its traceback is above."
                ) from None

        yield (lambda: send_request(None)), send_request((side, data))


def _serve_requests() -> None:
    """Load a side and its data, then run one round for each request until the input closes."""
    requests, responses = sys.stdin.buffer, os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a library's output would corrupt a pickle
    import_module("benchmarks.jobs")  # loads covary's lazy modules before memory is measured
    side, data = pickle.load(requests)
    function = side.import_function() if isinstance(side, Peer) else side
    _write_message(machine.get_library_versions(), responses)
    while True:
        try:
            pickle.load(requests)
        except EOFError:
            return
        _write_message(_run_round(function, data), responses)


def _run_round(function: SideFunction, data: JobData) -> RoundResult:
    initial_mb, start = machine.get_resident_mb(), perf_counter()
    durations = []
    while perf_counter() - start < _MIN_ROUND_SECONDS:
        measurement = function(data)
        durations.append(measurement.seconds)
    peak_mb = machine.get_peak_resident_mb()
    extra_mb = None if peak_mb is None else peak_mb - initial_mb
    return replace(measurement, seconds=median(durations)), perf_counter() - start, extra_mb


def _write_message(message: object, stream: IO[bytes]) -> None:
    # Protocol 5 streams arrays without a copy, which would raise the worker's peak memory.
    pickle.dump(message, stream, protocol=5)
    stream.flush()


if __name__ == "__main__":
    _serve_requests()
