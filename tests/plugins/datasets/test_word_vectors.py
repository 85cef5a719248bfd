import gzip

import numpy as np
import pytest

from covary_plugins.datasets.word_vectors import read_vectors

WORDS = ["at home", "nan", "1999", "größer", ". . .", "windows 7", "\xa0", "a\x85b", '"', "#", ","]
VECTORS = np.arange(3 * len(WORDS)).reshape(-1, 3) / 4 - 2
LINES = [" ".join([w, *map(str, v)]) for w, v in zip(WORDS, VECTORS, strict=True)]
GLOVE = "\n".join(LINES) + "\n"
WORD2VEC = f"{len(WORDS)} 3\n" + GLOVE.replace("\n", " \n")  # its writer ends a line with a space


@pytest.mark.parametrize("text", [GLOVE, WORD2VEC], ids=["glove", "word2vec"])
@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("plain.txt", str.encode),
        ("compressed.txt.gz", lambda text: gzip.compress(text.encode())),
        ("windows.txt", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
        ("blank.txt", lambda text: text.replace("\n", "\n\n").rstrip("\n").encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_format_gives_the_same_words_and_vectors(tmp_path, text, name, encode):
    (tmp_path / name).write_bytes(encode(text))
    words, vectors = read_vectors(tmp_path / name)
    assert words == WORDS
    assert (vectors == VECTORS).all()
    assert read_vectors(tmp_path / name, max_words=2)[0] == WORDS[:2]


def test_a_tab_delimits_a_word_that_ends_in_a_number(tmp_path):
    (path := tmp_path / "tabs.txt").write_text("web 2.0\t1 2\nnet\t3\t4\n")
    words, vectors = read_vectors(path)
    assert (words, vectors.tolist()) == (["web 2.0", "net"], [[1, 2], [3, 4]])


def test_a_repeated_word_keeps_its_first_vector(tmp_path):
    (path := tmp_path / "twice.txt").write_text("3 2\na 1 2\nb 3 4\na 5 6\n")
    with pytest.warns(UserWarning, match="repeats 1 of its words, such as 'a'"):
        words, vectors = read_vectors(path)
    assert (words, vectors.tolist()) == (["a", "b"], [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a 1 2\n\nb 3\nc 5 6\n", "line 3 has 1 values after 'b', not 2"),
        (b"a 1\nb 3 4\nc 5 6\n", "line 1 has 1 values after 'a', not 2"),
        (b"a 1 2\nb 0.5 3 4\nc 5 6\n", "line 2 has 3 values after 'b', not 2"),
        (b"2 2\na 0.1 0.2 0.3\nb 0.1 0.2 0.3\n", "line 2 has 3 values"),
        (b"a 1 2\nb 3,5 4\n", "line 2 must be a word and 2 numbers.*3,5"),
        (b"a 1 2\nb nan 4\n", "line 2 has NaN or infinity in the vector of 'b'"),
        (b"a 1 2\nb 1e99 4\n", "line 2 has NaN or infinity"),
        (b"3 2\na 1 2\nb 3 4\n", "has 2 vectors, but its header declares 3"),
        (b"1 2\na " + np.float32([1, 2]).tobytes(), "line 2 .*not a binary format"),
        (b"a\nb\n", "line 1 has 0 values after 'a', not a vector"),
        (b"", "contains no word vectors"),
    ],
)
def test_parse_errors_name_the_line(tmp_path, content, message):
    (path := tmp_path / "bad.txt").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad.txt.*{message}"):
        read_vectors(path)


def test_a_token_truncated_within_a_character_is_read(tmp_path):
    (path := tmp_path / "vectors.txt").write_bytes(b"2 2\ngr\xc3 1 2\ngr\xc3\xb6 3 4\n")
    with pytest.warns(UserWarning, match="invalid UTF-8.* 1 of its 2 words"):
        words, vectors = read_vectors(path)
    assert (words, vectors.tolist()) == (["gr\ufffd", "grö"], [[1, 2], [3, 4]])
    assert read_vectors(path, unicode_errors="ignore")[0] == ["gr", "grö"]
    with pytest.raises(ValueError, match=r"vectors\.txt is not UTF-8"):
        read_vectors(path, unicode_errors="strict")


def test_corrupt_archives_are_rejected(tmp_path):
    (tmp_path / "truncated.gz").write_bytes(gzip.compress(GLOVE.encode())[:-20])
    np.savez(tmp_path / "other.npz", x=VECTORS)
    np.savez(tmp_path / "short.npz", words=WORDS[1:], vectors=VECTORS)
    np.savez(tmp_path / "nan.npz", words=["a", "b"], vectors=[[1], [np.nan]])
    messages = {
        "truncated.gz": "not a valid gzip",
        "other.npz": "must contain the arrays",
        "short.npz": "words of shape",
        "nan.npz": "vector of 'b'",
    }
    for name, message in messages.items():
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            read_vectors(tmp_path / name)
