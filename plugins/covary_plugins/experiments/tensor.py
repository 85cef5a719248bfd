"""Tensor CCA and metric learning, evaluated by a classifier that has few labels."""

from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

import covary
from covary.reproduction import Trial

_UNLABELED = -1


class Tensor(covary.Experiment):
    """The comparisons of Luo, Tao, Ramamohanarao, Xu and Wen 2015, and of Luo, Wen and Tao 2016.

    A trial's seed also samples the labelled rows, so every method is evaluated on the same ones.

    Details:
        supervised: Pass the labels of the evaluation's single draw to `fit`. The default is none.
        standardise: With no method, standardise the columns.
        each_view: Score each view separately, under its name, instead of their concatenation.
    """

    details = ("supervised", "standardise", "each_view")

    def fit(self, model: covary.Method, data: covary.Dataset, trial: Trial) -> None:
        """Fit on the training rows, with labels only if the trial is `supervised`."""
        labels = np.full(len(data.train), _UNLABELED)
        if trial.details.get("supervised"):
            if data.evaluation_train is not None:
                raise ValueError("A supervised fit needs a data set without evaluation_train.")
            labeled_indices, *other_draws = _parse_evaluation(trial).draw_labeled_indices(
                len(data.train)
            )
            if other_draws:
                raise ValueError("A supervised fit needs draws = 1 in its evaluation.")
            labels[labeled_indices] = data.train.side["label"][labeled_indices]
        model.fit(covary.Views(data.train, side={"label": labels}))

    def measure(
        self, model: covary.Method | None, data: covary.Dataset, trial: Trial
    ) -> dict[str, float]:
        """Compute the accuracy of the trial's classifier on the codes."""
        splits = data.evaluation_train or data.train, data.tune, data.test
        codes = [model.encode(rows) if model else dict(rows.items()) for rows in splits]

        def compute_accuracy(views: list[str]) -> float:
            blocks = [np.hstack([split[view][:] for view in views]) for split in codes]
            if trial.details.get("standardise"):
                blocks = list(map(StandardScaler().fit(blocks[0]).transform, blocks))
            train, tune, test = (
                covary.Views([block], rows.side) for block, rows in zip(blocks, splits, strict=True)
            )
            concatenated = covary.Dataset(train, tune, test, data.n_components)
            (accuracy,) = covary.evaluate(None, concatenated, _parse_evaluation(trial)).values()
            return accuracy

        if trial.details.get("each_view"):
            return {view: compute_accuracy([view]) for view in data.train.names}
        return {"accuracy": compute_accuracy(data.train.names)}


def _parse_evaluation(trial: Trial) -> Any:
    """Return the trial's evaluation, seeded with `trial.seed`."""
    evaluation = covary.Evaluation.parse(trial.evaluations or "neighbours")
    if evaluation.label() not in ("neighbours", "least_squares"):
        raise ValueError(
            "The experiment 'tensor' evaluates with 'neighbours' or 'least_squares', not "
            f"{evaluation.label()!r}."
        )
    return evaluation.replace(random_state=trial.seed)
