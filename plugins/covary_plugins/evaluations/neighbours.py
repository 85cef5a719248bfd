"""Accuracy of a k-nearest-neighbour classifier that has few labelled rows."""

from collections.abc import Callable

import numpy as np
from pydantic import Field, PositiveInt
from sklearn.neighbors import NearestNeighbors

import covary
from covary_plugins.evaluations.few_labels import Classifier, FewLabelsEvaluation


class Neighbours(FewLabelsEvaluation):
    """Test accuracy of a k-nearest-neighbour vote among a few labelled training rows.

    `neighbours_accuracy` is the mean over several random draws of the labelled rows. Each draw
    uses the k that is most accurate on the tuning rows. A tie goes to the class that sorts first.
    If the training rows have the side column `draw`, its values define the draws.

    Args:
        n_labels: Number of labelled rows in a draw, sampled without stratification.
        draws: Number of draws.
        neighbors: Candidates for k.
        random_state: Seed of the draws.
    """

    neighbors: tuple[PositiveInt, ...] = Field((1, 3, 5, 9, 15, 25), min_length=1)

    def fit_classifier(self, codes: np.ndarray, one_hot_labels: np.ndarray) -> Classifier:
        """Index the labelled rows, for a vote with each k of `neighbors` up to `n_labels`."""
        if self.n_labels < min(self.neighbors):
            raise ValueError(
                f"n_labels={self.n_labels} is below the smallest of neighbors={self.neighbors}."
            )
        candidates = np.array([k for k in self.neighbors if k <= self.n_labels])
        search = NearestNeighbors(n_neighbors=candidates.max(), algorithm="brute").fit(codes)

        def classify_rows(rows: np.ndarray) -> np.ndarray:
            neighbor_indices = search.kneighbors(rows, return_distance=False)
            # (n_rows, n_candidates, n_classes)
            votes = one_hot_labels[neighbor_indices].cumsum(axis=1)[:, candidates - 1]
            return votes.argmax(axis=2)

        return classify_rows

    def measure(
        self, encode: Callable[[covary.Views], np.ndarray], data: covary.Dataset
    ) -> dict[str, float]:
        """Return `neighbours_accuracy` on the test rows."""
        return {"neighbours_accuracy": self.compute_accuracy("neighbours", encode, data)}
