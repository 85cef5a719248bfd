"""Parsing and validation of an experiment's TOML file. Field names are the TOML keys."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, StringConstraints

from covary.base.evaluation import Evaluation
from covary.base.spec import Spec, validate_options
from covary.experiments.trial import Trial, merge_nested

Grid = dict[str, Annotated[list[Any], Field(min_length=1)]]
FileName = Annotated[str, StringConstraints(pattern=r"^[\w-]+$")]

# These replace the inherited value instead of merging with it, so that a path can be removed.
_REPLACED_KEYS = ("sweep", "folds", "search", "search_with")


class RowConfig(Spec):
    """One row of a result table: a trial, and the settings that vary between its fits.

    Args:
        trial: The settings that all fits of the row share.
        seeds: The random seeds. Each gives one fit.
        sweep: One dotted path with a list of values. Each value is reported.
        folds: One dotted path with a list of values, such as a data set's `fold`. Each fold has
            its own search, and the mean and standard deviation over folds are reported.
        search: Dotted paths with lists of values. The combination with the highest score on the
            tuning split, with the first seed, is used for all seeds.
        search_with: Dotted paths with values that apply during the search only.
        select: The name of the score that the search maximizes.
        published: The paper's values by score name, in the units of the table.
        note: Text shown under the table.
    """

    trial: Trial
    seeds: list[NonNegativeInt] = Field([0], min_length=1)
    sweep: Grid = Field({}, max_length=1)
    folds: dict[str, Annotated[list[int | str], Field(min_length=1)]] = Field({}, max_length=1)
    search: Grid = Field({})
    search_with: dict[str, Any] = Field({})
    select: str | None = None
    published: dict[str, float] = Field({})
    note: str = ""

    def expand_sweep(self) -> list[tuple[Any, Trial]]:
        """Pair each swept value with its trial. Without a sweep, the one value is `None`."""
        return _expand_grid(self.trial, self.sweep)

    def expand_folds(self, trial: Trial) -> list[tuple[Any, Trial]]:
        """Pair each fold with its variant of `trial`. Without folds, the one fold is `None`."""
        return _expand_grid(trial, self.folds)

    def expand_search(self) -> list[dict[str, Any]]:
        """List the search's candidate settings. Without a search, the one candidate is empty."""
        combinations = product(*self.search.values())
        return [dict(zip(self.search, values, strict=True)) for values in combinations]

    def make_first_trial(self) -> Trial:
        """Make the trial of the first swept value and the first search candidate."""
        _, trial = self.expand_sweep()[0]
        return trial.with_settings(self.expand_search()[0])


class FigureConfig(Spec):
    """A plot of the score `y` against the swept value, the fit duration or the row."""

    x: Literal["sweep", "time", "row"]
    y: str
    x_label: str
    y_label: str
    log: bool = False


class ResultTableConfig(Spec):
    """A result table: its rows, the column heading of each score, and an optional figure."""

    title: str
    rows: list[str] = Field(min_length=1)
    columns: dict[str, str] = Field(min_length=1)
    percent: bool = False
    optional: bool = False
    published_as: str = "Paper"
    common: dict[str, Any] = Field({})
    changes: dict[str, dict[str, Any]] = Field({})
    figure: FigureConfig | None = None

    @property
    def multiplier(self) -> int:
        """The factor that converts a score to the units of the table."""
        return 100 if self.percent else 1


class ExperimentFile(Spec):
    """The top-level keys of the TOML file, before rows inherit their settings."""

    title: str
    experiment: str | None = None
    note: str = ""
    common: dict[str, Any] = Field({})
    shared: dict[str, dict[str, Any]] = Field({})
    rows: dict[str, dict[str, Any]]
    tables: dict[FileName, dict[str, Any]] = Field(min_length=1)


