"""Compare `covary.read_views` with `pandas.read_csv` on numeric CSV files.

Run `python benchmarks/reading.py`. Both sides use their default threads and end with the same
float64 matrix. Each time is the best of a few alternating runs. Memory is the growth of the
resident set during one read in a new process, over the size of the matrix.
"""

import multiprocessing
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

import covary

_REPEAT_COUNT = 3
_DISTINCT_ROW_COUNT = 200  # rows repeat, since formatting numbers is far slower than parsing them


@dataclass(frozen=True)
class Case:
    """The shape and notation of one file."""

    row_count: int
    column_count: int
    number_format: str
    has_ids: bool = False

    def __str__(self) -> str:
        suffix = ", IDs" if self.has_ids else ""
        return f"{self.row_count:,} × {self.column_count:,}, {self.number_format}{suffix}"


CASES = [
    Case(100_000, 50, "%.17g"),
    Case(100_000, 50, "%.6g", has_ids=True),
    Case(500_000, 10, "%.6g"),
    Case(2_000, 2_500, "%.6g"),
    Case(200, 20_000, "%.17g", has_ids=True),
]


def write_file(path: Path, case: Case) -> None:
    """Write normal random numbers under a header."""
    values = np.random.default_rng(0).normal(size=(_DISTINCT_ROW_COUNT, case.column_count))
    row_format = ",".join([case.number_format] * case.column_count)
    lines = [row_format % tuple(row) for row in values.tolist()]
    names = ["id"] * case.has_ids + [f"x{index}" for index in range(case.column_count)]
    with path.open("w", encoding="utf-8") as file:
        print(*names, sep=",", file=file)
        for row in range(case.row_count):
            file.write(f"sample{row}," * case.has_ids + lines[row % len(lines)] + "\n")


def read_with_covary(path: Path, case: Case) -> np.ndarray:
    """Return the file's matrix."""
    return covary.read_views(path, id="id" if case.has_ids else None)[path.stem]


def read_with_pandas(path: Path, case: Case) -> np.ndarray:
    """Return the file's matrix."""
    return pd.read_csv(path, index_col="id" if case.has_ids else None).to_numpy()


def measure_seconds(read: Callable[[Path, Case], np.ndarray], path: Path, case: Case) -> np.ndarray:
    """Return the elapsed and the CPU seconds of one read."""
    start = np.array([time.perf_counter(), time.process_time()])
    read(path, case)
    return np.array([time.perf_counter(), time.process_time()]) - start


def measure_memory_ratio(path: Path, case: Case) -> float:
    """Return the peak growth of this process during a read, over the size of the matrix."""
    small_path = path.with_stem("small")
    small_case = Case(2_000, 10, "%.6g", has_ids=True)
    write_file(small_path, small_case)
    read_with_covary(small_path, small_case)  # loads the libraries, which are a fixed cost
    process, is_done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def sample_memory() -> None:
        while not is_done.wait(0.002):
            samples.append(process.memory_info().rss)

    thread = threading.Thread(target=sample_memory)
    thread.start()
    matrix = read_with_covary(path, case)
    is_done.set()
    thread.join()
    return (max(samples) - samples[0]) / matrix.nbytes


def main() -> None:
    """Print a Markdown table with one row for each case."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["covary.io.reading"])
    print("| File | covary | pandas | Speed | Speed by CPU time | Memory |\n" + "|---" * 6 + "|")
    for case in CASES:
        with TemporaryDirectory() as directory:
            path = Path(directory, "table.csv")
            write_file(path, case)
            with ProcessPoolExecutor(1, context) as pool:
                memory_ratio = pool.submit(measure_memory_ratio, path, case).result()
            readers = (read_with_covary, read_with_pandas)
            np.testing.assert_array_equal(
                read_with_covary(path, case), read_with_pandas(path, case)
            )
            runs = [[measure_seconds(r, path, case) for r in readers] for _ in range(_REPEAT_COUNT)]
        ours, theirs = np.min(runs, axis=0)
        speed, cpu_speed = theirs / ours
        print(
            f"| {case} | {ours[0]:.2f} s | {theirs[0]:.2f} s | {speed:.2f}× | {cpu_speed:.2f}× "
            f"| {memory_ratio:.2f}× |",
            flush=True,
        )


if __name__ == "__main__":
    main()
