import numpy as np
import pytest

import covary
from covary_plugins.datasets.text_files import read_records

# English word n has the vector (n, 1), and translates to German word n // 2, which has (n // 2, 2).
PAIRS = [(f"e{n}", f"Dä{n // 2}") for n in range(60)]


@pytest.fixture
def load_dataset(tmp_path):
    (tmp_path / "en").write_text("".join(f"e{n} {n} 1\n" for n in range(70)))
    (tmp_path / "de").write_text("".join(f"dä{n} {n} 2\n" for n in range(30)), "utf-8")

    def write_and_load(pairs=PAIRS, line_format="{}\t{}\n", extra_text="", **options):
        (tmp_path / "pairs").write_text(
            "".join(line_format.format(*p) for p in pairs) + extra_text, "utf-8"
        )
        files = {"english": "en", "german": "de", "pairs": "pairs"}
        paths = {option: str(tmp_path / name) for option, name in files.items()}
        return covary.load_dataset("en_de", **paths, **options)

    return write_and_load


@pytest.mark.parametrize(
    "line_format", ["{}\t{}\n", "{} ||| {}\n", "{} {} \r\n", "{},{}\n", '"{}";"{}";;\n']
)
def test_pairs_are_aligned_and_a_german_word_stays_in_one_split(load_dataset, line_format):
    data = load_dataset(PAIRS + PAIRS[:5], line_format)
    splits = data.train, data.tune, data.test
    assert list(map(len, splits)) == [48, 6, 6]
    assert sum(len(set(rows.side["group"])) for rows in splits) == 30
    for rows in splits:
        indices = rows["english"][:][:, 0].astype(int)
        assert (rows["german"][:][:, 0] == indices // 2).all()
        assert list(rows.side["word"]) == [f"e{n}" for n in indices]
    assert list(data.lookup.side["word"]) == [f"e{n}" for n in range(70)]
    assert (data.lookup["english"][:][:, 0] == np.arange(70)).all()


def test_pairs_without_vectors_are_counted_and_dropped(load_dataset):
    with pytest.warns(UserWarning, match="60 of the 61 pairs.*'unknown'"):
        data = load_dataset(extra_text="unknown\tdä1\n")
    assert len(data.train) + len(data.tune) + len(data.test) == 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extra_text": "e1 dä1\n"}, "line 61 has the fields"),
        ({"line_format": "{}\t{}\t0.5\n"}, "line 1 has the fields"),
        ({"line_format": "{1}\t{0}\n"}, "60 would if swapped"),
        ({"line_format": "{}-{}\n"}, "line 1 cannot be split into fields"),
        ({"pairs": PAIRS[:4]}, "at least 10 distinct German words"),
        ({"pairs": []}, "0 of the 0 pairs"),
    ],
)
def test_invalid_pairs_files_are_rejected(load_dataset, options, message):
    with pytest.raises(ValueError, match=message):
        load_dataset(**options)


@pytest.mark.parametrize("separator", ["\t", " ||| "])
def test_punctuation_and_spaces_can_be_part_of_a_word(tmp_path, separator):
    pairs = [["well, yes", "na; ja"], ['"', '"'], [",", ","]]
    (tmp_path / "pairs").write_text("\n".join(map(separator.join, pairs)))
    assert [fields for _, fields in read_records(tmp_path / "pairs")] == pairs


def test_unicode_errors_applies_to_the_vector_files(load_dataset, tmp_path):
    with (tmp_path / "de").open("ab") as file:
        file.write(b"d\xc3 0 2\n")
    with pytest.warns(UserWarning, match="invalid UTF-8"):
        assert len(load_dataset().train) == 48
    with pytest.raises(ValueError, match="de is not UTF-8"):
        load_dataset(unicode_errors="strict")


def test_a_missing_file_is_named_with_the_option_that_replaces_it(tmp_path, monkeypatch):
    monkeypatch.setenv("COVARY_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"en_vectors\.npz.*option english"):
        covary.load_dataset("en_de")


def test_raw_vectors_match_reference_correlations(data_directory):
    scores = covary.evaluate(None, covary.load_dataset("en_de"))
    expected = {"ws353": 71.2, "ws_sim": 80.2, "ws_rel": 64.4, "rg65": 76.2, "mc30": 78.6}
    for name, value in (expected | {"mturk287": 69.3}).items():
        assert round(100 * scores[name], 1) == value
    assert [value for name, value in scores.items() if name.endswith("_coverage")] == [1] * 8
