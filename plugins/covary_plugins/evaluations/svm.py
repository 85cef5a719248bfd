"""Test error of a linear classifier on the codes."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
from pydantic import Field, PositiveFloat

import covary
from covary_plugins.evaluations.hinge import fit_svm_path
from covary_plugins.evaluations.labels import get_labels


class SVM(covary.Evaluation):
    """The test error of one-versus-one linear SVMs trained on the training codes.

    Each pair of classes gets the hyperplane that minimises ½‖w‖² + C Σᵢ max(0, 1 − yᵢ(wᵀzᵢ + b)),
    and a row is assigned the class with the most votes. C is the candidate with the lowest error on
    the tuning rows (Wang, Arora, Livescu and Bilmes 2016, section 4.1). `svm_error` is a fraction.

    Args:
        penalties: Candidates for C. The codes are first centred and divided by a scalar so that
            their mean squared norm is 1, which makes the candidates independent of their scale.
    """

    penalties: tuple[PositiveFloat, ...] = Field((0.1, 1, 10, 100), min_length=1)

    def measure(
        self, encode: Callable[[covary.Views], np.ndarray], data: covary.Dataset
    ) -> dict[str, float]:
        """Return `svm_error` on the test rows."""
        classifier = OneVersusOne(encode(data.train), get_labels(data.train, "svm"), self.penalties)
        tune_errors, test_errors = (
            (classifier.predict(encode(split)) != get_labels(split, "svm")).mean(axis=1)
            for split in (data.tune, data.test)
        )
        return {"svm_error": test_errors[tune_errors.argmin()]}


class OneVersusOne:
    """A linear SVM for each pair of classes and each C, fitted on construction.

    Args:
        codes: Training codes of shape (n_rows, n_components).
        labels: Classes of shape (n_rows,).
        penalties: The values of C, which are stored in increasing order.
    """

    def __init__(self, codes: np.ndarray, labels: np.ndarray, penalties: Sequence[float]) -> None:
        self.classes, class_indices = np.unique(labels, return_inverse=True)
        if len(self.classes) < 2:
            raise ValueError("The evaluation svm needs training rows of at least two classes.")
        self.mean, self.scale = codes.mean(axis=0), np.sqrt(codes.var(axis=0).sum()) or 1.0
        self.penalties = sorted(penalties)
        self.planes = {}
        for first, second in combinations(range(len(self.classes)), 2):
            mask = (class_indices == first) | (class_indices == second)
            signs = np.where(class_indices[mask] == first, 1.0, -1.0)
            scaled_codes = self._scale_codes(codes[mask])
            self.planes[first, second] = fit_svm_path(scaled_codes, signs, self.penalties)

    def predict(self, codes: np.ndarray) -> np.ndarray:
        """Predict classes of shape (n_penalties, n_rows). Ties go to the first, as in LIBSVM."""
        columns = self._scale_codes(codes).T
        votes = np.zeros((len(self.classes), len(self.penalties), len(codes)), dtype=np.int32)
        for (first, second), planes in self.planes.items():
            is_first = planes[:, :-1] @ columns + planes[:, -1:] > 0
            votes[first] += is_first
            votes[second] += ~is_first
        return self.classes[votes.argmax(axis=0)]

    def _scale_codes(self, codes: np.ndarray) -> np.ndarray:
        return (codes - self.mean) / self.scale
