"""`covary transform` and `covary predict` write what the model's methods return."""

import json
import os
import signal
import subprocess
import sys
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import covary
from covary.io import writing


@pytest.fixture
def codes(mice, tmp_path):
    model = covary.CCA(2).fit(mice)
    model.save(tmp_path / "m.safetensors")
    return model.encode(mice)


def read_output(source):
    return pd.read_csv(source, dtype={"mouse": str}).set_index("mouse")


def test_all_views_are_joined_on_the_id_that_is_carried(covary_command, mice, codes):
    assert covary_command("transform m.safetensors lipid.csv gene.csv -o codes.csv").out == ""
    written = read_output("codes.csv")
    assert list(written.index) == list(mice["gene"].index)
    assert list(written)[1:3] == ["gene_component1", "lipid_component0"]
    assert_allclose(written, np.hstack([codes["gene"], codes["lipid"]]), atol=1e-12)


def test_the_second_view_alone_is_known_by_its_columns(covary_command, mice, codes):
    mice["lipid"].iloc[:1, ::-1].to_csv("new.csv")
    written = read_output(StringIO(covary_command("transform m.safetensors new.csv").out))
    assert_allclose(written, codes["lipid"][:1], atol=1e-12)


def test_a_bare_matrix_needs_its_view_s_name(covary_command, mice, codes):
    np.save("x.npy", mice["lipid"])
    assert "VIEW=x.npy" in covary_command("transform m.safetensors x.npy", status=1).err
    covary_command("transform m.safetensors lipid=x.npy -o z.npy")
    assert_allclose(np.load("z.npy"), codes["lipid"], atol=1e-12)


def test_a_row_with_a_missing_view_keeps_its_position(covary_command, mice):
    covary.CCA(2, missing="drop").fit(mice).save("m.safetensors")
    mice["lipid"][1:].to_csv("lipid.csv")
    written = read_output(
        StringIO(covary_command("transform m.safetensors gene.csv lipid.csv").out)
    )
    assert list(written.index) == list(mice["gene"].index)
    assert written.isna().sum(axis=1).tolist() == [2] + [0] * 79


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("m.safetensors gene=lipid.csv", "lacks the column 'g0'"),
        ("m.safetensors fat=lipid.csv", "no view 'fat'"),
        ("m.safetensors gene.csv -o gene.csv", "one of the inputs"),
        ("m.safetensors gene.csv -o codes.doc", "must end in"),
        ("gene.csv lipid.csv", "not a covary model"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(covary_command, codes, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = covary_command(f"transform {line}", status=1)
    assert message in result.err
    assert result.err.count("\n") == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_predict_writes_the_missing_view_under_its_column_names(covary_command, mice, codes):
    expected = covary.load("m.safetensors").predict({"gene": mice["gene"]})
    written = read_output(StringIO(covary_command("predict m.safetensors gene.csv").out))
    assert (list(written), list(written.index)) == (list(mice["lipid"]), list(mice["gene"].index))
    assert_allclose(written, expected, atol=1e-12)

    line = "predict m.safetensors gene.csv lipid.csv"
    assert "--target: gene, lipid" in covary_command(line, status=1).err
    records = json.loads(covary_command(f"{line} --target lipid --json").out)
    assert_allclose(pd.DataFrame(records).set_index("mouse"), expected, atol=1e-12)


@pytest.mark.parametrize("flag", ["--group", "--label", "--sample-weight", "--confounds"])
def test_predict_refuses_a_flag_that_it_would_ignore(covary_command, codes, flag):
    result = covary_command(f"predict m.safetensors gene.csv {flag} mouse", status=1)
    assert f"{flag} has no effect" in result.err


def test_sigterm_during_a_write_leaves_no_file(covary_command, codes, monkeypatch):
    def write_then_terminate(frame, path):
        path.write_text("partial")
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setitem(writing.WRITERS, ".csv", write_then_terminate)
    names, handler = sorted(os.listdir()), signal.getsignal(signal.SIGTERM)
    result = covary_command("transform m.safetensors gene.csv -o codes.csv", status=1)
    assert result.err == "covary: terminated\n"
    assert (sorted(os.listdir()), signal.getsignal(signal.SIGTERM)) == (names, handler)


def test_a_full_disk_gives_status_1_and_leaves_no_file(codes, tmp_path):
    pytest.importorskip("resource")
    script = (
        "import resource, sys; from covary.cli import main\n"
        "sys.dont_write_bytecode = True\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))\n"
        "for name in ('codes.h5', 'codes.h5ad'):\n"
        "    print(main(['transform', 'm.safetensors', 'gene.csv', '-o', name]))"
    )
    names = sorted(os.listdir(tmp_path))
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert (process.returncode, process.stdout) == (0, "1\n1\n")
    assert process.stderr.count("File too large") == 2
    assert sorted(os.listdir(tmp_path)) == names
