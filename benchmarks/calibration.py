"""Measures false positives, power and interval coverage: python -m benchmarks.calibration.

Each run appends trials to a file, and prints tables of all the trials in it.
"""

import json
import warnings
from argparse import ArgumentParser
from collections import Counter
from itertools import product
from math import sqrt
from pathlib import Path
from time import process_time
from typing import Any

import pandas as pd
from scipy.stats import binom

from benchmarks.calibration_trials import ALPHA, FAMILIES, STUDIES
from benchmarks.dependent_data import SCENARIOS

type Cell = tuple[str, str, str]  # a study, a family and a scenario

_CELL_FIELDS = ("study", "family", "scenario")
# The relative numbers of trials for cells of equal cost. A rate near 5% needs the most.
_STUDY_WEIGHTS = {"false_positives": 1.0, "power": 0.3, "coverage": 0.3}
_MAX_REFUSALS = 3  # a cell whose first trials are all refused is not tried again
_EXCESS_P_VALUE = 0.01


def exceeds_alpha(rejection_count: float, trial_count: int) -> bool:
    """Tell whether a false-positive rate is above `ALPHA` by more than simulation error."""
    return bool(binom.sf(rejection_count - 1, trial_count, ALPHA) < _EXCESS_P_VALUE)


def run_trial(cell: Cell, trial: int) -> dict[str, Any]:
    """Run one trial, and return its record: the outcomes, or the error of a refusal."""
    (study, family, scenario), start = cell, process_time()
    record: dict[str, Any] = dict(zip(_CELL_FIELDS, cell, strict=True), trial=trial)
    try:
        record["outcomes"] = STUDIES[study](family, scenario, trial)
    except ValueError as error:
        record["refusal"] = str(error)
    return record | {"seconds": round(process_time() - start, 4)}


def read_records(path: Path) -> list[dict[str, Any]]:
    """Read the trials so far."""
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return [json.loads(line) for line in lines]


def append_trials(path: Path, cells: list[Cell], max_trials: int, seconds: float) -> None:
    """Run further trials for `seconds` of CPU time, in proportion to 1/√cost in each cell."""
    counts, refusals, costs = Counter[Cell](), Counter[Cell](), dict[Cell, float]()

    def count_record(record: dict[str, Any]) -> None:
        cell = (record["study"], record["family"], record["scenario"])
        counts[cell] += 1
        refusals[cell] += "refusal" in record
        costs[cell] = costs.get(cell, 0) + record["seconds"]

    for record in read_records(path):
        count_record(record)
    deadline = process_time() + seconds
    while process_time() < deadline:
        pending = [
            cell
            for cell in cells
            if counts[cell] < max_trials and not counts[cell] == refusals[cell] >= _MAX_REFUSALS
        ]
        if not pending:
            break
        cell = min(pending, key=lambda c: sqrt(counts[c] * costs.get(c, 0)) / _STUDY_WEIGHTS[c[0]])
        count_record(record := run_trial(cell, counts[cell]))
        with path.open("a", encoding="utf-8") as file:
            print(json.dumps(record), file=file)


def format_table(study: str, records: list[dict[str, Any]]) -> str:
    """Format a study's percentages as Markdown, with a row for each family."""
    rows = [["Method", "Trials", *SCENARIOS, "all"], ["---"] * (len(SCENARIOS) + 3)]
    records = [record for record in records if record["study"] == study]
    names: list[str] = []
    for family, settings in FAMILIES.items():
        cells = {r["scenario"]: list[dict[str, float]]() for r in records if r["family"] == family}
        for record in records:
            if record["family"] == family and "outcomes" in record:
                cells[record["scenario"]].append(record["outcomes"])
                names = list(record["outcomes"])
        if counts := [len(outcomes) for outcomes in cells.values() if outcomes]:
            columns = [*map(cells.get, SCENARIOS), [o for cell in cells.values() for o in cell]]
            texts = [_format_cell(study, outcomes) for outcomes in columns]
            rows.append([f"`{settings.method}`", f"{min(counts)}–{max(counts)}", *texts])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"{study}, in percent: {' / '.join(names)}\n\n{table}\n"


def _format_cell(study: str, outcomes: list[dict[str, float]] | None) -> str:
    if not outcomes:
        return "" if outcomes is None else "refused"
    return " / ".join(
        f"{100 * total / len(outcomes):.0f}"
        + "!" * (study == "false_positives" and exceeds_alpha(total, len(outcomes)))
        for total in pd.DataFrame(outcomes).sum()
    )


def main() -> None:
    """Add trials to the requested cells, and print the tables."""
    parser = ArgumentParser("python -m benchmarks.calibration", description=__doc__)
    options = {"studies": [*STUDIES], "families": [*FAMILIES], "scenarios": [*SCENARIOS]}
    for option, choices in options.items():
        parser.add_argument(f"--{option}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--trials", type=int, default=300, help="at most, per cell (default: 300)")
    parser.add_argument("--seconds", type=float, default=2700, help="of CPU time (default: 2700)")
    parser.add_argument(
        "--output", type=Path, default=Path(__file__).with_name("calibration.jsonl")
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    cells = list(product(args.studies, args.families, args.scenarios))
    append_trials(args.output, cells, args.trials, args.seconds)
    records = read_records(args.output)
    for study in args.studies:
        print(format_table(study, records))


if __name__ == "__main__":
    main()
