"""The base class of experiment plugins."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from covary.base.dataset import Dataset
from covary.base.spec import Spec
from covary.estimator.method import Method
from covary.experiments.evaluation import evaluate
from covary.experiments.records import Result
from covary.experiments.trial import Trial

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Experiment(Spec):
    """Base class of experiment plugins: the code that accompanies an experiment's TOML file.

    By default, each trial fits on the training split and runs its evaluations. Override the
    methods that your protocol changes. A subclass in `name.py` is configured by the file
    `name.toml` in the same directory.

    Attributes:
        details: The keys of `Trial.details` that the class reads. Any other key is an error.
    """

    kind = "experiments"
    details: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def file(cls) -> Path:
        """Return the path of the experiment's TOML file."""
        return Path(inspect.getfile(cls)).with_suffix(".toml")

    def fit(self, model: Method, data: Dataset, trial: Trial) -> None:
        """Fit `model` on `data.train`, with `data.tune` for early stopping and ridge selection.

        Args:
            model: The unfitted model, which is fitted in place.
            data: The data set, restricted to the trial's views and rows.
            trial: The trial's settings.
        """
        model.fit(data.train, validation=data.tune)

    def measure(self, model: Method | None, data: Dataset, trial: Trial) -> dict[str, float]:
        """Score `model` on `data.test`.

        Args:
            model: The fitted model, or `None` if the trial has no method.
            data: The data set. During a hyperparameter search, `data.test` is the tuning split.
            trial: The trial's settings.

        Returns:
            Scores by name.
        """
        return evaluate(model, data, trial.evaluations)

    def keep(self, model: Method | None, data: Dataset, trial: Trial) -> dict[str, Any]:
        """Collect the values that `figures` needs from a fit. A search does not call this.

        Args:
            model: The fitted model, or `None` if the trial has no method.
            data: The data set.
            trial: The trial's settings.

        Returns:
            JSON-serializable values, which are saved as `Record.kept`.
        """
        return {}

    def figures(self, results: Sequence[Result]) -> dict[str, Figure]:
        """Draw additional figures. This is called only if matplotlib is installed.

        Args:
            results: The results that have at least one record.

        Returns:
            Figures by file name, without the suffix.
        """
        return {}
