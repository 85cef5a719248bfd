"""A seeded slice of the calibration study, and the held-out correlations of noise."""

import numpy as np
import pytest
import torch
from benchmarks.calibration import append_trials, exceeds_alpha, format_table, read_records
from benchmarks.calibration_trials import STUDIES, draw_sample, fit_sample
from benchmarks.dependent_data import SCENARIOS

import covary
from covary.data.sampling_units import SamplingUnits
from covary.estimator.verdict import compute_verdict
from covary.solvers.records import Evidence


def count_holding_fits(family, scenario, signal, trial_count):
    shapes = [(90, 24), (120, 10), (160, 5)]
    samples = (draw_sample(family, scenario, signal, shapes[i % 3], i) for i in range(trial_count))
    return sum(any(fit_sample(family, sample, 2).fitted_.verdict.holds) for sample in samples)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_noise_rarely_holds_and_a_planted_factor_usually_does(scenario):
    assert not exceeds_alpha(count_holding_fits("linear", scenario, 0.0, 30), 30)
    assert count_holding_fits("linear", scenario, 1.0, 9) >= 3


@pytest.mark.parametrize(
    ("family", "scenario"),
    [("kernel", "independent"), ("sparse", "sparse counts"), ("tensor", "unequal variance")],
)
def test_searched_settings_do_not_make_noise_hold(family, scenario):
    assert not exceeds_alpha(count_holding_fits(family, scenario, 0.0, 6), 6)


def test_a_factor_model_of_noise_can_be_tested():
    assert STUDIES["false_positives"]("factor", "independent", 0) == {"verdict": 0, "test": 0}


def test_a_classifier_can_be_tested_where_columns_are_constant_in_a_fold():
    outcomes = STUDIES["false_positives"]("discriminant", "sparse counts", 2)
    assert outcomes == {"verdict": 0, "test": 0}


def test_the_study_resumes_from_its_file(tmp_path):
    path, cells = tmp_path / "trials.jsonl", [("coverage", "linear", "independent")]
    for max_trials in (2, 4):
        append_trials(path, cells, max_trials, seconds=60)
    records = read_records(path)
    assert [record["trial"] for record in records] == [0, 1, 2, 3]
    assert np.mean([record["outcomes"]["loadings"] for record in records]) > 0.8
    assert "| `CCA` | 4–4 |" in format_table("coverage", records)


def test_a_component_that_repeats_an_earlier_one_does_not_hold():
    rng = np.random.default_rng(0)
    factors, codes = rng.normal(size=(200, 2)), {}
    for view in "ab":
        noisy = factors + 0.5 * rng.normal(size=(200, 2))
        codes[view] = torch.from_numpy(noisy[:, [0, 0, 1]] + 0.05 * rng.normal(size=(200, 3)))
    weights, units = torch.full((200,), 1 / 200), SamplingUnits(np.arange(200))
    evidence = Evidence(torch.full((3,), 0.8), codes, weights, {}, units, [("a", "b")])
    assert compute_verdict(evidence).holds == [True, False, True]


def test_selecting_the_ridge_does_not_inflate_the_heldout_correlations():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(41), [40] + [2] * 40)
    correlations = []
    for _ in range(20):
        arrays = [
            rng.normal(size=(41, width))[groups] + 0.3 * rng.normal(size=(120, width))
            for width in (40, 30)
        ]
        model = covary.CCA(2).fit(covary.Views(arrays, {"group": groups}))
        correlations.append(model.heldout_correlations_)
    assert abs(np.mean(correlations)) < 0.095  # three standard errors; the best ridge has 0.15


@pytest.mark.parametrize(
    ("model", "value"),
    [(covary.KCCA(1, kernel="polynomial"), 6), (covary.CCA(1, ridge=0.1), 9999)],
)
def test_one_row_that_is_extreme_in_both_views_does_not_make_noise_hold(model, value):
    for seed in range(5):
        x, y = np.random.default_rng(seed).normal(size=(2, 80, 5))
        x[0] = y[0] = value
        assert not any(model.fit([x, y]).fitted_.verdict.holds)
        assert abs(model.heldout_correlations_[0]) < 0.4
