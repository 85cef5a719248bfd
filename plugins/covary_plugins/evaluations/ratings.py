"""The base class of the evaluations that compare cosine similarities with human ratings."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.stats import spearmanr
from sklearn.preprocessing import normalize

import covary
from covary_plugins.datasets.word_vectors import find_word_indices

_MIN_PAIRS = 3  # two points always have the rank correlation ±1
_COSINE_DECIMALS = 12  # cosines that differ only by rounding error are ties
_NON_FINITE_VALUES = {"na", "n/a", "nan", "null", "inf", "infinity"}


class Rating(NamedTuple):
    """A similarity rating of two items. `words` has the first item's words, then the second's."""

    words: tuple[str, ...]
    value: float


class RatedSimilarity(covary.Evaluation):
    """Spearman's ρ between ratings of item pairs and the cosine similarities of their codes.

    An item's code is the sum of its words' codes.

    Args:
        avoid: Other rating evaluations, whose test words are also excluded from tuning.
    """

    mean_score_name: ClassVar[str]
    avoid: tuple[Any, ...] = ()

    @abstractmethod
    def read_ratings(self, tuning: bool) -> dict[str, list[Rating]]:
        """Read the tuning sets if `tuning`, and otherwise the test sets, keyed by score name."""

    def measure(
        self, encode: Callable[[covary.Views], np.ndarray], data: covary.Dataset
    ) -> dict[str, float]:
        """Return each rating set's ρ and coverage, and the mean ρ."""
        vocabulary = data.test if data.lookup is None else data.lookup
        if "word" not in vocabulary.side:
            raise ValueError(
                f"{self.label()} needs the side column 'word' in the data set's lookup or, if it "
                "has no lookup, in its test rows. Add that column, or use the data set en_de."
            )
        rating_sets = self._read_tuning_sets() if data.tuning else self.read_ratings(tuning=False)
        scores, coverages = {}, {}
        for name, ratings in rating_sets.items():
            words = (word for rating in ratings for word in rating.words)
            indices = find_word_indices(words, list(vocabulary.side["word"]))
            indices = indices.reshape(len(ratings), -1) if ratings else indices[:, None]
            # This depends only on the vocabulary, so every model is scored on the same pairs.
            covered_mask = (indices >= 0).all(axis=1)
            if (pair_count := covered_mask.sum()) < _MIN_PAIRS:
                raise ValueError(
                    f"Only {pair_count} of the {len(ratings)} usable pairs of {name} have vectors "
                    f"for all their words, and {_MIN_PAIRS} are required. Use a larger vocabulary, "
                    "or other sets."
                )
            unique_indices, inverse = np.unique(indices[covered_mask].ravel(), return_inverse=True)
            word_codes = encode(vocabulary[unique_indices])[inverse.reshape(pair_count, 2, -1)]
            values = np.array([rating.value for rating in ratings])[covered_mask]
            scores[name] = _compute_rank_correlation(word_codes.sum(axis=2), values)
            coverages[f"{name}_coverage"] = float(covered_mask.mean())
        return {self.mean_score_name: float(np.mean(list(scores.values()))), **scores, **coverages}

    def _read_tuning_sets(self) -> dict[str, list[Rating]]:
        """Read the tuning sets without the pairs that contain a test word, ignoring case."""
        test_words = {
            word.lower()
            for evaluation in (self, *map(RatedSimilarity.parse, self.avoid))
            for ratings in evaluation.read_ratings(tuning=False).values()
            for rating in ratings
            for word in rating.words
        }
        return {
            name: [r for r in ratings if test_words.isdisjoint(map(str.lower, r.words))]
            for name, ratings in self.read_ratings(tuning=True).items()
        }


def parse_rating(location: str, words: list[str], value_text: str) -> Rating:
    """Build a rating from the fields of the line at `location`.

    Raises:
        ValueError: If a word is empty, or `value_text` is not a finite number.
    """
    try:
        value = float(value_text)
    except ValueError:
        value = math.nan
    if not (math.isfinite(value) and all(words)):
        raise ValueError(
            f"{location} has the words {words} and the rating {value_text!r}. No word may be "
            "empty, and the rating must be a number such as 7.5."
        )
    return Rating(tuple(words), value)


def is_header(rating_field: str) -> bool:
    """Return whether the first line's rating field is a column name instead of a number."""
    return rating_field[:1].isalpha() and rating_field.lower() not in _NON_FINITE_VALUES


def _compute_rank_correlation(codes: np.ndarray, values: np.ndarray) -> float:
    """Compute ρ between `values` and the cosines of `codes`, of shape (n_pairs, 2, n_components).

    A zero code has the cosine 0, and constant cosines or values give ρ = 0.
    """
    cosines = (normalize(codes[:, 0]) * normalize(codes[:, 1])).sum(axis=1).round(_COSINE_DECIMALS)
    return float(spearmanr(cosines, values)[0]) if np.ptp(cosines) and np.ptp(values) else 0.0
