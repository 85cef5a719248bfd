"""Spoken digits, each paired with the same word by another speaker."""

from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

import covary
from covary_plugins.datasets.recordings import Recording, read_features
from covary_plugins.datasets.speech_frames import align_frames, stack_windows

_PHONES = (  # in ARPAbet, from zero to nine
    *("Z IH R OW", "W AH N", "T UW", "TH R IY", "F AO R"),
    *("F AY V", "S IH K S", "S EH V AH N", "EY T", "N AY N"),
)
_MIN_SPEAKERS = 4  # one for test, one for tuning, and two that are paired for training


class SpokenDigits(covary.DataSource):
    """The views `acoustic` and `partner`: seven frames of 39 MFCC features, normalised by speaker.

    A row is one frame of the Free Spoken Digit Dataset (Jackson et al., CC BY-SA 4.0). Its partner
    is the frame that dynamic time warping matches with it, in a random recording of the same digit
    by another speaker. Partners always come from the speakers of `train`.

    The side columns are `label` (the digit), `group` (the speaker), `utterance` and `phone`. The
    digit's phones are spaced evenly over the recording, so their order is correct but their
    boundaries are not.

    Args:
        fold: Index of the test speaker, in alphabetical order from 0. The next speaker is used
            for tuning, and the others for training.
        takes: Use only the recordings whose index is below this. `None` uses all.
        feature_speakers: The speakers of `train`, as indices among the training speakers from 0.
            `None` is all of them.
        recogniser_speakers: Likewise, the speakers of `evaluation_train`. With `None`, evaluations
            use `train`. The paper's recogniser has no speaker in common with its features.
        random_state: Seed for the choice of partners.
    """

    fold: NonNegativeInt = 0
    takes: PositiveInt | None = None
    feature_speakers: Annotated[list[NonNegativeInt], Field(min_length=2)] | None = None
    recogniser_speakers: Annotated[list[NonNegativeInt], Field(min_length=1)] | None = None
    random_state: NonNegativeInt = 0

    def load(self) -> covary.Dataset:
        """Compute the features, split them by speaker, and pair the recordings."""
        features = read_features(self.takes)
        speakers = sorted({recording.speaker for recording in features})
        if len(speakers) < _MIN_SPEAKERS or self.fold >= len(speakers):
            raise ValueError(
                f"spoken_digits needs at least {_MIN_SPEAKERS} speakers, and fold less than their "
                f"number. It has fold={self.fold} and the speakers {speakers}."
            )
        test_speaker, tune_speaker, *train_speakers = speakers[self.fold :] + speakers[: self.fold]
        recogniser_speakers = _select_speakers(train_speakers, self.recogniser_speakers)
        train_speakers = _select_speakers(train_speakers, self.feature_speakers) or train_speakers
        train_recordings = [r for r in features if r.speaker in train_speakers]
        candidates = [[r for r in train_recordings if r.digit == digit] for digit in range(10)]
        rng = np.random.default_rng(self.random_state)

        def make_split(split_speakers: list[str]) -> covary.Views:
            pairs = [
                (recording, _sample_partner(recording, candidates[recording.digit], rng))
                for recording in features
                if recording.speaker in split_speakers
            ]
            return _make_views(pairs, features)

        train, tune, test = map(make_split, (train_speakers, [tune_speaker], [test_speaker]))
        labelled = make_split(recogniser_speakers) if recogniser_speakers else None
        return covary.Dataset(train, tune, test, 30, ("recognition",), evaluation_train=labelled)


def _select_speakers(train_speakers: list[str], indices: list[int] | None) -> list[str]:
    """Return the training speakers at `indices`, or none if that is `None`."""
    if indices and max(indices) >= len(train_speakers):
        raise ValueError(
            f"feature_speakers and recogniser_speakers index the {len(train_speakers)} training "
            f"speakers from 0, so they cannot be {indices}."
        )
    return [train_speakers[index] for index in indices or ()]


def _sample_partner(
    recording: Recording, candidates: list[Recording], rng: np.random.Generator
) -> Recording:
    """Sample one of the `candidates` whose speaker is not that of `recording`."""
    if others := [other for other in candidates if other.speaker != recording.speaker]:
        return others[rng.integers(len(others))]
    raise ValueError(
        f"{recording.speaker}'s digit {recording.digit} has no partner, since no other training "
        "speaker recorded it. Add their recordings of it, or remove that digit."
    )


def _make_views(
    pairs: list[tuple[Recording, Recording]], features: dict[Recording, np.ndarray]
) -> covary.Views:
    """Build one row for each frame of the first recording of each pair."""
    acoustic_windows, partner_windows, phone_labels = [], [], []
    for recording, partner in pairs:
        frames, partner_frames = features[recording], features[partner]
        acoustic_windows.append(stack_windows(frames))
        partner_windows.append(stack_windows(partner_frames)[align_frames(frames, partner_frames)])
        phones = np.array(_PHONES[recording.digit].split())
        phone_labels.append(phones[np.arange(len(frames)) * len(phones) // len(frames)])
    utterance_indices = np.repeat(np.arange(len(pairs)), list(map(len, acoustic_windows)))
    side = {
        "label": np.array([recording.digit for recording, _ in pairs])[utterance_indices],
        "group": np.array([recording.speaker for recording, _ in pairs])[utterance_indices],
        "utterance": utterance_indices,
        "phone": np.concatenate(phone_labels),
    }
    arrays = {"acoustic": np.vstack(acoustic_windows), "partner": np.vstack(partner_windows)}
    return covary.Views(arrays, side)
