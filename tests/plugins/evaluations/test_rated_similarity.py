from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cosine

import covary
from covary import testing

RNG = np.random.default_rng(0)
VECTORS = {f"w{n}": RNG.normal(size=4) * (1 + n % 5) for n in range(40)}


def make_ratings(first, last, size, rating_count=12):
    """Return ratings, with ties, of `size` words from a range of the vocabulary."""
    rng = np.random.default_rng(first + size)
    words = list(VECTORS)[first:last]
    return [
        (*rng.choice(words, size, replace=False).tolist(), int(rng.integers(1, 8)))
        for _ in range(rating_count)
    ]


TEST, TUNE = make_ratings(0, 10, 2), make_ratings(20, 30, 2)
PHRASES = {
    "adjectivenouns": make_ratings(10, 15, 4),
    "verbobjects": make_ratings(15, 20, 4),
    "compoundnouns": make_ratings(30, 40, 4),
}


def compute_expected_rho(ratings, get_code=VECTORS.get):
    cosines = []
    for *words, _ in ratings:
        half = len(words) // 2
        cosines.append(
            1 - cosine(sum(map(get_code, words[:half])), sum(map(get_code, words[half:])))
        )
    ranks = pd.DataFrame(
        {"cosine": np.round(cosines, 9), "rating": [r[-1] for r in ratings]}
    ).rank()
    return pytest.approx(np.corrcoef(ranks.T)[0, 1])


def write_ratings(path, ratings, line_format="{}\t{}\t{}\n", header=""):
    path.write_text(header + "".join(line_format.format(*rating) for rating in ratings), "utf-8")
    return path


def write_phrases(path, phrases=PHRASES, line_format="p1 {} {} {} {} {} {}\n", header=""):
    return write_ratings(
        path, [(kind, *r) for kind in phrases for r in phrases[kind]], line_format, header
    )


@pytest.fixture
def data():
    lookup = covary.Views({"a": np.array(list(VECTORS.values()))}, {"word": list(VECTORS)})
    rng = np.random.default_rng(1)
    pairs = covary.Views({view: rng.normal(size=(90, 4)) for view in "ab"})
    return covary.Dataset(pairs[:50], pairs[50:70], pairs[70:], 2, lookup=lookup)


@pytest.fixture
def words(tmp_path):
    files = {"sets": {"test": write_ratings(tmp_path / "test", TEST)}}
    files["tuning_sets"] = {"tune": write_ratings(tmp_path / "tune", TUNE)}
    return {"name": "word_similarity", **files}


@pytest.fixture
def phrases(tmp_path):
    return {"name": "phrase_similarity", "file": write_phrases(tmp_path / "phrases")}


def test_scores_are_rank_correlations_of_the_cosines_of_summed_codes(data, words, phrases):
    model = covary.FKCCA(3, rank=20, width=3, ridge=0.1, random_state=0).fit(data.train)
    codes = dict(zip(VECTORS, model.transform(data.lookup), strict=True))
    for fitted, get_code in [(None, VECTORS.get), (model, codes.get)]:
        scores = covary.evaluate(fitted, data, [words, phrases])
        assert scores["test"] == scores["word_similarity"] == compute_expected_rho(TEST, get_code)
        assert scores["an"] == compute_expected_rho(PHRASES["adjectivenouns"], get_code)
        assert scores["vn"] == compute_expected_rho(PHRASES["verbobjects"], get_code)
        assert scores["phrase_similarity"] == pytest.approx((scores["an"] + scores["vn"]) / 2)
        assert not {"nn", "tune"} & set(scores)


def test_coverage_counts_missing_words_and_lookup_falls_back_to_lower_case(data, words):
    capitals = [(a.upper(), b, value) for a, b, value in TEST]
    write_ratings(words["sets"]["test"], capitals + [("w1", "unknown", 5)] * 4)
    scores = covary.evaluate(None, data, words)
    assert (scores["test"], scores["test_coverage"]) == (compute_expected_rho(TEST), 0.75)


def test_constant_codes_have_full_coverage_and_zero_correlation(data, words):
    for value in (0.0, 1.0):
        lookup = covary.Views({"a": np.full((40, 4), value)}, data.lookup.side)
        scores = covary.evaluate(None, replace(data, lookup=lookup), words)
        assert (scores["test"], scores["test_coverage"]) == (0, 1)


