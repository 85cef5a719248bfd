"""Time covary against cca-zoo on the same data, and compare the quality of the results."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from benchmarks import machine
from benchmarks.harness import compare_sides
from benchmarks.job import JobUnavailableError
from benchmarks.jobs import JOBS
from benchmarks.worker import REPOSITORY_ROOT


def main() -> None:
    """Run the requested jobs. Print each result and append it to the output file."""
    args = parse_arguments()
    environment = machine.describe_environment() | {"scale": args.scale}
    print(", ".join(f"{key} {value}" for key, value in environment.items()))
    args.output.parent.mkdir(parents=True, exist_ok=True)
    for name in args.jobs or JOBS:
        job = JOBS[name]
        print(f"\n{name}: {job.title}", flush=True)
        if args.baseline:
            peers = {"baseline": job.covary}
        else:
            peers = {f"{job.peer_library} {label}": peer for label, peer in job.peers.items()}
        try:
            result = compare_sides(
                job, peers, args.baseline or args.peer_python, args.scale, args.repeats
            )
        except JobUnavailableError as error:
            print(f"  Skipped: {error}")
            continue
        record = {"job": name, **result, "environment": environment}
        with args.output.open("a", encoding="utf-8") as file:
            print(json.dumps(record), file=file)
        print_result(result, None if args.baseline else job.target_speedup)


def parse_arguments() -> Namespace:
    """Parse and validate the command line."""
    parser = ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"default: all of {', '.join(JOBS)}")
    parser.add_argument("--repeats", type=int, default=3, help="timed rounds (default: 3)")
    parser.add_argument("--scale", type=float, default=1, help="below 1, shrinks the data")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path(__file__).with_name("results.jsonl"),
        help="one JSON line is appended for each job (default: benchmarks/results.jsonl)",
    )
    peer_arguments = parser.add_mutually_exclusive_group()
    peer_arguments.add_argument(
        "--peer-python",
        type=Path,
        default=REPOSITORY_ROOT / ".venv-peers/bin/python",
        metavar="PYTHON",
        help="an interpreter with the extra `bench` (default: the one `make benchmarks` creates)",
    )
    peer_arguments.add_argument(
        "--baseline",
        type=Path,
        metavar="PYTHON",
        help="compare with the version of covary that this interpreter has, not with cca-zoo",
    )
    args = parser.parse_args()
    if unknown_names := [name for name in args.jobs if name not in JOBS]:
        parser.error(f"no job is named {unknown_names[0]!r}. Known: {', '.join(JOBS)}")
    if args.repeats < 1 or not 0 < args.scale <= 1:
        parser.error("--repeats must be at least 1, and --scale in (0, 1]")
    if args.baseline and not args.baseline.is_file():
        parser.error(f"--baseline must be a Python interpreter, but {args.baseline} is not a file")
    if not args.baseline and not args.peer_python.is_file():
        parser.error(
            f"{args.peer_python} is not a file. Run `make benchmarks`, or set --peer-python"
        )
    return args


def print_result(result: dict[str, Any], target_speedup: float | None) -> None:
    """Print a row for each side of a `compare_sides` result, then a summary line."""
    print(f"  {'':36}{'seconds':>10}{'ratio':>9}{'peak MB':>9}{'quality':>11}")
    for name, side in result["sides"].items():
        memory = "?" if side["peak_mb"] is None else f"{side['peak_mb']:.0f}"
        cells = f"{side['seconds']:10.4g}{side['ratio']:8.2f}×{memory:>9}{side['quality']:11.6g}"
        print(f"  {name:36}{cells}  {side['note']}".rstrip())
    target = "" if target_speedup is None else f" (target {target_speedup}×)"
    print(
        f"  {result['ratio']:.2f}× against {result['fastest_peer']}{target}, at "
        f"{result['fraction_of_peak']:.0%} of {result['peak_gflops']:.0f} GFLOP/s. The quality is "
        f"{'at least as good' if result['matches_quality'] else 'WORSE'}.",
        flush=True,
    )


if __name__ == "__main__":
    main()
