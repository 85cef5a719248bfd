"""Time the tuning of `PLSDA` on TCGA: 64 settings, ten folds and two components.

Run `COVARY_DATA=DIRECTORY python -m benchmarks.plsda_tuning`. A fit tunes once on all rows, as
mixOmics' `tune.block.splsda` does, and then again inside each fold for its held-out accuracy.
"""

import os
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest.mock import patch

import covary
from covary_plugins.objectives.plsda import _PLSDALoss

_REPEAT_COUNT = 3


def read_split(split: str, view_names: list[str]) -> covary.Views:
    """Read these views of the training or the test rows, with their subtypes."""
    directory = Path(os.environ["COVARY_DATA"], "omics")
    paths = {name: directory / f"tcga_{split}_{name}.csv" for name in [*view_names, "subtype"]}
    return covary.read_views(paths, label="subtype")


def time_fit(model: covary.PLSDA, views: covary.Views) -> tuple[float, float]:
    """Return the seconds of the tuning on all rows, and those of the whole fit."""
    tune_views, durations = _PLSDALoss._tune_views, []

    def time_tuning(*arguments: Any) -> Any:
        start = perf_counter()
        result = tune_views(*arguments)
        durations.append(perf_counter() - start)
        return result

    with patch.object(_PLSDALoss, "_tune_views", time_tuning):
        start = perf_counter()
        model.fit(views)
        return durations[0], perf_counter() - start


def main() -> None:
    """Print the best of a few runs, and the accuracies."""
    train = read_split("train", ["mrna", "mirna", "protein"])
    model = covary.PLSDA(2, n_variables="auto", variable_grid=[5, 10, 20, 40], n_folds=10)
    tuning, total = map(
        min, zip(*(time_fit(model, train) for _ in range(_REPEAT_COUNT)), strict=True)
    )
    print(f"Tuning {tuning:.2f} s; with nested cross-validation {total:.2f} s")
    accuracy = model.score(read_split("test", ["mrna", "mirna"]))
    print(f"Held-out accuracy {model.heldout_accuracy_:.1%}; test accuracy {accuracy:.1%}")


if __name__ == "__main__":
    main()
