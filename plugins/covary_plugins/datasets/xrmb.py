"""The Wisconsin X-ray microbeam corpus: acoustic and articulatory features of speech."""

from typing import Annotated

import numpy as np
from pydantic import Field

import covary
from covary_plugins.datasets.local_files import (
    read_optional_variable,
    read_variables,
    require_file,
)
from covary_plugins.datasets.speech_frames import normalise_by_speaker

_COLUMN_COUNTS = {"acoustic": 273, "articulatory": 112}  # seven frames of 39 and of 16 features
# For each split: the acoustic variable, in the first file, and three variables in the second.
_VARIABLES = {
    "training": ("X1", "X2", "trainLabel", "trainID"),
    "tuning": ("XV1", "XV2", "tuneLabel", "tuneID"),
    "test": ("XTe1", "XTe2", "testLabel", "testID"),
}
_SOURCE_HINT = "TTIC distributes it at https://ttic.edu/livescu/XRMB_data/full/."
_FOLD_COUNT = 6  # as in the paper, each with two test speakers and two tuning speakers
_JW11_FILE_NAME = "JW11[numfr1=7,numfr2=7].mat"
_JW11_SOURCE_HINT = "It holds the speaker JW11 of the Wisconsin X-ray microbeam corpus."
# The ends of the training and tuning rows, as fractions of the file's 50,948 frames.
_JW11_SPLIT_FRACTIONS = (30_000 / 50_948, 41_000 / 50_948)


class XRMB(covary.DataSource):
    """The views `acoustic` and `articulatory` with a `label`, split as in the files or by speaker.

    Reads `XRMBf2KALDI_window7_single1.mat` and `XRMBf2KALDI_window7_single2.mat` from
    `$COVARY_DATA/xrmb`. TTIC distributes them at <https://ttic.edu/livescu/XRMB_data/full/>, with
    the permission of the corpus's author, John Westbury, and asks users to cite Wang, Arora and
    Livescu (SLT 2014) and Wang, Arora, Livescu and Bilmes (ICASSP 2015). The loader has been tested
    on synthetic files only.

    Args:
        fold: `None` keeps the files' split. A value from 0 to 5 follows section 4.2 of Wang,
            Arora, Livescu and Bilmes 2016, in which 12 speakers take no part in feature learning.
            They form six pairs: pair `fold` is `test`, the next pair is `tune`, and the other eight
            speakers are `evaluation_train`. The 12 are those of `tuneID` and `testID`. If those
            are fewer, the first speakers of `trainID` complete them, and are removed from `train`.
            The articulatory view is standardised by speaker, and the side column `group` is the
            speaker. Without `trainID`, the training rows are used as they are.
    """

    fold: Annotated[int, Field(ge=0, lt=_FOLD_COUNT)] | None = None

    def load(self) -> covary.Dataset:
        """Read the two files, and split their rows."""
        acoustic_path, articulatory_path = (
            require_file("xrmb", [f"XRMBf2KALDI_window7_single{view}.mat"], _SOURCE_HINT)
            for view in (1, 2)
        )

        def read_split(split: str) -> covary.Views:
            acoustic_name, *other_names, speaker_name = _VARIABLES[split]
            (acoustic,) = read_variables(acoustic_path, [acoustic_name])
            articulatory, labels = read_variables(articulatory_path, other_names)
            views = _make_views(f"XRMB's {split} rows", [acoustic, articulatory], labels)
            if self.fold is None:
                return views
            if (speakers := read_optional_variable(articulatory_path, speaker_name)) is None:
                return views
            views = covary.Views(views, side={"group": speakers.ravel().astype(np.int64)})
            normalise_by_speaker(views["articulatory"], views.side["group"])
            return views

        train, tune, test = map(read_split, _VARIABLES)
        if self.fold is not None:
            return _split_by_speaker(train, [tune, test], self.fold)
        return covary.Dataset(train, tune, test, n_components=112, evaluations=("neighbours",))


