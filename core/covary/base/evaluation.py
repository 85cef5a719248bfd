"""Evaluations, which score codes on a downstream task."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from covary.base.dataset import Dataset
from covary.base.spec import Spec
from covary.data.views import Views


class Evaluation(Spec):
    """Base class of evaluation plugins. Declare the options as fields, and implement `measure`."""

    kind = "evaluations"

    @abstractmethod
    def measure(self, encode: Callable[[Views], np.ndarray], data: Dataset) -> dict[str, float]:
        """Score the codes of `data.test`, selecting any hyperparameters on `data.tune`.

        Args:
            encode: Maps a split to the codes of its first view: a read-only float64 array of shape
                (n_samples, n_components).
            data: The data set.

        Returns:
            Scores by name.
        """


def run_evaluations(
    evaluations: Any, data: Dataset, encode: Callable[[Views], Any] | None = None
) -> dict[str, float]:
    """Run one evaluation or a list of them, and merge their scores.

    `encode` maps a `Views` to codes by view name. If it is `None`, the raw first view is scored.
    """
    if isinstance(evaluations, str | Mapping | Evaluation | type):
        evaluations = [evaluations]
    evaluations = [Evaluation.parse(evaluation) for evaluation in evaluations]
    if not evaluations:
        raise ValueError("There is no evaluation to run. Name one, as in evaluations=['svm'].")
    view_name = data.train.names[0]
    if data.evaluation_train is not None:
        data = replace(data, train=data.evaluation_train)

    @cache  # Each split is encoded once, however many evaluations use it.
    def encode_first_view(views: Views) -> np.ndarray:
        first_view = views.only(view_name)
        encoded = first_view if encode is None else encode(first_view)
        return _to_code_matrix(encoded[view_name], view_name)

    scores: dict[str, float] = {}
    for evaluation in evaluations:
        new_scores = evaluation.measure(encode_first_view, data)
        if duplicate_names := sorted(scores.keys() & new_scores.keys()):
            raise ValueError(
                f"Two evaluations report {duplicate_names[0]!r}. Run them in separate calls."
            )
        scores |= {name: float(value) for name, value in new_scores.items()}
    return scores


def _to_code_matrix(rows: Any, view_name: str) -> np.ndarray:
    """Copy dense or sparse rows to a finite, read-only float64 matrix."""
    dense = np.asarray(rows.toarray() if hasattr(rows, "toarray") else rows[:])
    codes = dense.astype(np.float64).reshape(len(dense), -1)
    if len(invalid_indices := np.flatnonzero(~np.isfinite(codes).all(axis=1))):
        raise ValueError(
            f"The view {view_name!r} has NaN or infinite codes in row {invalid_indices[0]}. "
            "Evaluate on complete rows only."
        )
    codes.flags.writeable = False
    return codes