def test_tuning_excludes_every_test_word(data, words, phrases):
    first, second, _ = TEST[0]
    leaks = [(second, first, 7), ("w25", first.upper(), 1)]
    in_phrases = [("w12", "w25", 7)]
    write_ratings(words["tuning_sets"]["tune"], TUNE + leaks + in_phrases)
    scores = covary.evaluate(None, data, words, split="tune")
    assert scores["tune"] == scores["word_similarity"] == compute_expected_rho(TUNE + in_phrases)
    assert "test" not in scores
    scores = covary.evaluate(None, data, words | {"avoid": [phrases]}, split="tune")
    assert scores["tune"] == compute_expected_rho(TUNE)

    nouns = PHRASES["compoundnouns"]
    write_phrases(phrases["file"], PHRASES | {"compoundnouns": [*nouns, ("w12", *nouns[0][1:])]})
    scores = covary.evaluate(None, data, phrases, split="tune")
    assert scores == {
        "phrase_similarity": compute_expected_rho(nouns),
        "nn": compute_expected_rho(nouns),
        "nn_coverage": 1,
    }


@pytest.mark.parametrize(
    ("name", "file", "line_format", "header"),
    [
        ("ws353", "combined.csv", "{},{},{}\r\n", "\ufeffWord 1,Word 2,Human (mean)\r\n"),
        ("ws353", "combined.tab", "{}\t{}\t{}\t3\t9\t\n", "Word 1\tWord 2\tHuman (mean)\t1\t2\t\n"),
        ("men", "MEN_dataset_natural_form_full", "{} {} {}.000000\n", ""),
        ("mturk287", "Mtruk.csv", "{},{},{}\n", ""),
        ("rg65", "EN-RG-65.txt", "{}\t{}\t{}\n", "# A comment, with a comma\n"),
        ("simlex999", "SimLex-999.txt", "{}\t{}\tA\t{}\t2\n", "word1\tword2\tPOS\tSimLex999\tQ\n"),
    ],
)
def test_word_sets_are_read_as_published(
    data, tmp_path, monkeypatch, name, file, line_format, header
):
    monkeypatch.setenv("COVARY_DATA", str(tmp_path))
    write_ratings(tmp_path / file, TEST, line_format, header)
    scores = covary.evaluate(None, data, {"name": "word_similarity", "sets": [name]})
    assert (scores[name], scores[f"{name}_coverage"]) == (compute_expected_rho(TEST), 1)


def test_phrases_are_read_as_published_with_a_group_and_the_noun_first(data, phrases):
    header = "participant type group w1 w2 w3 w4 rating\n"
    write_phrases(phrases["file"], line_format="p1 {0} 2 {2} {1} {4} {3} {5}\n", header=header)
    assert covary.evaluate(None, data, phrases)["vn"] == compute_expected_rho(
        PHRASES["verbobjects"]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("w1\tw2\t7,5\n", "line 1 .* the rating '7,5'"),
        ("w1\tw2\tNA\nw1\tw3\t2\n", "line 1 .* the rating 'NA'"),
        ("w1\tw2\t1\nw1\tw3\tnan\n", "line 2 .* the rating 'nan'"),
        ("w1\tw2\t1\nw1 w3 2\n", "line 2 has the fields"),
        ("w1 w2 1\nw1 w3 7 2\n", "line 2 has the fields"),
        ("x\ty\t1\nw1\tw2\t2\n", "Only 1 of the 2 usable pairs of test"),
        ("", "Only 0 of the 0"),
    ],
)
def test_invalid_word_ratings_are_rejected(data, words, text, message):
    words["sets"]["test"].write_text(text)
    with pytest.raises(ValueError, match=message):
        covary.evaluate(None, data, words)


@pytest.mark.parametrize("record", ["p1 adverbs a b c d 1", "p1 verbobjects 2 a b c 1 1"])
def test_invalid_phrase_ratings_are_rejected(data, phrases, record):
    phrases["file"].write_text(f"p1 verbobjects a b c d 1\n{record}\n")
    with pytest.raises(ValueError, match="line 2 has the fields"):
        covary.evaluate(None, data, phrases)


def test_without_a_lookup_words_are_found_among_the_test_rows(data, words, phrases):
    for evaluation in (words, phrases):
        testing.check_evaluation(evaluation, replace(data, test=data.lookup, lookup=None))
        with pytest.raises(ValueError, match="side column 'word'"):
            covary.evaluate(None, replace(data, lookup=None), evaluation)
