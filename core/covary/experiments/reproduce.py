"""The entry point that runs an experiment and writes its tables and figures."""

import sys
from collections.abc import Collection
from fnmatch import fnmatchcase
from os import PathLike
from pathlib import Path
from warnings import warn

import pandas as pd

from covary import registry
from covary.experiments.config import ExperimentConfig, prefix_errors
from covary.experiments.experiment import Experiment
from covary.experiments.records import write_text
from covary.experiments.runner import TrialRunner
from covary.experiments.tables import QUICK_RUN_NOTICE, build_score_frame, format_markdown
from covary.utils.optional import MissingExtraError, import_optional


def reproduce(
    experiment: str | PathLike[str],
    output: str | PathLike[str] | None = None,
    *,
    quick: bool = False,
    rows: str | Collection[str] | None = None,
    seeds: Collection[int] | None = None,
    verbose: bool = True,
) -> pd.DataFrame:
    """Run an experiment, and write its tables and figures.

    Trials that already have a record in `output` are skipped, so an interrupted run resumes.
    The tables include the records of earlier runs. Without matplotlib, the figures are skipped
    with a warning. A table with `optional = true` is skipped if its data file is missing, unless
    `rows` names that table.

    Args:
        experiment: A registered name, or the path of a TOML file.
        output: The directory for `results.md`, `results.csv`, the figures and the records. The
            default is `results/NAME`. A quick run writes to its subdirectory `quick`.
        quick: Apply the file's `quick` settings: a smoke test whose scores are not meaningful.
        rows: The rows to run, as row names, table keys or `table/row`, with `*` as a wildcard.
            The default is all rows. An empty list runs nothing, and only writes the tables.
        seeds: The seeds to run, among those of the rows. The default is all.
        verbose: Print a line for each fit to standard error.

    Returns:
        The contents of `results.csv`, with a row for each score of each fit. The columns are
        `table`, `row`, `sweep`, `fold` (if any row has folds), `seed`, `score`, `value`,
        `published`, `seconds`, `chosen` and `quick`.

    Raises:
        ValueError: If the experiment is not found, its file or a record is invalid, or `rows` or
            `seeds` has an item that matches nothing.
    """
    config = ExperimentConfig.from_file(find_experiment_file(experiment), quick)
    plugin = Experiment.parse(config.experiment) if config.experiment else Experiment()
    _check_details(plugin, config)
    patterns = [rows] if isinstance(rows, str) else rows
    seeds_by_row = _select_seeds(config, patterns, seeds)
    output_directory = get_output_directory(experiment, output, quick)

    def log(line: str) -> None:
        if verbose:
            print(line, file=sys.stderr, flush=True)

    def is_requested(table_key: str) -> bool:
        return any(pattern.split("/")[0].lower() == table_key.lower() for pattern in patterns or ())

    if quick:
        log(QUICK_RUN_NOTICE)
    runner = TrialRunner(plugin, output_directory / "records", log)
    results = []
    for (table_key, row_name), row in config.rows.items():
        with prefix_errors(f"Table {table_key!r}, row {row_name!r}"):
            row_seeds = seeds_by_row[table_key, row_name]
            try:
                results += runner.run_row(table_key, row_name, row, row_seeds)
            except FileNotFoundError as error:
                if not config.tables[table_key].optional or is_requested(table_key):
                    raise
                log(f"{table_key}/{row_name} is skipped: {error}")
                results += runner.run_row(table_key, row_name, row, ())
    scores = build_score_frame(config, results)
    write_text(output_directory / "results.csv", scores.to_csv(index=False, lineterminator="\n"))
    write_text(output_directory / "results.md", format_markdown(config, results))
    try:
        import_optional("matplotlib", "plots", "Drawing the figures")
    except MissingExtraError as error:
        warn(str(error), stacklevel=2)
    else:
        from covary.experiments.figures import write_figures

        write_figures(plugin, config, results, output_directory)
    return scores


def find_experiment_file(experiment: str | PathLike[str]) -> Path:
    """Resolve a registered name, or a path that ends in `.toml`, to an existing TOML file."""
    if (path := Path(experiment).expanduser()).suffix != ".toml":
        return registry.find("experiments", str(experiment)).file()
    if not path.is_file():
        raise ValueError(f"There is no file {path}.")
    return path


def get_output_directory(
    experiment: str | PathLike[str], output: str | PathLike[str] | None, quick: bool
) -> Path:
    """Return the directory that `reproduce` writes to, given the same arguments."""
    default_directory = Path("results", Path(experiment).stem)
    directory = default_directory if output is None else Path(output).expanduser()
    return directory / "quick" if quick else directory


def _check_details(experiment: Experiment, config: ExperimentConfig) -> None:
    """Reject any key of a row's `details` that the experiment does not read."""
    for (_, row_name), row in config.rows.items():
        details = row.make_first_trial().details
        if unknown_keys := [key for key in details if key not in experiment.details]:
            raise ValueError(
                f"The row {row_name!r} has the unknown detail {unknown_keys[0]!r}. Its experiment "
                f"reads {list(experiment.details)}."
            )


def _select_seeds(
    config: ExperimentConfig, row_patterns: Collection[str] | None, seeds: Collection[int] | None
) -> dict[tuple[str, str], list[int]]:
    """Return the seeds to run for each row. A row that matches no pattern gets none."""
    selected_rows = set(config.rows) if row_patterns is None else set()
    for pattern in row_patterns or ():
        matches = {
            key
            for key in config.rows
            if any(fnmatchcase(name.lower(), pattern.lower()) for name in (*key, "/".join(key)))
        }
        if not matches:
            row_names = ", ".join(map("/".join, config.rows))
            raise ValueError(f"No row or table matches {pattern!r}. The rows are {row_names}.")
        selected_rows |= matches
    available_seeds = {seed for key in selected_rows for seed in config.rows[key].seeds}
    if unknown_seeds := [seed for seed in seeds or () if seed not in available_seeds]:
        raise ValueError(
            f"The selected rows have the seeds {sorted(available_seeds)}, not {unknown_seeds[0]}. "
            "Add it to their seeds in a copy of the TOML file."
        )
    return {
        key: [s for s in row.seeds if key in selected_rows and (seeds is None or s in seeds)]
        for key, row in config.rows.items()
    }
