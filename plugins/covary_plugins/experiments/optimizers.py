"""Optimizers for nonlinear CCA, compared by total canonical correlation."""

import numpy as np
from scipy.linalg import orth, svdvals

import covary
from covary.reproduction import Trial


class Optimizers(covary.Experiment):
    """Section 4.4 of Wang, Arora, Livescu and Bilmes 2016.

    The score `canonical` is the paper's measure: the total canonical correlation between the two
    views' test codes. `tuning` is the same measure on the tuning rows.
    """

    def measure(
        self, model: covary.Method | None, data: covary.Dataset, trial: Trial
    ) -> dict[str, float]:
        """Compute the total canonical correlation on the test and tuning splits."""
        if model is None:
            raise ValueError("The experiment 'optimizers' needs a method in every row.")
        return {
            "canonical": _compute_total_correlation(*model.encode(data.test).values()),
            "tuning": _compute_total_correlation(*model.encode(data.tune).values()),
        }


def _compute_total_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Sum the cosines of the principal angles between the centred codes."""
    left, right = (orth(codes - codes.mean(axis=0, dtype=np.float64)) for codes in (first, second))
    return float(svdvals(left.T @ right).sum())
