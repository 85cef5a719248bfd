"""The inference commands print what the same call in Python returns."""

import json
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import covary

FILES = "m.safetensors gene.csv lipid.csv --id mouse"


@pytest.fixture
def model(mice, tmp_path):
    model = covary.CCA(2).fit(mice)
    model.save(tmp_path / "m.safetensors")
    return model


@pytest.fixture
def sheet(mice, tmp_path):
    rng = np.random.default_rng(1)
    columns = {"cage": np.arange(80) // 2, "age": rng.normal(size=80), "sex": ["f", "m"] * 40}
    sheet = pd.DataFrame(columns | {"weight": rng.uniform(0.5, 2, 80)}, mice["gene"].index)
    sheet[::-1].to_csv(tmp_path / "sheet.csv")
    return sheet


def assert_records_equal(records, expected):
    pd.testing.assert_frame_equal(
        pd.DataFrame(records)[list(expected)], expected.reset_index(drop=True), check_dtype=False
    )


@pytest.mark.parametrize(
    ("words", "function_name", "options"),
    [
        (
            "significance --n-permutations 99 --seed 3",
            "significance",
            {"n_permutations": 99, "random_state": 3},
        ),
        ("significance --test wilks", "significance", {"test": "wilks"}),
        ("cross-validate --cv 4 --seed 3", "cross_validate", {"cv": 4, "random_state": 3}),
    ],
)
def test_table_and_json_match_the_function(
    covary_command, model, mice, words, function_name, options
):
    expected = getattr(covary, function_name)(model, mice, **options)
    assert_records_equal(json.loads(covary_command(f"{words} {FILES} --json").out), expected)
    assert f"{expected.iloc[0, 0]:.4g}" in covary_command(f"{words} {FILES}").out


def test_bootstrap_prints_correlations_and_loadings(covary_command, model, mice):
    expected = covary.bootstrap(model, mice, n_resamples=100, level=0.9, random_state=0)
    line = f"bootstrap {FILES} --n-resamples 100 --level 0.9 --seed 0"
    result = json.loads(covary_command(f"{line} --json").out)
    assert_records_equal(result["correlations"], expected.correlations)
    records = [row["component1"] for row in result["loadings"]["lipid"]]
    assert_records_equal(
        records, expected.loadings["lipid"]["component1"].rename_axis(None, axis=1)
    )
    assert f"{expected.loadings['lipid'].iloc[2, 1]:.4g}" in covary_command(line).out


def test_groups_and_confounds_reach_the_function(covary_command, model, mice, sheet):
    flags = "--group cage --confounds age,sex --drop weight --seed 0 --json"
    records = json.loads(covary_command(f"significance {FILES} sheet.csv {flags}").out)
    side = {"group": sheet["cage"], "confounds": sheet[["age", "sex"]]}
    expected = covary.significance(model, covary.Views(mice, side), random_state=0)
    assert_records_equal(records, expected)


def test_fit_and_transform_use_confounds(covary_command, mice, sheet):
    flags = "--confounds age,sex --drop cage,weight"
    covary_command(f"fit --method cca -o {FILES} sheet.csv {flags}")
    views = covary.Views(mice, {"confounds": sheet[["age", "sex"]]})
    expected = covary.CCA().fit(views)
    for words, codes in {
        f"sheet.csv {flags}": expected.encode(views),
        "--unadjusted": expected.encode(mice, unadjusted=True),
    }.items():
        covary_command(f"transform {FILES} {words} -o codes.npz")
        assert_allclose(np.load("codes.npz")["codes"], np.hstack([*codes.values()]), atol=1e-10)
    assert "removes confounds" in covary_command(f"transform {FILES}", status=1).err


def test_sample_weights_reach_each_function_in_row_order(covary_command, mice, sheet, monkeypatch):
    arguments = f"{FILES} sheet.csv --sample-weight weight --drop cage,age,sex"
    covary_command(f"fit --method cca -o {arguments}")
    model = covary.CCA().fit(mice, sample_weight=sheet["weight"].to_numpy())
    assert_allclose(covary.load("m.safetensors").correlations_, model.correlations_, rtol=1e-10)
    for command in ("significance", "bootstrap", "cross-validate", "report"):
        function = Mock(side_effect=ValueError("Stopped."))
        monkeypatch.setattr(covary, command.replace("-", "_"), function)
        covary_command(f"{command} {arguments}", status=1)
        assert_allclose(function.call_args.kwargs["sample_weight"], sheet["weight"])
