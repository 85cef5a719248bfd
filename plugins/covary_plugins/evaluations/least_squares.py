"""Accuracy of a regularised least-squares classifier that has few labelled rows."""

from collections.abc import Callable

import numpy as np
from pydantic import Field
from sklearn.linear_model import ridge_regression

import covary
from covary.specs import Positive
from covary_plugins.evaluations.few_labels import Classifier, FewLabelsEvaluation


class LeastSquares(FewLabelsEvaluation):
    """Test accuracy of ridge regression on the class indicators of a few labelled training rows.

    `least_squares_accuracy` is the mean over several draws of the labelled rows, which are those
    of the evaluation `neighbours`. Each draw uses the ridge that is most accurate on the tuning
    rows. The intercept is not penalised.

    Args:
        n_labels: Number of labelled rows in a draw, sampled without stratification.
        draws: Number of draws.
        ridges: Candidates for the ridge, as multiples of the labelled codes' total variance.
        random_state: Seed of the draws.
    """

    ridges: tuple[Positive, ...] = Field((0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1), min_length=1)

    def fit_classifier(self, codes: np.ndarray, one_hot_labels: np.ndarray) -> Classifier:
        """Fit a regression for each of `ridges`."""
        mean, priors = codes.mean(axis=0), one_hot_labels.mean(axis=0)
        centered = codes - mean
        total_squares = np.square(centered).sum() or 1.0
        # (n_ridges, n_classes, n_components)
        weights = np.stack(
            [
                ridge_regression(centered, one_hot_labels - priors, ridge * total_squares)
                for ridge in self.ridges
            ]
        )
        intercepts = priors - weights @ mean
        return lambda rows: (np.tensordot(rows, weights, (1, 2)) + intercepts).argmax(axis=2)

    def measure(
        self, encode: Callable[[covary.Views], np.ndarray], data: covary.Dataset
    ) -> dict[str, float]:
        """Return `least_squares_accuracy` on the test rows."""
        return {"least_squares_accuracy": self.compute_accuracy("least_squares", encode, data)}
