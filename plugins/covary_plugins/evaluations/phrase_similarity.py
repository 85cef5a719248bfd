"""Rank correlation between cosine similarities and human ratings of two-word phrases."""

from pathlib import Path

from covary_plugins.datasets.local_files import require_file
from covary_plugins.datasets.text_files import read_records
from covary_plugins.evaluations.ratings import RatedSimilarity, Rating, is_header, parse_rating

_SCORE_NAMES = {"adjectivenouns": "an", "verbobjects": "vn", "compoundnouns": "nn"}
_FILE_NAMES = ["ratings.txt", "phrase_similarity_ratings.txt"]
_SOURCE_HINT = "It contains the phrase similarity ratings of Mitchell and Lapata 2010."


class PhraseSimilarity(RatedSimilarity):
    """Spearman's ρ between Mitchell and Lapata's ratings of phrase pairs and their cosines.

    A phrase's code is the sum of its two words' codes, and each participant's rating is one
    observation. The scores are `an` (adjective-noun), `vn` (verb-object) and their mean,
    `phrase_similarity`. `an_coverage` and `vn_coverage` are the fractions of ratings whose words
    all have vectors. With `split="tune"`, `nn` (noun-noun) is scored instead, without the pairs
    that share a word with `an` or `vn`.

    Args:
        file: File whose lines have a participant, the phrase type, an optional group, four words
            and a rating. The default is `phrasesim/ratings.txt` under `COVARY_DATA`.
        avoid: Other rating evaluations, whose test words are also excluded from tuning.
    """

    mean_score_name = "phrase_similarity"
    file: Path | None = None

    def read_ratings(self, tuning: bool) -> dict[str, list[Rating]]:
        """Read the set `nn` if `tuning`, and otherwise the sets `an` and `vn`."""
        ratings: dict[str, list[Rating]] = {name: [] for name in _SCORE_NAMES.values()}
        path = self.file or require_file("phrasesim", _FILE_NAMES, _SOURCE_HINT)
        field_count = None
        for index, (location, fields) in enumerate(read_records(path)):
            if index == 0 and is_header(fields[-1]):
                continue
            field_count = field_count or len(fields)
            has_valid_length = len(fields) == field_count and field_count in (7, 8)
            if not has_valid_length or fields[1] not in _SCORE_NAMES:
                raise ValueError(
                    f"{location} has the fields {fields[:9]}. Expected a participant, one of "
                    f"{', '.join(_SCORE_NAMES)}, a group on all lines or none, four words and a "
                    "rating."
                )
            rating = parse_rating(location, fields[-5:-1], fields[-1])
            ratings[_SCORE_NAMES[fields[1]]].append(rating)
        return {name: ratings[name] for name in (["nn"] if tuning else ["an", "vn"])}
