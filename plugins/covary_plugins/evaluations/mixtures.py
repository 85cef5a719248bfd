"""The emission model of a recogniser: a diagonal Gaussian mixture for each HMM state."""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

_VARIANCE_FLOOR = 0.01  # added to each variance; the columns are standardised
_MIN_FRAMES_PER_GAUSSIAN = 20  # as in Kaldi
_EM_STEP_COUNT = 8  # recognisers stop long before EM converges
_CHUNK_SIZE = 1000  # frames, so that their scores under every Gaussian fit in the CPU cache


class StateMixtures:
    """Gaussian mixtures with diagonal covariances, one for each state.

    Args:
        frames_by_state: For each state, standardised frames of shape (n_frames, n_features).
        max_gaussians: Maximum number of Gaussians in a mixture.
        random_state: Seed of the initial means.
    """

    def __init__(
        self, frames_by_state: Sequence[np.ndarray], max_gaussians: int, random_state: int
    ) -> None:
        # log wN(x) = [x², x]·coefficients + offset, so one matrix product scores all the states.
        state_count, feature_count = len(frames_by_state), frames_by_state[0].shape[1]
        self.coefficients = np.zeros((max_gaussians, state_count, 2 * feature_count))
        self.offsets = np.full((max_gaussians, state_count), -np.inf)
        for state, frames in enumerate(frames_by_state):
            weights, means, variances = _fit_mixture(frames, max_gaussians, random_state)
            constant = (means**2 / variances + np.log(2 * np.pi * variances)).sum(axis=1)
            coefficients = np.hstack([-0.5 / variances, means / variances])
            self.coefficients[: len(weights), state] = coefficients
            self.offsets[: len(weights), state] = np.log(weights) - constant / 2

    def score_frames(self, frames: np.ndarray, states: np.ndarray | None = None) -> np.ndarray:
        """Return log-likelihoods of shape (n_frames, n_states), for `states` or else for all."""
        selection = slice(None) if states is None else states
        coefficients, offsets = self.coefficients[:, selection].mT, self.offsets[:, None, selection]
        log_likelihoods = []
        for start in range(0, len(frames), _CHUNK_SIZE):
            chunk = frames[start : start + _CHUNK_SIZE]
            # (n_gaussians, n_frames, n_states)
            scores = np.hstack([chunk**2, chunk]) @ coefficients + offsets
            max_scores = scores.max(axis=0)
            log_likelihoods.append(max_scores + np.log(np.exp(scores - max_scores).sum(axis=0)))
        return np.vstack(log_likelihoods)


def _fit_mixture(
    frames: np.ndarray, max_gaussians: int, random_state: int
) -> tuple[np.ndarray, ...]:
    """Return the weights, means and variances of one state's mixture."""
    gaussian_count = min(max_gaussians, len(frames) // _MIN_FRAMES_PER_GAUSSIAN)
    if gaussian_count <= 1:
        return np.ones(1), frames.mean(axis=0)[None], frames.var(axis=0)[None] + _VARIANCE_FLOOR
    mixture = GaussianMixture(
        gaussian_count,
        covariance_type="diag",
        reg_covar=_VARIANCE_FLOOR,
        max_iter=_EM_STEP_COUNT,
        init_params="random_from_data",
        random_state=random_state,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mixture.fit(frames)
    return mixture.weights_, mixture.means_, mixture.covariances_
