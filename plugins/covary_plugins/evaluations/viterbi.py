"""The Viterbi algorithm, vectorised over sequences and states."""

from collections.abc import Sequence

import numpy as np

# Finite, so that a sequence too short to reach a final state still gets its best path.
_LOG_ZERO = -1e30


def find_viterbi_path(
    scores: np.ndarray,
    lengths: Sequence[int],
    initial: np.ndarray,
    transitions: np.ndarray,
    final: np.ndarray,
) -> np.ndarray:
    """Return each frame's state on the most likely path of its sequence.

    Args:
        scores: Log-likelihoods of shape (n_frames, n_states), for consecutive sequences.
        lengths: Number of frames in each sequence.
        initial: Each state's probability of starting a sequence.
        transitions: P(next state | state), of shape (n_states, n_states).
        final: Each state's probability of ending a sequence.
    """
    with np.errstate(divide="ignore"):
        log_initial, log_transitions = np.log(initial), np.log(transitions)
        log_final = np.log(final).clip(_LOG_ZERO)
    # With the longest sequence first, those that reach a time step form a prefix.
    order = np.argsort(lengths)[::-1]
    sorted_lengths, starts = np.asarray(lengths)[order], (np.cumsum(lengths) - lengths)[order]
    active_counts = np.searchsorted(-sorted_lengths, -np.arange(sorted_lengths[0]))
    # The possible transitions, grouped by target. A self-loop ensures that no group is empty.
    targets, sources = np.nonzero((transitions.T > 0) | np.eye(len(initial), dtype=bool))
    edge_scores = log_transitions[sources, targets]
    group_starts = np.searchsorted(targets, np.arange(len(initial)))

    best = scores.astype(np.float64)  # the score of the best path that ends in each frame and state
    best[starts] += log_initial
    for step, count in enumerate(active_counts[1:], start=1):
        frames = starts[:count] + step
        extended = best[frames - 1].take(sources, axis=1) + edge_scores
        best[frames] += np.maximum.reduceat(extended, group_starts, axis=1)

    path, ends = np.empty(len(scores), dtype=np.intp), starts + sorted_lengths - 1
    path[ends] = (best[ends] + log_final).argmax(1)
    for step in range(len(active_counts) - 1, 0, -1):
        frames = starts[: active_counts[step]] + step
        path[frames - 1] = (best[frames - 1] + log_transitions.T[path[frames]]).argmax(1)
    return path
