"""Speech recognition with tandem features, and the change in error for each test speaker."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import mean
from typing import TYPE_CHECKING, Any

import numpy as np

import covary
from covary.reproduction import Result, Trial

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Speech(covary.Experiment):
    """The pipeline of section 4.2 of Wang, Arora, Livescu and Bilmes 2016.

    The error varies more between speakers than between methods. So each table gets a figure that
    shows, for each fold, each row's change in error from the baseline: the row with no method.
    """

    def keep(
        self, model: covary.Method | None, data: covary.Dataset, trial: Trial
    ) -> dict[str, Any]:
        """Record the test speakers, which label the fold in the figure."""
        speakers = np.unique(data.test.side.get("group", []))
        return {"speakers": ", ".join(map(str, speakers))}

    def figures(self, results: Sequence[Result]) -> dict[str, Figure]:
        """Draw a heat map for each table that has a baseline and another row."""
        figures = {}
        for baseline in results:
            if baseline.records[0].trial["method"] is None and _get_fold_errors(baseline):
                others = [r for r in results if r.table == baseline.table and r is not baseline]
                if others:
                    figures[f"{baseline.table}-by-speaker"] = _plot_error_changes(baseline, others)
        return figures


def _get_fold_errors(result: Result) -> dict[Any, float]:
    """Return each fold's recognition error in percent, averaged over its seeds."""
    scores = {fold: r.scores("recognition_error") for fold, r in result.folds.items()}
    return {fold: 100 * mean(values) for fold, values in scores.items() if values}


def _plot_error_changes(baseline: Result, others: list[Result]) -> Figure:
    from matplotlib.figure import Figure

    baseline_errors = _get_fold_errors(baseline)
    other_errors = [
        [errors.get(fold, np.nan) for fold in baseline_errors]
        for errors in map(_get_fold_errors, others)
    ]
    changes = np.array(other_errors) - list(baseline_errors.values())
    figure = Figure(figsize=(8.5, 1.5 + 0.33 * len(others)), layout="constrained")
    ax = figure.subplots()
    limit = np.nanmax(np.abs(changes), initial=1) * 1.5  # Keeps black text legible.
    ax.imshow(changes, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    for (row, column), change in np.ndenumerate(changes):
        ax.text(column, row, "" if np.isnan(change) else f"{change:+.1f}", ha="center", va="center")
    speakers = [
        baseline.folds[fold].records[0].kept["speakers"] or fold for fold in baseline_errors
    ]
    labels = [
        f"{speaker}\n{error:.1f}%"
        for speaker, error in zip(speakers, baseline_errors.values(), strict=True)
    ]
    ax.set_xticks(range(len(baseline_errors)), labels)
    ax.set_yticks(range(len(others)), [result.name for result in others])
    ax.set_xlabel(f"Test speaker, and the error of {baseline.name}")
    ax.set_title(f"Change in error from {baseline.name}, in points (below zero is better)")
    return figure