class XRMBSpeakerJW11(covary.DataSource):
    """The views `acoustic` and `articulatory` of XRMB's speaker JW11, with the phone as `label`.

    Reads `MFCC`, `X` and `P` from `$COVARY_DATA/xrmb/JW11[numfr1=7,numfr2=7].mat`. The first 30,000
    frames train, the next 11,000 tune and the last 9,948 test. Those are the sizes in section 4.4
    of Wang, Arora, Livescu and Bilmes 2016, which does not list its utterances. The corpus is by
    Westbury. The loader has been tested on synthetic files only.
    """

    def load(self) -> covary.Dataset:
        """Read the file, and split its frames in order, since adjacent windows overlap."""
        path = require_file("xrmb", [_JW11_FILE_NAME], _JW11_SOURCE_HINT)
        acoustic, articulatory, labels = read_variables(path, ["MFCC", "X", "P"])
        views = _make_views("JW11's frames", [acoustic.T, articulatory.T], labels)
        train_end, tune_end = (round(fraction * len(views)) for fraction in _JW11_SPLIT_FRACTIONS)
        train, tune, test = views[:train_end], views[train_end:tune_end], views[tune_end:]
        return covary.Dataset(train, tune, test, n_components=112, evaluations=("neighbours",))


def _split_by_speaker(
    train: covary.Views, heldout_splits: list[covary.Views], fold: int
) -> covary.Dataset:
    """Select the folds' speakers, preferring those of `heldout_splits`, and split them."""
    sources = [views for views in (*heldout_splits, train) if "group" in views.side]
    speakers = list(dict.fromkeys(s for views in sources for s in np.unique(views.side["group"])))
    fold_speakers = speakers[: 2 * _FOLD_COUNT]
    if "group" in train.side and (is_in_fold := np.isin(train.side["group"], fold_speakers)).any():
        train = train[~is_in_fold]
    if len(fold_speakers) < 2 * _FOLD_COUNT or not len(train):
        raise ValueError(
            f"fold={fold} needs {2 * _FOLD_COUNT} speakers besides those that learn the features, "
            f"and the variables trainID, tuneID and testID name {len(speakers)} in all. Omit fold "
            "to use the files' own split."
        )
    pairs = np.roll(np.reshape(fold_speakers, (_FOLD_COUNT, 2)), -fold, axis=0)
    test, tune, recogniser_train = (
        _select_speakers(sources, selected) for selected in (pairs[0], pairs[1], pairs[2:])
    )
    return covary.Dataset(
        train, tune, test, 70, evaluations=("recognition",), evaluation_train=recogniser_train
    )


def _select_speakers(sources: list[covary.Views], speakers: np.ndarray) -> covary.Views:
    """Concatenate the rows of `sources` whose `group` is among `speakers`."""
    masks = [np.isin(views.side["group"], speakers) for views in sources]

    def concatenate_rows(columns: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([column[mask] for column, mask in zip(columns, masks, strict=True)])

    return covary.Views(
        {name: concatenate_rows([views[name] for views in sources]) for name in _COLUMN_COUNTS},
        {name: concatenate_rows([v.side[name] for v in sources]) for name in ("label", "group")},
    )


def _make_views(description: str, matrices: list[np.ndarray], labels: np.ndarray) -> covary.Views:
    """Check the shapes of an acoustic and an articulatory matrix, and wrap them."""
    arrays = {}
    for (name, column_count), matrix in zip(_COLUMN_COUNTS.items(), matrices, strict=True):
        if matrix.shape != (expected_shape := (labels.size, column_count)):
            raise ValueError(
                f"{description} have {labels.size} labels, so their {name} view needs the shape "
                f"{expected_shape}, not {matrix.shape}. Check that the files are complete."
            )
        # MATLAB arrays are column-major, and training reads rows.
        arrays[name] = np.ascontiguousarray(matrix, np.float32)
    return covary.Views(arrays, side={"label": labels.ravel().astype(np.int64)})
