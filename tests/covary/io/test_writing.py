"""Written codes round-trip, text is never a formula, and writes are atomic."""

import csv
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from covary.io import writing
from covary.io.reading import read_views
from covary.io.writing import WRITERS, write_table

CODES = np.arange(14).reshape(7, 2) % 5 / 8 - 0.25
IDS = pd.Index(["007", "NA", "=1+1", "@Zoë, x", "-5", "'=x", "#N/A"], name="id")


@pytest.mark.parametrize("suffix", [suffix for suffix in WRITERS if suffix != ".npy"])
def test_codes_and_ids_read_back(suffix):
    ids = IDS.drop("'=x").append(pd.Index(["x"], name="id")) if suffix == ".xlsx" else IDS
    write_table(f"codes{suffix}", {"gene": CODES}, index=ids)
    views = read_views({"z": f"codes{suffix}"}, id="id", transpose=False)
    assert_array_equal(views["z"][:], CODES)
    assert list(views.index) == list(ids)
    assert [path.name for path in Path().iterdir()] == [f"codes{suffix}"]


@pytest.mark.parametrize("suffix", WRITERS)
def test_codes_without_ids_read_back(suffix):
    write_table(f"codes{suffix.upper()}", CODES)
    views = read_views({"z": f"codes{suffix.upper()}"}, transpose=False)
    assert_array_equal(views["z"][:], CODES)


def test_npy_warns_that_it_omits_ids():
    with pytest.warns(UserWarning, match="IDs"):
        write_table("codes.npy", CODES, index=IDS)


def test_csv_holds_no_formula():
    write_table("codes.csv", {"=view": CODES}, index=IDS.rename("+id"))
    header, *rows = csv.reader(Path("codes.csv").read_text("utf-8").splitlines())
    assert header == ["'+id", "'=view_component0", "'=view_component1"]
    assert [row[0] for row in rows] == ["007", "NA", "'=1+1", "'@Zoë, x", "-5", "''=x", "#N/A"]
    assert rows[0][1] == "-0.25"


def test_xlsx_holds_names_and_ids_as_text():
    write_table("codes.xlsx", CODES, index=IDS, columns=["=a", "b"])
    sheet = openpyxl.load_workbook("codes.xlsx").active
    assert [cell.value for cell in sheet["A"]] == ["id", *IDS]
    assert {cell.data_type for cell in (*sheet["A"], *sheet[1])} == {"s"}


def test_a_failed_write_leaves_the_old_file(monkeypatch):
    def write_partially(frame, path):
        path.write_text("half")
        raise OSError("disk full")

    Path("codes.csv").write_text("old")
    monkeypatch.setitem(writing.WRITERS, ".csv", write_partially)
    with pytest.raises(OSError, match="disk full"):
        write_table("codes.csv", CODES)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"codes.csv": "old"}


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("in.npz", "one of the inputs"),
        ("link.npz", "one of the inputs"),
        ("codes.doc", "must end in"),
        ("nowhere/codes.csv", "nowhere does not exist"),
        (".", "not a plain file"),
    ],
)
def test_an_invalid_path_is_refused(path, message):
    np.savez("in.npz", X=CODES)
    Path("link.npz").symlink_to("in.npz")
    with pytest.raises(ValueError, match=message):
        write_table(path, CODES, inputs={"gene": "in.npz:X"})


def test_ids_must_fit_the_codes():
    with pytest.raises(ValueError, match=r"shape \(7, 2\)"):
        write_table("codes.csv", CODES, index=["a"])
