"""The trials of the calibration study: one simulated sample, one fit and its outcomes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from math import sqrt
from typing import Any

import numpy as np

import covary
from benchmarks.dependent_data import SCENARIOS, SIGNAL_COLUMN_COUNT, Sample, simulate_sample

ALPHA = 0.05
# Trials alternate between these row counts and view widths. They have under 3, 3 to 10 and over 10
# rows per column, which the fits treat differently.
_SHAPES = ((90, 24), (120, 10), (160, 5))
_SIGNAL = 1.0
# Far fewer than the defaults, to keep a trial cheap. More splits make a test more conservative.
_PERMUTATION_COUNT, _SPLIT_COUNT, _RESAMPLE_COUNT = 99, 1, 50
_LINEAR_REFERENCE_ROWS, _NONLINEAR_REFERENCE_ROWS = 20_000, 800


@dataclass(frozen=True)
class Family:
    """The method that represents a family, and the views that it is given."""

    method: str
    view_count: int = 2
    is_linear: bool = True
    options: dict[str, Any] = field(default_factory=dict)


FAMILIES = {
    "linear": Family("CCA"),
    "multiview": Family("GCCA", 3),
    "covariance": Family("PLS"),
    "sparse": Family("SparseCCA"),
    "probabilistic": Family("ProbabilisticCCA"),
    "robust": Family("RobustCCA"),
    "factor": Family("GroupFactorAnalysis"),
    "regression": Family("PLSRegression"),
    "discriminant": Family("PLSDA", 3),
    "tensor": Family("TCCA", 3),
    "kernel": Family("KCCA", is_linear=False),
    "nonparametric": Family("NCCA", is_linear=False),
    "deep": Family(
        "DCCA",
        is_linear=False,
        options={"encoders": {"name": "mlp", "hidden": [32]}, "optimizer": {"epochs": 30}},
    ),
}


def draw_sample(
    family: str, scenario: str, signal: float, shape: tuple[int, int], trial: int
) -> Sample:
    """Simulate a family's views. For a classifier, the last view becomes two classes."""
    settings, (n_rows, width) = FAMILIES[family], shape
    sample = simulate_sample(
        scenario,
        n_rows,
        (width,) * settings.view_count,
        signal,
        np.random.default_rng([list(FAMILIES).index(family), SCENARIOS.index(scenario), trial]),
        is_skewed=family == "tensor",
        shares_scales=settings.is_linear,
    )
    if family != "discriminant":
        return sample
    *arrays, outcome = (np.asarray(view) for view in sample.views.values())
    totals = outcome[:, :SIGNAL_COLUMN_COUNT].sum(1)
    labels = np.where(np.isnan(totals), -1, totals > np.nanmedian(totals))
    return replace(sample, views=covary.Views(arrays, {**sample.views.side, "label": labels}))


def fit_sample(family: str, sample: Sample, n_components: int) -> Any:
    """Fit a family's method."""
    settings = FAMILIES[family]
    model = getattr(covary, settings.method)(
        n_components, missing=sample.missing, random_state=0, **settings.options
    )
    return model.fit(sample.views, sample_weight=sample.sample_weight)


def run_detection_trial(signal: float, family: str, scenario: str, trial: int) -> dict[str, float]:
    """Return whether any component holds, and whether `significance` rejects for the first."""
    sample = draw_sample(family, scenario, signal, _SHAPES[trial % len(_SHAPES)], trial)
    model = fit_sample(family, sample, n_components=2)
    table = covary.significance(
        model,
        sample.views,
        n_permutations=_PERMUTATION_COUNT,
        n_splits=None if family == "linear" else _SPLIT_COUNT,
        random_state=trial,
        sample_weight=sample.sample_weight,
    )
    return {
        "verdict": float(any(model.fitted_.verdict.holds)),
        "test": float(table["p_value"].iloc[0] <= ALPHA),
    }


def run_coverage_trial(family: str, scenario: str, trial: int) -> dict[str, float]:
    """Return whether the correlation's interval covers it, and the fraction of loadings covered."""
    sample = draw_sample(family, scenario, _SIGNAL, _SHAPES[-1], trial)
    intervals = covary.bootstrap(
        fit_sample(family, sample, n_components=1),
        sample.views,
        n_resamples=_RESAMPLE_COUNT,
        random_state=trial,
        sample_weight=sample.sample_weight,
    )
    correlation, loading = _compute_true_values(family, scenario)
    loadings = loading * (np.arange(_SHAPES[-1][1]) < SIGNAL_COLUMN_COUNT)
    tables = [table["component0"] for table in intervals.loadings.values()]
    return {
        "correlation": _compute_coverage(intervals.correlations, correlation),
        "loadings": float(np.mean([_compute_coverage(table, loadings) for table in tables])),
    }


STUDIES: dict[str, Callable[[str, str, int], dict[str, float]]] = {
    "false_positives": partial(run_detection_trial, 0.0),
    "power": partial(run_detection_trial, _SIGNAL),
    "coverage": run_coverage_trial,
}
"""By name, the function that runs a trial, given the family, the scenario and the trial's index."""


def _compute_coverage(intervals: Any, expected: float | np.ndarray) -> float:
    return float(((intervals["low"] <= expected) & (expected <= intervals["high"])).mean())


@cache
def _compute_true_values(family: str, scenario: str) -> tuple[float, float]:
    """Return the population's correlation, and the loading of a column that has the factor."""
    is_linear = FAMILIES[family].is_linear
    uses_covariance = is_linear and family not in ("robust", "tensor")
    is_normal = scenario not in ("heavy tails", "unequal variance", "sparse counts")
    if is_normal or (uses_covariance and scenario != "sparse counts"):
        # The best code is the sum of the columns that have the factor.
        shared_variance = SIGNAL_COLUMN_COUNT * _SIGNAL**2
        column_variance = 1 + _SIGNAL**2 + (scenario == "confounds")
        loading = sqrt((1 + shared_variance) / column_variance / SIGNAL_COLUMN_COUNT)
        return shared_variance / (1 + shared_variance), loading
    shape = (_LINEAR_REFERENCE_ROWS if is_linear else _NONLINEAR_REFERENCE_ROWS, _SHAPES[-1][1])
    train, test = (draw_sample(family, scenario, _SIGNAL, shape, 2**31 + i) for i in range(2))
    model = fit_sample(family, train, n_components=1)
    correlations = model.correlations_ if is_linear else model.correlations(test.views)
    loadings = [matrix[:SIGNAL_COLUMN_COUNT, 0] for matrix in model.loadings_.values()]
    return float(correlations[0]), float(np.mean(loadings))
