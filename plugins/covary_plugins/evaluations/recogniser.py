"""A left-to-right GMM-HMM for each unit, connected by a bigram model."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from covary_plugins.evaluations.mixtures import StateMixtures
from covary_plugins.evaluations.viterbi import find_viterbi_path

type Transcript = tuple[int, ...]


def find_runs(values: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each run of equal values."""
    return np.split(np.arange(len(values)), np.flatnonzero(values[1:] != values[:-1]) + 1)


def collapse_runs(frame_labels: np.ndarray) -> Transcript:
    """Return one label for each run of equal frame labels."""
    return tuple(label for label, _ in groupby(frame_labels.tolist()))


class Recogniser:
    """A GMM-HMM recogniser, fitted on construction by Viterbi training.

    State s of unit u has the index `u * states_per_unit + s`. Each run of a unit is first divided
    evenly among its states. A pass fits one Gaussian to each state and realigns the frames. The
    mixtures are fitted to the final alignment.

    Args:
        frames: Standardised features in time order, of shape (n_frames, n_features).
        units: Each frame's unit index. Every index from 0 to the maximum must occur.
        utterances: The frame indices of each utterance, within which a pass may move the unit
            boundaries. `None` fixes the boundaries, and treats all frames as one utterance.
        states_per_unit: Number of states in each unit's HMM.
        max_gaussians: Maximum number of Gaussians in a state's mixture.
        pass_count: Number of realignment passes.
        random_state: Seed of the mixtures.

    Attributes:
        bigram: P(next unit | unit), of shape (n_units + 1, n_units + 1). The last index is the
            utterance boundary.
        states: Each training frame's state.
        mixtures: The emission model.
        self_loop_probabilities: Each state's probability of a transition to itself.
    """

    def __init__(
        self,
        frames: np.ndarray,
        units: np.ndarray,
        utterances: Sequence[np.ndarray] | None,
        *,
        states_per_unit: int,
        max_gaussians: int,
        pass_count: int,
        random_state: int,
    ) -> None:
        self.states_per_unit, self.random_state = states_per_unit, random_state
        self.unit_count = int(units.max()) + 1
        sequences = utterances or [np.arange(len(units))]
        transcripts = [collapse_runs(units[rows]) for rows in sequences]
        self.bigram = _estimate_bigram(transcripts, self.unit_count)
        self.states, run_counts = states_per_unit * units, np.zeros(self.unit_count)
        for run in (rows[run] for rows in sequences for run in find_runs(units[rows])):
            self.states[run] += np.arange(len(run)) * states_per_unit // len(run)
            run_counts[units[run[0]]] += 1
        segments_by_transcript = defaultdict(list)
        for rows in utterances or find_runs(units):
            transcript = collapse_runs(units[rows])
            if len(rows) >= states_per_unit * len(transcript):  # a path needs a frame per state
                segments_by_transcript[transcript].append(rows)
        for _ in range(pass_count):
            self._estimate_parameters(frames, run_counts, 1)
            for transcript, segments in segments_by_transcript.items():
                self._align_segments(frames, transcript, segments)
        self._estimate_parameters(frames, run_counts, max_gaussians)

    def decode(self, scores: np.ndarray, lengths: Sequence[int]) -> list[Transcript]:
        """Return the most likely unit sequence of each utterance.

        Args:
            scores: Log-likelihoods of shape (n_frames, n_states), for consecutive utterances.
            lengths: Number of frames in each utterance.
        """
        self_loops, states_per_unit = self.self_loop_probabilities, self.states_per_unit
        first_states = states_per_unit * np.arange(self.unit_count)
        last_states = first_states + states_per_unit - 1
        inner_states = np.setdiff1d(np.arange(len(self_loops)), last_states)
        exits = 1 - self_loops[last_states]
        transitions = np.diag(self_loops)
        transitions[inner_states, inner_states + 1] = 1 - self_loops[inner_states]
        transitions[np.ix_(last_states, first_states)] += exits[:, None] * self.bigram[:-1, :-1]
        initial, final = np.zeros((2, len(self_loops)))
        initial[first_states] = self.bigram[-1, :-1]
        final[last_states] = exits * self.bigram[:-1, -1]
        path = find_viterbi_path(scores, lengths, initial, transitions, final)
        return [
            tuple(state // states_per_unit for state in states if state % states_per_unit == 0)
            for states in map(collapse_runs, np.split(path, np.cumsum(lengths)[:-1]))
        ]

    def _estimate_parameters(
        self, frames: np.ndarray, run_counts: np.ndarray, max_gaussians: int
    ) -> None:
        """Fit the mixtures and the self-loop probabilities to the current alignment."""
        frame_counts = np.bincount(self.states, minlength=self.unit_count * self.states_per_unit)
        units = self.states // self.states_per_unit
        # A state has no frames if all runs of its unit are too short. It then uses the unit's.
        frames_by_state = [
            frames[self.states == state if frame_count else units == state // self.states_per_unit]
            for state, frame_count in enumerate(frame_counts)
        ]
        self.mixtures = StateMixtures(frames_by_state, max_gaussians, self.random_state)
        self_loop_counts = (frame_counts - run_counts.repeat(self.states_per_unit)).clip(0)
        self.self_loop_probabilities = (self_loop_counts + 1) / (frame_counts + 2)

    def _align_segments(
        self, frames: np.ndarray, transcript: Transcript, segments: list[np.ndarray]
    ) -> None:
        """Update `states` by forced alignment of the segments that have this transcript."""
        first_states = self.states_per_unit * np.array(transcript)
        chain = (first_states[:, None] + np.arange(self.states_per_unit)).ravel()
        rows, self_loops = np.concatenate(segments), self.self_loop_probabilities[chain]
        transitions = np.diag(self_loops) + np.diag(1 - self_loops[:-1], 1)
        initial, final = np.eye(len(chain))[[0, -1]]
        scores = self.mixtures.score_frames(frames[rows], chain)
        path = find_viterbi_path(scores, list(map(len, segments)), initial, transitions, final)
        self.states[rows] = chain[path]


def _estimate_bigram(transcripts: list[Transcript], unit_count: int) -> np.ndarray:
    """Estimate P(next unit | unit) with add-one smoothing. Index `unit_count` is the boundary."""
    counts = np.ones((unit_count + 1, unit_count + 1))
    for transcript in transcripts:
        np.add.at(counts, ([unit_count, *transcript], [*transcript, unit_count]), 1)
    counts[-1, -1] = 0
    return counts / counts.sum(axis=1, keepdims=True)