@dataclass(frozen=True)
class ExperimentConfig:
    """An experiment's tables, and their rows with all inherited settings resolved."""

    title: str
    note: str
    experiment: str | None
    quick: bool
    tables: dict[str, ResultTableConfig]
    rows: dict[tuple[str, str], RowConfig]  # keyed by (table key, row name)

    @classmethod
    def from_file(cls, path: Path, quick: bool = False) -> Self:
        """Read and validate a TOML file, applying its `quick` settings if `quick` is true."""
        with prefix_errors(str(path)):
            text = path.read_text(encoding="utf-8-sig")
            file = validate_options(ExperimentFile, tomllib.loads(text))
        tables, rows = {}, {}
        for key, options in file.tables.items():
            with prefix_errors(f"{path}, table {key!r}"):
                table = tables[key] = validate_options(ResultTableConfig, options)
                if unknown_rows := [name for name in table.changes if name not in table.rows]:
                    raise ValueError(
                        f"changes names {unknown_rows[0]!r}, which is not among the table's rows."
                    )
            for name in table.rows:
                with prefix_errors(f"{path}, table {key!r}, row {name!r}"):
                    rows[key, name] = _resolve_row(file, table, name, quick)
                    _validate_row(rows[key, name])
        return cls(file.title, file.note, file.experiment, quick, tables, rows)

    def get_table_rows(self, table_key: str) -> dict[str, RowConfig]:
        """Return the rows of one table, by name."""
        return {name: self.rows[table_key, name] for name in self.tables[table_key].rows}


@contextmanager
def prefix_errors(location: str) -> Iterator[None]:
    """Prefix the message of any `ValueError` with `location`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{location}: {error}") from error


def _expand_grid(trial: Trial, grid: Mapping[str, list[Any]]) -> list[tuple[Any, Trial]]:
    variants = [
        (value, trial.with_settings({path: value})) for path in grid for value in grid[path]
    ]
    return variants or [(None, trial)]


def _resolve_row(
    file: ExperimentFile, table: ResultTableConfig, name: str, quick: bool
) -> RowConfig:
    """Merge the layers of settings that a row inherits. Later layers take precedence."""
    if name not in file.rows:
        raise ValueError(f"There is no such row; the rows are {list(file.rows)}.")
    row_settings = dict(file.rows[name])
    like = row_settings.pop("like", [])
    parent_names = like if isinstance(like, list) else [like]
    shared_names = list(file.shared)
    if unknown_names := [parent for parent in parent_names if parent not in shared_names]:
        raise ValueError(f"like names {unknown_names[0]!r}; [shared] has {shared_names}.")
    layers = [
        file.common,
        table.common,
        *(file.shared[parent] for parent in parent_names),
        row_settings,
        table.changes.get(name, {}),
    ]
    if quick:
        layers += [layer["quick"] for layer in layers if "quick" in layer]
    if not all(isinstance(layer, dict) for layer in layers):
        raise ValueError("quick must be a TOML table of the settings that it overrides.")
    settings = reduce(_apply_layer, layers)
    settings.pop("quick", None)
    if "seed" in settings:
        raise ValueError("seed is not a key of a row. Give a list as seeds.")
    row_options = {key: settings.pop(key) for key in RowConfig.model_fields if key in settings}
    return validate_options(RowConfig, {"trial": validate_options(Trial, settings)} | row_options)


def _apply_layer(base: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    return merge_nested(base, layer) | {key: layer[key] for key in _REPLACED_KEYS if key in layer}


def _validate_row(row: RowConfig) -> None:
    """Parse the row's data set, model and evaluations, so that errors appear before any fit."""
    if row.search and not row.select:
        raise ValueError("A search needs select, the name of the score that it maximizes.")
    search_trial = row.make_first_trial().with_settings(row.search_with)
    if conflicts := sorted(row.folds.keys() & {*row.sweep, *row.search, *row.search_with}):
        raise ValueError(f"{conflicts[0]} defines the folds, so it cannot be swept or searched.")
    for _, fold_trial in row.expand_folds(search_trial):
        fold_trial.source()
    search_trial.model()
    for trial in (search_trial, row.trial):
        evaluations = trial.evaluations or []
        for evaluation in evaluations if isinstance(evaluations, list) else [evaluations]:
            Evaluation.parse(evaluation)
