"""The saved outcome of each trial, and its aggregation over seeds and folds."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any, Self

from covary.serialization.atomic import write_atomically


@dataclass(frozen=True)
class Record:
    """The outcome of one trial. The field names are the keys of its JSON file.

    Attributes:
        trial: The trial's settings, including `seed`.
        scores: Scores by name. Empty for a search candidate whose training diverged.
        seconds: The duration of the fit, including epochs restored from a checkpoint.
        curve: For each epoch, the cumulative seconds and the loss on the tuning split.
        kept: The return value of `Experiment.keep`.
    """

    trial: dict[str, Any]
    scores: dict[str, float]
    seconds: float
    curve: list[list[float]] = field(default_factory=list)
    kept: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a record.

        Args:
            path: A JSON file from `write`.

        Returns:
            The record.

        Raises:
            ValueError: If the file is not valid JSON or has the wrong keys.
        """
        try:
            return cls(**json.loads(path.read_text(encoding="utf-8")))
        except (ValueError, TypeError):
            raise ValueError(f"{path} is corrupt. Delete it to run its trial again.") from None

    def write(self, path: Path) -> None:
        """Write the record atomically as JSON.

        Args:
            path: The file to create or replace.
        """
        write_text(path, json.dumps(asdict(self), default=str))


@dataclass(frozen=True)
class Result:
    """The records of one table row at one value of its sweep.

    Attributes:
        table: The table's key in the TOML file.
        row: The row's name.
        value: The swept value, or `None` if the row has no sweep.
        chosen: The settings that the search selected, by dotted path. With folds, each value is a
            list with an item for each fold.
        records: A record for each completed seed of each fold.
        folds: The result of each fold that has a record. Empty if the row has no folds.
    """

    table: str
    row: str
    value: Any
    chosen: dict[str, Any]
    records: list[Record]
    folds: dict[Any, "Result"] = field(default_factory=dict)

    @classmethod
    def from_folds(cls, folds: dict[Any, "Result"]) -> Self:
        """Combine the folds of one row.

        Args:
            folds: The result of each fold. There must be at least one.

        Returns:
            A result with the records of all folds.
        """
        first = next(iter(folds.values()))
        completed = {fold: result for fold, result in folds.items() if result.records}
        chosen: dict[str, list[Any]] = {}
        for result in completed.values():
            for path, value in result.chosen.items():
                chosen.setdefault(path, []).append(value)
        records = [record for result in completed.values() for record in result.records]
        return cls(first.table, first.row, first.value, chosen, records, completed)

    @property
    def name(self) -> str:
        """The row's name, followed by the swept value if there is one."""
        return self.row if self.value is None else f"{self.row} at {self.value}"

    def scores(self, name: str) -> list[float]:
        """Collect the values of one score.

        Args:
            name: The score's name.

        Returns:
            The value for each seed that has it or, with folds, each fold's mean over its seeds.
        """
        if self.folds:
            return [mean(values) for fold in self.folds.values() if (values := fold.scores(name))]
        return [record.scores[name] for record in self.records if name in record.scores]


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
