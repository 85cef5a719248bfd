"""Random tables round-trip in every format and layout, and random text never crashes a read."""

import csv
from pathlib import Path
from unittest.mock import patch

import anndata
import numpy as np
import pandas as pd
import pytest
import rdata
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from covary.io import delimited
from covary.io.reading import read_views

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
# Each example overwrites the same files, so it needs no new working directory.
shared_directory = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])

NAMES = st.text('bcé7 ,;"_-', max_size=5).map(lambda text: f"b{text}c")
IDS = NAMES | st.sampled_from(["007", "7", "NA", "1e3", "2024-01-02"])
VALUES = st.floats(-1e9, 1e9, width=32) | st.integers(-2000, 2000).map(float) | st.just(np.nan)


@st.composite
def tables(draw):
    ids = draw(st.lists(IDS, min_size=2, max_size=12, unique=True))
    names = draw(st.lists(NAMES, min_size=1, max_size=5, unique=True))
    values = draw(arrays(np.float64, (len(ids), len(names)), elements=VALUES))
    labels = draw(st.lists(st.sampled_from(["sun", "a, b"]), min_size=len(ids), max_size=len(ids)))
    return pd.DataFrame(values, pd.Index(ids, name="id"), names).assign(diet=labels)


def use_small_blocks(size):
    """Send even a short file through the parser of numeric blocks."""
    return patch.multiple(delimited, _HEAD_SIZE=1, _BLOCK_SIZE=size)


def assert_round_trip(views, table, rtol=0):
    expected = table.drop(columns="diet")
    assert (list(views.index), views.columns["t"]) == (list(table.index), list(expected))
    np.testing.assert_allclose(views["t"], expected, rtol=rtol)
    assert list(views.side["label"]) == list(table["diet"])


@settings(shared_directory, max_examples=50)
@given(
    table=tables(),
    notation=st.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|."]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(["", "Results\n", "\nResults\n\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    missing=st.sampled_from(["", "NA", "NaN"]),
    transpose=st.booleans(),
    block_size=st.sampled_from([1, 100]),
)
def test_text_round_trip(
    table, notation, encoding, line_end, title, quoting, missing, transpose, block_size
):
    sep, decimal = notation
    cells = table.map(lambda x: x if isinstance(x, str) else repr(x).replace(".", decimal))
    cells = cells.replace("nan", missing)
    text = (cells.T if transpose else cells).to_csv(sep=sep, quoting=quoting, index_label="id")
    Path("t.csv").write_text(f"{title}{text}\n", encoding, newline=line_end)
    options = {"id": "id", "label": "diet", "encoding": encoding, "skip_footer": 0}
    if transpose:
        options |= {"transpose": True, "skip_rows": title.count("\n")}
    assert_round_trip(read_views("t.csv", **options), table)
    with use_small_blocks(block_size):
        assert_round_trip(read_views("t.csv", sep=sep, **options), table)


def write_h5ad(table, path):
    values = table.drop(columns="diet")
    anndata.AnnData(values.to_numpy(), table[["diet"]], pd.DataFrame(index=values.columns)).write(
        path
    )


WRITERS = {
    "xlsx": pd.DataFrame.to_excel,
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "h5ad": write_h5ad,
    "rds": lambda table, path: rdata.write_rds(
        path, table.reset_index().astype({"id": object, "diet": object})
    ),
}


@pytest.mark.parametrize("suffix", WRITERS)
@shared_directory
@given(table=tables())
def test_binary_round_trip(suffix, table):
    Path(f"t.{suffix}").unlink(missing_ok=True)
    WRITERS[suffix](table, f"t.{suffix}")
    views = read_views(f"t.{suffix}", id="id", label="diet", skip_footer=0)
    assert_round_trip(views, table, rtol=1e-15 if suffix == "xlsx" else 0)  # it stores 16 digits


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "feather"])
@shared_directory
@given(table=tables())
def test_transposed_binary_round_trip(suffix, table):
    expected = table.drop(columns="diet")
    WRITERS[suffix](expected.T.rename_axis("id"), f"t.{suffix}")
    views = read_views(f"t.{suffix}", id="id", transpose=True, skip_footer=0)
    assert (list(views.index), views.columns["t"]) == (list(table.index), list(expected))
    np.testing.assert_allclose(views["t"], expected, rtol=1e-15 if suffix == "xlsx" else 0)


PLAIN_CELLS = ["1", "-2", "007", "0.5", "3e2", "", "NA"]
OTHER_CELLS = [
    *("id", "a", "y", "Total", "TRUE", "1.234", "1,234", "2,5", "(1)", "inf", "-", "1_0", " 4 "),
    *('"', '"5"', '"a,b"', '"c\nd"', "'=1", "é", "\0", "sep=;", "!Series_a", "Geneid", "1e999"),
]
OPTION_VALUES = {
    "id": ["id", "@1", "@-1"],
    "label": ["y", "@-1", "@1"],
    "drop": ["a", "@2", "*"],
    "decimal": [".", ","],
    "header": [False, True],
    "skip_rows": [0, 1, 20],
    "skip_footer": [0, 1, 20],
    "empty_rows": ["skip", "missing"],
    "transpose": [False, True],
}


def make_random_file(rng, sep):
    """Return a mostly regular table, with a few unusual cells and rows."""
    width, noise = rng.integers(1, 5), rng.choice([0, 0.05, 0.3])
    rows = [["id", "a", "b", "y"][:width]] if rng.random() < 0.8 else []
    for _ in range(rng.integers(8)):
        length = rng.integers(6) if rng.random() < noise else width
        pools = (OTHER_CELLS if rng.random() < noise else PLAIN_CELLS for _ in range(length))
        rows.append([pool[rng.integers(len(pool))] for pool in pools])
    return "".join(sep.join(row) + "\n" for row in rows)


def try_reading(paths, **options):
    try:
        views = read_views(paths, **options)
    except ValueError as error:
        assert not str(error).startswith("Cannot read"), "Another exception was wrapped."  # noqa: PT017
        return None
    index = None if views.index is None else list(views.index)
    return dict(views.items()), views.columns, index, {k: list(v) for k, v in views.side.items()}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(4))
def test_random_text_gives_one_table_or_a_value_error(seed):
    rng, table_count = np.random.default_rng(seed), 0
    for _ in range(150):
        sep = ",;\t "[rng.integers(4)]
        paths = ["t.txt", "u.txt"][: 1 + (rng.random() < 0.2)]
        for path in paths:
            Path(path).write_text(make_random_file(rng, sep), "utf-8")
        options = {
            name: values[rng.integers(len(values))]
            for name, values in OPTION_VALUES.items()
            if rng.random() < 0.15
        }
        try_reading(paths, **options)
        expected = try_reading(paths, sep=sep, **options)
        with use_small_blocks(int(rng.integers(1, 30))):
            actual = try_reading(paths, sep=sep, **options)
        context = f"{[Path(path).read_text('utf-8') for path in paths]} {options}"
        np.testing.assert_equal(actual, expected, err_msg=context)
        table_count += expected is not None
    assert table_count > 15  # otherwise few tables were compared
