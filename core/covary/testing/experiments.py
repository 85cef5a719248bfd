"""Checks of data sets and evaluations."""

from dataclasses import replace
from typing import Any

import numpy as np

from covary.base.dataset import Dataset, DataSource
from covary.base.evaluation import Evaluation, run_evaluations
from covary.data.arrays import read
from covary.data.views import Views


def check_dataset(source: Any) -> None:
    """Check that a data set's splits have equal row shapes, share no rows, and load repeatably.

    Args:
        source: A registered name, a dict of options with a `"name"`, or a `DataSource`.

    Raises:
        AssertionError: If a check fails.
    """
    source = DataSource.parse(source)
    data, reloaded = source.load(), source.load()
    shapes = {name: view.shape[1:] for name, view in data.train.items()}
    earlier_rows: set[bytes] = set()
    for split in ("train", "tune", "test"):
        views = getattr(data, split)
        assert {n: v.shape[1:] for n, v in views.items()} == shapes, f"{split} has other views."
        rows = _read_first_rows(views)
        assert rows == _read_first_rows(getattr(reloaded, split)), f"Loading twice changed {split}."
        assert not earlier_rows & set(rows), f"{split} shares rows with an earlier split."
        earlier_rows |= set(rows)
    for evaluation in data.evaluations:
        Evaluation.parse(evaluation)


def check_evaluation(evaluation: Any, data: Dataset | None = None) -> None:
    """Check that an evaluation's scores are finite, repeatable and depend on the test codes.

    Args:
        evaluation: A registered name, a dict of options with a `"name"`, or an `Evaluation`.
        data: A data set with the side columns it needs. The default has only `label`.

    Raises:
        AssertionError: If a check fails.
    """
    rng = np.random.default_rng(0)
    data = data or Dataset(
        _make_clustered_views(rng), _make_clustered_views(rng), _make_clustered_views(rng), 3
    )
    scores = run_evaluations(evaluation, data)
    assert scores, "The evaluation returned no scores."
    assert np.isfinite(list(scores.values())).all(), f"A score is not finite: {scores}."
    assert scores == run_evaluations(evaluation, data), "The same codes gave other scores."
    first = data.test.names[0]
    noise = {**data.test, first: rng.uniform(-1, 1, size=data.test[first].shape)}
    noisy_data = replace(data, test=Views(noise, data.test.side))
    assert scores != run_evaluations(evaluation, noisy_data), "The scores ignore the test codes."


def _read_first_rows(views: Views) -> list[bytes]:
    blocks = [read(view, slice(1000)).flatten(1).numpy() for view in views.values()]
    return [row.tobytes() for row in np.hstack(blocks)]


def _make_clustered_views(rng: np.random.Generator) -> Views:
    label = np.arange(150) % 3
    views = [5 * np.eye(3)[label] + rng.normal(size=(150, 3)) for _ in range(2)]
    return Views(views, {"label": label})
