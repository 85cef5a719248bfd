"""Error rate of a speech recogniser whose features are extended by the codes."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt, PositiveInt
from sklearn.preprocessing import StandardScaler

import covary
from covary import import_optional
from covary.specs import Positive
from covary_plugins.evaluations.labels import get_labels
from covary_plugins.evaluations.recogniser import Recogniser, collapse_runs, find_runs

_EDIT_TAGS = {"substitutions": "replace", "deletions": "delete", "insertions": "insert"}


class Recognition(covary.Evaluation):
    """The error rate of a tandem GMM-HMM recogniser (Wang et al. 2016, section 4.2).

    Rows are frames in time order, and the first view is a window of frames. The codes are appended
    to its middle frame; without a model, that frame is used alone. Each unit has a left-to-right
    HMM, and the Viterbi algorithm finds the best unit sequence under a bigram model.
    `recognition_error` is the edit distance to the reference sequences divided by their length:
    the sum of `substitutions`, `deletions` and `insertions`. `recognition_accuracy` is 1 minus it.

    The units are the side column `phone` or, if that is absent, `label`. A run of equal labels
    counts as one unit. With the side column `utterance`, only the order of the units within each
    utterance is used, and training estimates their boundaries. Without it, the boundaries are
    fixed and each split is one utterance.

    Args:
        frame: Number of columns in a frame. A narrower first view is treated as one frame.
        states: Number of states in each unit's HMM.
        gaussians: Maximum number of Gaussians in a state's mixture. Covariances are diagonal.
        passes: Number of Viterbi training passes.
        scales: Candidates for the acoustic scale: the weight of the log-likelihoods relative to
            the transitions and the bigram model. The best on the tuning rows is used.
        max_frames: Number of leading training rows to use. The default is about the paper's
            8 speakers.
        random_state: Seed of the mixtures.
    """

    frame: PositiveInt = 39
    states: Annotated[int, Field(ge=2)] = 3
    gaussians: PositiveInt = 4
    passes: NonNegativeInt = 4
    scales: tuple[Positive, ...] = Field((0.05, 0.1, 0.15, 0.2, 0.3, 0.5), min_length=1)
    max_frames: PositiveInt = 400_000
    random_state: NonNegativeInt = 0

    def measure(
        self, encode: Callable[[covary.Views], np.ndarray], data: covary.Dataset
    ) -> dict[str, float]:
        """Train a recogniser, and return its error rates on the test rows."""

        def find_utterances(split: covary.Views) -> list[np.ndarray]:
            return find_runs(split.side.get("utterance", np.zeros(len(split))).ravel())

        train = data.train if len(data.train) <= self.max_frames else data.train[: self.max_frames]
        scaler, train_units = StandardScaler(), pd.Index(np.unique(_get_units(train)))
        recogniser = Recogniser(
            scaler.fit_transform(self.build_tandem_features(train, encode(train))),
            train_units.get_indexer(_get_units(train)),
            find_utterances(train) if "utterance" in train.side else None,
            states_per_unit=self.states,
            max_gaussians=self.gaussians,
            pass_count=self.passes,
            random_state=self.random_state,
        )

        def score_split(
            split: covary.Views, scales: Sequence[float]
        ) -> dict[float, dict[str, float]]:
            utterances, units = find_utterances(split), _get_units(split)
            # A unit that is absent from training gets a new index, so it is always an error.
            unit_indices = train_units.append(pd.Index(units)).unique().get_indexer(units)
            references = [collapse_runs(unit_indices[rows]) for rows in utterances]
            lengths = list(map(len, utterances))
            frames = scaler.transform(self.build_tandem_features(split, encode(split)))
            scores = recogniser.mixtures.score_frames(frames)
            return {
                scale: compute_error_rates(references, recogniser.decode(scale * scores, lengths))
                for scale in scales
            }

        tune_rates = score_split(data.tune, self.scales)
        best_scale = min(tune_rates, key=lambda scale: tune_rates[scale]["recognition_error"])
        return (tune_rates if data.tuning else score_split(data.test, [best_scale]))[best_scale]

    def build_tandem_features(self, views: covary.Views, codes: np.ndarray) -> np.ndarray:
        """Return the first view's middle frame, followed by `codes` unless they equal that view."""
        name = views.names[0]
        window = np.asarray(views[name][:]).reshape(len(views), -1)
        frame_size = min(self.frame, window.shape[1])
        if window.shape[1] % (2 * frame_size) != frame_size:
            raise ValueError(
                f"The view {name!r} has {window.shape[1]} columns, which is not an odd number of "
                f"frames of {frame_size}. Set the evaluation's option frame."
            )
        start = (window.shape[1] - frame_size) // 2
        middle_frame = window[:, start : start + frame_size].astype(np.float64)
        return middle_frame if np.array_equal(codes, window) else np.hstack([middle_frame, codes])


def compute_error_rates(
    references: list[tuple[int, ...]], hypotheses: list[tuple[int, ...]]
) -> dict[str, float]:
    """Count the Levenshtein edits from references to hypotheses, per reference unit."""
    distance = import_optional("rapidfuzz.distance", "speech", "The evaluation recognition")
    pairs = zip(references, hypotheses, strict=True)
    counts = Counter(edit.tag for pair in pairs for edit in distance.Levenshtein.editops(*pair))
    reference_length = sum(map(len, references))
    error_rate = counts.total() / reference_length
    edit_rates = {name: counts[tag] / reference_length for name, tag in _EDIT_TAGS.items()}
    return {"recognition_error": error_rate, "recognition_accuracy": 1 - error_rate} | edit_rates


def _get_units(views: covary.Views) -> np.ndarray:
    """Return each frame's unit: the side column `phone`, or else `label`."""
    return get_labels(views, "recognition", "phone" if "phone" in views.side else "label")
