"""The protocol of evaluations whose classifier has few labelled rows."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

import covary
from covary_plugins.evaluations.labels import get_labels

# Maps codes of shape (n_rows, n_components) to class indices of shape (n_rows, n_candidates).
type Classifier = Callable[[np.ndarray], np.ndarray]


class FewLabelsEvaluation(covary.Evaluation):
    """Averages a classifier's test accuracy over several draws of labelled training rows.

    Each draw uses the candidate setting that is most accurate on the tuning rows. If the training
    rows have the side column `draw`, its values define the draws.
    """

    n_labels: PositiveInt = 100
    draws: PositiveInt = 5
    random_state: NonNegativeInt = 0

    @abstractmethod
    def fit_classifier(self, codes: np.ndarray, one_hot_labels: np.ndarray) -> Classifier:
        """Fit the classifier to one draw's rows, with each candidate setting."""

    def draw_labeled_indices(self, row_count: int) -> list[np.ndarray]:
        """Return, for each draw, the indices of `n_labels` of the `row_count` training rows."""
        if self.n_labels > row_count:
            raise ValueError(f"n_labels={self.n_labels} exceeds the {row_count} training rows.")
        rng = np.random.default_rng(self.random_state)
        return [rng.choice(row_count, self.n_labels, replace=False) for _ in range(self.draws)]

    def compute_accuracy(
        self, name: str, encode: Callable[[covary.Views], np.ndarray], data: covary.Dataset
    ) -> float:
        """Compute the mean accuracy on the test rows. `name` is for error messages."""
        classes, class_indices = np.unique(get_labels(data.train, name), return_inverse=True)
        accuracies = []
        for row_indices in self._list_draws(data.train):
            one_hot_labels = np.eye(len(classes), dtype=np.int32)[class_indices[row_indices]]
            classify = self.fit_classifier(encode(data.train)[row_indices], one_hot_labels)
            tune_accuracies, test_accuracies = (
                (classes[classify(encode(split))] == get_labels(split, name)[:, None]).mean(axis=0)
                for split in (data.tune, data.test)
            )
            accuracies.append(test_accuracies[tune_accuracies.argmax()])
        return float(np.mean(accuracies))

    def _list_draws(self, train: covary.Views) -> list[np.ndarray]:
        if "draw" not in train.side:
            return self.draw_labeled_indices(len(train))
        column = train.side["draw"].ravel()
        draws = [np.flatnonzero(column == value) for value in np.unique(column)]
        if len(draws) < self.draws or any(len(draw) != self.n_labels for draw in draws):
            raise ValueError(
                f"n_labels={self.n_labels} and draws={self.draws} do not fit the side column "
                f"'draw', whose draws have {[len(draw) for draw in draws]} rows."
            )
        return draws[: self.draws]
