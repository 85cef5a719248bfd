"""English and German word vectors, paired by translation."""

from pathlib import Path
from warnings import warn

import numpy as np
from pydantic import PositiveInt

import covary
from covary_plugins.datasets.local_files import require_file
from covary_plugins.datasets.text_files import UnicodeErrors, read_records
from covary_plugins.datasets.word_vectors import find_word_indices, read_vectors

_VECTOR_SUFFIXES = (".npz", ".txt", ".txt.gz", ".vec", ".vec.gz")
_DEFAULT_FILE_NAMES = {
    "english": [f"en_vectors{suffix}" for suffix in _VECTOR_SUFFIXES],
    "german": [f"de_vectors{suffix}" for suffix in _VECTOR_SUFFIXES],
    "pairs": ["ding_en_de.tsv", "pairs.txt"],
}
_FOLD_COUNT = 10  # eight for training, and one each for tuning and test


class EnglishGerman(covary.DataSource):
    """Translation pairs as the views `english` and `german`, split 8 : 1 : 1 by German word.

    Follows section 4.3 of Wang, Arora, Livescu and Bilmes 2016. The side column `word` is the
    English word and `group` the German one. `lookup` contains every English word, paired or not.
    A word that has no vector is looked up again in lower case; pairs that still lack a vector are
    dropped with a warning.

    Args:
        english: File of English vectors: word2vec or GloVe text, which may be gzipped, or an `.npz`
            file with the arrays `words` and `vectors`. The default is `en_de/en_vectors.*` under
            `COVARY_DATA`.
        german: File of vectors in German or any other language, in the same formats. The default
            is `en_de/de_vectors.*`.
        pairs: File with an English and a German word on each line, separated by `|||`, a tab,
            `;`, `,` or a space. The default is `en_de/ding_en_de.tsv`.
        max_words: Number of vectors to read from the start of each file. `None` reads all.
        unicode_errors: How invalid UTF-8 in the vector files is decoded; word2vec truncates long
            tokens in the middle of a character. `"replace"` substitutes U+FFFD and warns,
            `"ignore"` drops the bytes, and `"strict"` raises a `ValueError`.
    """

    english: Path | None = None
    german: Path | None = None
    pairs: Path | None = None
    max_words: PositiveInt | None = None
    unicode_errors: UnicodeErrors = "replace"

    def load(self) -> covary.Dataset:
        """Read the three files, and split the pairs that have both vectors."""
        english_path, german_path, pairs_path = map(self._resolve_path, _DEFAULT_FILE_NAMES)
        pairs = _read_pairs(pairs_path)
        en_words, en_vectors = read_vectors(english_path, self.max_words, self.unicode_errors)
        de_words, de_vectors = read_vectors(german_path, self.max_words, self.unicode_errors)
        en_indices, de_indices = _find_pair_indices(pairs, en_words, de_words, pairs_path)
        words, groups = np.array(en_words, dtype=object), np.array(de_words, dtype=object)
        train, tune, test = (
            covary.Views(
                {"english": en_vectors[en_indices[rows]], "german": de_vectors[de_indices[rows]]},
                side={"word": words[en_indices[rows]], "group": groups[de_indices[rows]]},
            )
            for rows in _split_by_word(groups[de_indices])
        )
        return covary.Dataset(
            train,
            tune,
            test,
            n_components=min(128, en_vectors.shape[1], de_vectors.shape[1]),
            evaluations=("word_similarity", "phrase_similarity"),
            lookup=covary.Views({"english": en_vectors}, side={"word": words}),
        )

    def _resolve_path(self, option: str) -> Path:
        """Return the path in `option`, or else its default file under `COVARY_DATA`."""
        hint = f"The option {option} of en_de takes the path of another file."
        return getattr(self, option) or require_file("en_de", _DEFAULT_FILE_NAMES[option], hint)


def _read_pairs(path: Path) -> list[list[str]]:
    """Read the [English word, German word] pairs."""
    pairs = []
    for location, fields in read_records(path):
        if len(fields) != 2 or not fields[0]:
            raise ValueError(
                f"{location} has the fields {fields[:4]}. Expected an English and a German word, "
                "with the same separator as on the first line."
            )
        pairs.append(fields)
    return pairs


def _find_pair_indices(
    pairs: list[list[str]], en_words: list[str], de_words: list[str], path: Path
) -> np.ndarray:
    """Return the vocabulary indices, (2, n_pairs), of the distinct pairs that have both vectors."""

    def find_indices(en_column: int, de_column: int) -> np.ndarray:
        en_indices = find_word_indices((pair[en_column] for pair in pairs), en_words)
        de_indices = find_word_indices((pair[de_column] for pair in pairs), de_words)
        return np.column_stack([en_indices, de_indices])

    indices = find_indices(0, 1)
    complete_mask = (indices >= 0).all(axis=1)
    summary = f"{complete_mask.sum()} of the {len(pairs)} pairs in {path} have both vectors"
    swapped_count = (find_indices(1, 0) >= 0).all(axis=1).sum()
    if swapped_count > complete_mask.sum():
        raise ValueError(
            f"{summary}, and {swapped_count} would if swapped. Put the English word first."
        )
    if len(set(indices[complete_mask, 1])) < _FOLD_COUNT:
        raise ValueError(
            f"{summary}. The split needs at least {_FOLD_COUNT} distinct German words."
        )
    if not complete_mask.all():
        example = pairs[complete_mask.argmin()]
        warn(f"{summary}. The others, such as {example}, are dropped.", stacklevel=3)
    return np.array(list(dict.fromkeys(map(tuple, indices[complete_mask].tolist())))).T


def _split_by_word(words: np.ndarray) -> list[np.ndarray]:
    """Return shuffled training, tuning and test indices. Rows of one word share a split."""
    unique_words, word_indices = np.unique(words, return_inverse=True)
    rng = np.random.default_rng(0)
    folds = rng.permutation(len(unique_words))[word_indices] * _FOLD_COUNT // len(unique_words)
    return [rng.permutation(np.flatnonzero(mask)) for mask in (folds < 8, folds == 8, folds == 9)]
