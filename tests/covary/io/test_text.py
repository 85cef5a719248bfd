"""A text file gives the clean file's result, or an error with the argument that resolves it."""

import gzip
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from covary.io import delimited
from covary.io.reading import read_views

CLEAN = "id,a,b\n007,1.5,-2\n7,2500.25,4\nNA,0.125,6\n"
VALUES = [[1.5, -2], [2500.25, 4], [0.125, 6]]
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def read_text(tmp_path):
    def read_text(content, name="t.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_views(path, **options)

    return read_text


def assert_clean(views):
    assert_array_equal(views["t"], VALUES)
    assert list(views.index) == ["007", "7", "NA"]
    assert views.columns["t"] == ["a", "b"]


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("2500", "2.500"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("2500", "2\u00a0500"),
    "thousands commas": CLEAN.replace("2500.25", '"2,500.25"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "padding": CLEAN.replace(",", " , "),
    "empty rows": "\n" + CLEAN.replace("\nNA", "\n\n  \n,,\nNA") + ",,\n\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "separator after the rows only": "id,a,b\n" + CLEAN[7:].replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_reads_as_the_clean_file(read_text, content):
    assert_clean(read_text(content, id="id"))


@pytest.mark.parametrize("title", ["Results\n\n", "Results,,\n", "sep=,\n", "Trial\nMice\n"])
def test_a_title_is_skipped_with_a_warning(read_text, title):
    with pytest.warns(UserWarning, match="as a title"):
        assert_clean(read_text(title + CLEAN, id="id"))


@pytest.mark.parametrize("header", ['"","a","b"', "a,b"])
def test_row_names_from_r_are_ids(read_text, header):
    views = read_text(f'{header}\n"x",1,2\n"007",3,4\n')
    assert (list(views.index), views.columns["t"]) == (["x", "007"], ["a", "b"])
    assert_array_equal(views["t"], [[1, 2], [3, 4]])


def test_a_byte_order_mark_is_dropped_under_a_named_encoding(read_text):
    assert_clean(read_text("\ufeff" + CLEAN, id="id", encoding="utf-8"))


def test_spaces_separate_a_txt_file_and_gzip_is_opened(read_text):
    assert_clean(read_text(CLEAN.replace(",", "  "), "t.txt", id="id"))
    assert_clean(read_text(gzip.compress(CLEAN.encode()), "t.CSV.gz", id="id"))


AMBIGUOUS_FILES = {
    "no header": ("1,2\n3,4\n", "header=False", {"header": False}, [[1, 2], [3, 4]]),
    "numeric header": ("400,410\n3,4\n", "header=True", {"header": True}, [[3, 4]]),
    "first row with an error": ("#REF!,2\n3,4\n", "header=True", {"header": True}, [[3, 4]]),
    "first row missing": (
        "NA,NA\n3,4\n",
        "header=False",
        {"header": False},
        [[np.nan] * 2, [3, 4]],
    ),
    "thousands points": ("a;b\n1.234;5\n", "decimal=','", {"decimal": ","}, [[1234, 5]]),
    "three decimals": ("a;b\n1.234;5\n", "decimal='.'", {"decimal": "."}, [[1.234, 5]]),
    "points in tabs": (
        "a\tb\n1.234\t5\n987\t6\n",
        "decimal=",
        {"decimal": ","},
        [[1234, 5], [987, 6]],
    ),
    "thousands commas": ('a,b\n"1,234",5\n', "decimal='.'", {"decimal": "."}, [[1234, 5]]),
    "thousands by fractions": ("a;b\n1.234;0,5\n", "decimal=','", {"decimal": ","}, [[1234, 0.5]]),
    "one column of commas": ("a\n1,5\n7,25\n", "sep=';'", {"sep": ";"}, [[1.5], [7.25]]),
    "details above": (
        "By,me\nOn,Monday\na,b,c\n1,2,3\n",
        "skip_rows=2",
        {"skip_rows": 2},
        [[1, 2, 3]],
    ),
    "group names": ("x,,y,\na,b,c,d\n1,2,3,4\n", "skip_rows=1", {"skip_rows": 1}, [[1, 2, 3, 4]]),
    "a note below": ("a,b\n1,2\n3,4\nEnd\n", "skip_footer=1", {"skip_footer": 1}, [[1, 2], [3, 4]]),
    "named totals": (",a\nx,1\ny,2\nTotal,3\n", "skip_footer=1", {"skip_footer": 1}, [[1], [2]]),
    "bare totals": ("a\n1\n2\n4\n7\n", "skip_footer=1", {"skip_footer": 1}, [[1], [2], [4]]),
    "a sum by chance": (
        "a\n1\n2\n4\n7\n",
        "skip_footer=0",
        {"skip_footer": 0},
        [[1], [2], [4], [7]],
    ),
    "short header": ("a,b\n5,1,2\n9,3,4\n", "id='@1'", {"id": "@1"}, [[1, 2], [3, 4]]),
    "text column": ("n,a\nx,1\ny,2\n", "drop='n'", {"drop": "n"}, [[1], [2]]),
    "Latin-1": (
        "é,b\n1,2\n".encode("cp1252"),
        "encoding='cp1252'",
        {"encoding": "cp1252"},
        [[1, 2]],
    ),
    "UTF-16": (
        "a,b\n1,2\n".encode("utf-16"),
        "encoding='utf-16'",
        {"encoding": "utf-16"},
        [[1, 2]],
    ),
}


@pytest.mark.parametrize(
    ("content", "advice", "options", "values"), AMBIGUOUS_FILES.values(), ids=AMBIGUOUS_FILES
)
def test_the_error_names_the_option_that_resolves_it(read_text, content, advice, options, values):
    with pytest.raises(ValueError, match=advice):
        read_text(content)
    assert_array_equal(read_text(content, **options)["t"], values)


INVALID_FILES = {
    "short row": ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3 has 2 cells"),
    "long row": ("a,b\n1,2\n\n3,4,5\n6,7\n", "line 4 has 3 cells"),
    "long last row": ("a,b\n1,2\n3,4\n5,6,7\n", "line 4 has 3 cells"),
    "stray quote": ('a,b\n1,2\n"3,4\n5,6\n', "line 3 has a stray quote"),
    "spreadsheet error": ("a,b\n1,2\n3,#DIV/0!\n", "line 3, column 'b': '#DIV/0!'"),
    "underscore": ("a,b\n1,2\n3,1_2\n", "'1_2' is not a number"),
    "parenthesized negative": ("a,b\n1,(0.42)\n3,(2)\n", r"line 2, column 'b'.*accounting.*-0.42"),
    "trailing minus": ("a,b\n1,2\n3,0.42-\n", r"line 3, column 'b'.*accounting.*-0.42"),
    "percentages": (",a,b\nx,1,2%\ny,3,4%\n", "line 2, column 'b'.*Remove the symbols"),
    "separator in one row": ("a\n1\n2\n3\n4\n5\n6,7\n8\n", "line 7 has 2 cells"),
    "units": ("a,b\nkg,m\n1,2\n", "line 2.*units"),
    "two marks": ("a;b\n1.5;2.5\n3,5;4\n", "line 3.*another decimal mark"),
    "no ID": (",a\nx,1\n,2\n", "line 3 has no ID"),
    "no rows": ("a,b\n", "no rows"),
    "nothing": ("", "is empty"),
}


@pytest.mark.parametrize(("content", "message"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_an_invalid_file_is_refused_with_its_location(read_text, content, message):
    with pytest.raises(ValueError, match=message):
        read_text(content)


def test_three_decimals_need_no_flag_where_nothing_suggests_thousands(read_text):
    assert_array_equal(read_text("a\tb\n1.234\t5.678\n")["t"], [[1.234, 5.678]])
    assert_array_equal(read_text("a;b\n1,234;0,5\n")["t"], [[1.234, 0.5]])


def test_the_id_column_shows_that_a_row_of_numbers_is_the_header(read_text):
    assert read_text("id,400,410\nx,1,2\n", id="id").columns["t"] == ["400", "410"]


def test_missing_values_and_booleans(read_text):
    assert_array_equal(read_text("a,b,c\n,NA,1\n")["t"], [[np.nan, np.nan, 1]])
    assert_array_equal(read_text("a,b,c\nTRUE,n/a,false\n")["t"], [[1, np.nan, 0]])


def test_a_long_file_is_parsed_exactly(read_text):
    values = np.random.default_rng(0).lognormal(0, 20, size=(700, 3))
    lines = [";".join(map(repr, row)) for row in values.tolist()]
    content = "\n".join(["a;b;c", *lines])
    assert_array_equal(read_text(content)["t"], values)
    assert_array_equal(read_text(content.replace(".", ","))["t"], values)


def test_one_named_column_from_r_keeps_its_header():
    Path("subtype.csv").write_text('"","subtype"\n"y","Basal"\n"x","LumA"\n')
    Path("gene.csv").write_text('"","g"\n"x",1.5\n"y",2.5\n')
    assert list(read_views(["gene.csv", "subtype.csv"], label="subtype").side["label"]) == [
        "LumA",
        "Basal",
    ]


@pytest.mark.parametrize("preamble", ["sep=,", "Diets of the mice"])
def test_one_column_below_a_preamble(preamble):
    Path("gene.csv").write_text("g\n1.5\n2.5\n")
    Path("diet.csv").write_text(f"{preamble}\ndiet\nsun\nfish\n")
    with pytest.warns(UserWarning, match="as a title"):
        views = read_views(["gene.csv", "diet.csv"], label="diet")
    assert list(views.side["label"]) == ["sun", "fish"]


def test_labels_are_normalized_and_must_not_differ_only_by_case(read_text):
    views = read_text("x,diet\n1,cafe\u0301\n2,caf\u00e9\n", label="diet")
    assert set(views.side["label"]) == {"caf\u00e9"}
    with pytest.raises(ValueError, match=r"'Fish' and 'fish' of .*t\.csv"):
        read_text("x,diet\n1,Fish\n2,fish\n", label="diet")


def test_trailing_text_is_left_out_only_if_the_ids_are_known(read_text):
    content = "id,a,Remarks\n1,0.5,\n2,1.5,weighed twice\n"
    with pytest.warns(UserWarning, match="left out: Remarks"):
        assert read_text(content, id="id").columns["t"] == ["a"]
    with pytest.raises(ValueError, match="drop='Remarks'"):
        read_text(content)
    with pytest.raises(ValueError, match="'low' is not a number"):
        read_text("id,a,b\n1,0.5,2\n2,1.5,low\n", id="id")


def test_confounds_may_mix_categories_and_numbers(read_text):
    views = read_text("a,site,age\n0.5,x,30\n1.5,y,41.5\n", side={"confounds": ["site", "age"]})
    assert views.side["confounds"].tolist() == [["x", 30], ["y", 41.5]]


def make_long_lines(sep=","):
    values = np.random.default_rng(0).normal(size=(4000, 3))
    rows = [[repr(a), repr(b), f"{i:05}", repr(c)] for i, (a, b, c) in enumerate(values.tolist())]
    return values, [sep.join(row) for row in [["a", "b", "id", "c"], *rows]]


def test_ids_among_parsed_numbers_keep_their_leading_zeros(read_text):
    values, lines = make_long_lines()
    views = read_text("\n".join(lines), id="id")
    assert list(views.index) == [f"{index:05}" for index in range(4000)]
    assert_array_equal(views["t"], values)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1;2;x", "line 3991 has 3 cells"),
        ("1;2;x;3kg", "line 3991, column 'c': '3kg'"),
        ("1;2;x;3,5", "line 3991.*another decimal mark"),
    ],
)
def test_an_error_late_in_a_long_file_has_its_line(read_text, line, message):
    _, lines = make_long_lines(";")
    lines[3990] = line
    with pytest.raises(ValueError, match=message):
        read_text("\n".join(lines), id="id")


@pytest.mark.parametrize("shape", [(40_000, 50), (200, 10_000)])
def test_reading_allocates_under_twice_the_matrix(shape, monkeypatch):
    monkeypatch.setattr(delimited, "_MAX_THREADS", 1)
    line = ",".join(["-0.123456"] * shape[1])
    header = ",".join(f"x{index}" for index in range(shape[1]))
    Path("t.csv").write_text(f"{header}\n" + f"{line}\n" * shape[0])
    tracemalloc.start()
    try:
        matrix = read_views("t.csv")["t"]
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert matrix.shape == shape
    assert peak_bytes < 2 * matrix.nbytes


def test_progress_is_shown_on_request(capsys):
    Path("t.csv").write_text(CLEAN)
    read_views("t.csv", id="id")
    assert capsys.readouterr().err == ""
    read_views("t.csv", id="id", progress=True)
    assert "Reading t.csv" in capsys.readouterr().err
