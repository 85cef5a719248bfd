"""Execution of trials, with each outcome cached as a record file."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from covary.base.dataset import Dataset, DataSource
from covary.data.views import Schema
from covary.estimator.config import ResolvedConfig
from covary.estimator.method import Method
from covary.experiments.config import RowConfig
from covary.experiments.experiment import Experiment
from covary.experiments.records import Record, Result
from covary.experiments.trial import Trial
from covary.registry import hookimpl, plugin_manager
from covary.training.run import DivergenceError, Run


class TrialRunner:
    """Runs the trials that have no record in `record_directory`, and reads those that do."""

    def __init__(
        self, experiment: Experiment, record_directory: Path, log: Callable[[str], None]
    ) -> None:
        self.experiment = experiment
        self.record_directory = record_directory
        self.log = log
        # Data sets can be large, so only the most recent one is cached.
        self._cached_dataset: tuple[DataSource, Dataset] | None = None
        self._run_count = 0
        record_directory.mkdir(parents=True, exist_ok=True)

    def run_row(
        self, table_key: str, row_name: str, row: RowConfig, seeds: Collection[int]
    ) -> list[Result]:
        """Run the pending trials of `seeds`, and return a result for each swept value.

        The results include the existing records of the row's other seeds.
        """
        results = []
        for value, trial in row.expand_sweep():
            label = f"{table_key}/{row_name}" + ("" if value is None else f" at {value}")
            folds = {}
            for fold, fold_trial in row.expand_folds(trial):
                fold_label = label + ("" if fold is None else f", fold {fold}")
                chosen, records = self._run_fold(row, fold_trial, seeds, fold_label)
                folds[fold] = Result(table_key, row_name, value, chosen, records)
            results.append(Result.from_folds(folds) if row.folds else folds[None])
        return results

    def _run_fold(
        self, row: RowConfig, trial: Trial, seeds: Collection[int], label: str
    ) -> tuple[dict[str, Any], list[Record]]:
        """Return the settings that the search selects, and each seed's record with them."""
        initial_run_count = self._run_count
        chosen = self._select_settings(row, trial, label, run_pending=bool(seeds))
        if chosen is None:
            return {}, []
        records = [
            self._get_record(
                trial.with_settings(chosen | {"seed": seed}),
                label,
                is_search=False,
                run_pending=seed in seeds,
            )
            for seed in row.seeds
        ]
        # The first seed resumes from the best candidate's checkpoint, so the search's
        # checkpoints are deleted only once that seed has a record.
        if records[0] and self._run_count > initial_run_count:
            for settings in row.expand_search():
                search_trial = _make_search_trial(row, trial, settings)
                self._get_checkpoint_path(search_trial).unlink(missing_ok=True)
        return chosen, [record for record in records if record]

    def _select_settings(
        self, row: RowConfig, trial: Trial, label: str, *, run_pending: bool
    ) -> dict[str, Any] | None:
        """Return the best candidate on the tuning split, or `None` if any has no record."""
        candidates = row.expand_search()
        if len(candidates) == 1:
            return candidates[0]
        scored_candidates = []
        for settings in candidates:
            search_trial = _make_search_trial(row, trial, settings)
            record = self._get_record(search_trial, label, is_search=True, run_pending=run_pending)
            if record is None:
                return None
            if not record.scores:  # Training diverged.
                continue
            if row.select not in record.scores:
                raise ValueError(f"select is {row.select!r}; the scores are {list(record.scores)}.")
            scored_candidates.append((record.scores[row.select], settings))
        if not scored_candidates:
            raise ValueError("Training diverged with every candidate. Search lower learning rates.")
        return max(scored_candidates, key=lambda pair: pair[0])[1]

    def _get_record(
        self, trial: Trial, label: str, *, is_search: bool, run_pending: bool
    ) -> Record | None:
        """Read the trial's record. If it has none, run the trial first or return `None`."""
        key = trial.key(self.experiment.label(), "search" if is_search else "test")
        path = self.record_directory / f"{key}.json"
        if run_pending and not path.exists():
            record = self._run_trial(trial, is_search)
            record.write(path)
            self._run_count += 1
            if not is_search:
                self._get_checkpoint_path(trial).unlink(missing_ok=True)
            scores = ", ".join(f"{name} {value:.4g}" for name, value in record.scores.items())
            stage = "search" if is_search else f"seed {trial.seed}"
            self.log(f"{label}, {stage}: {scores or 'diverged'} ({record.seconds:.1f} s)")
        return Record.read(path) if path.exists() else None

    def _run_trial(self, trial: Trial, is_search: bool) -> Record:
        data, model = trial.restrict_dataset(self._load_dataset(trial.source())), trial.model()
        if is_search:
            data = replace(data, test=data.tune)
        timer = _TimingCallback()
        try:
            if model is not None:
                self._fit_model(model, data, trial, timer)
        except DivergenceError:
            if not is_search:
                raise
            return Record(trial.model_dump(), {}, timer.get_elapsed_seconds())
        seconds = timer.get_elapsed_seconds()
        scores = self.experiment.measure(model, data, trial)
        scores = {name: float(value) for name, value in scores.items()}
        figure_data = {} if is_search else self.experiment.keep(model, data, trial)
        return Record(trial.model_dump(), scores, seconds, timer.get_loss_curve(), figure_data)

    def _load_dataset(self, source: DataSource) -> Dataset:
        if self._cached_dataset is None or self._cached_dataset[0] != source:
            self._cached_dataset = source, source.load()
        return self._cached_dataset[1]

    def _fit_model(
        self, model: Method, data: Dataset, trial: Trial, timer: _TimingCallback
    ) -> None:
        if "checkpoint" in model.get_params(deep=False):
            plan = ResolvedConfig.from_recipe(
                model.recipe(data.train.names), Schema.from_views(data.train), data.train
            )
            if plan.optimizer.trains:
                model.set_params(checkpoint=self._get_checkpoint_path(trial))
        plugin_manager().register(timer)
        try:
            self.experiment.fit(model, data, trial)
        finally:
            plugin_manager().unregister(timer)
        # `fit` returns normally after Ctrl-C, and a partial fit must not be recorded.
        if model.interrupted_:
            raise KeyboardInterrupt

    def _get_checkpoint_path(self, trial: Trial) -> Path:
        # Trials that differ only in their evaluations share a fit, and so a checkpoint.
        key = trial.replace(evaluations=None).key(self.experiment.label())
        return self.record_directory / f"{key}.checkpoint"


def _make_search_trial(row: RowConfig, trial: Trial, settings: dict[str, Any]) -> Trial:
    return trial.with_settings(settings | row.search_with | {"seed": row.seeds[0]})


class _TimingCallback:
    """Measures the duration of a fit, including the epochs restored from a checkpoint."""

    def __init__(self) -> None:
        self.start_time = time.perf_counter()
        self.restored_seconds = 0.0
        self.history: list[dict[str, Any]] = []

    @hookimpl
    def covary_train_start(self, run: Run) -> None:
        self.restored_seconds += sum(epoch["seconds"] for epoch in run.history)
        self.history = run.history

    def get_elapsed_seconds(self) -> float:
        return self.restored_seconds + time.perf_counter() - self.start_time

    def get_loss_curve(self) -> list[list[float]]:
        """Return `[cumulative seconds, validation loss]` for each epoch that was validated."""
        cumulative_seconds = accumulate(epoch["seconds"] for epoch in self.history)
        return [
            [seconds, epoch["heldout_loss"]]
            for seconds, epoch in zip(cumulative_seconds, self.history, strict=True)
            if "heldout_loss" in epoch
        ]
