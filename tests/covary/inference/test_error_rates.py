"""Error rates on simulated samples.

The tests draw few samples. Run as a script, with a study's name and a number of samples, this
prints the figures of docs/significance.md.
"""

import sys
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pytest
from scipy import signal, stats

import covary


@dataclass
class Sample:
    arrays: list
    side: dict = field(default_factory=dict)
    weights: np.ndarray | None = None

    def call_function(self, function, model, **options):
        if any(np.isnan(array).any() for array in self.arrays):
            model.set_params(missing="impute")
        views = covary.Views(self.arrays, self.side)
        return function(model, views, sample_weight=self.weights, **options)


def simulate_sample(seed, n_rows, widths, strengths=(), transforms=()):
    """Add factor k to column k of unit noise, and the first column to the last; then transform."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(n_rows, len(strengths))) * strengths
    sample = Sample([rng.normal(size=(n_rows, width)) for width in widths])
    for array in sample.arrays:
        array[:, : len(strengths)] += factors
        array[:, -1] += array[:, 0]
    for transform in transforms:
        transform(sample, rng, n_rows)
    return sample


def add_confounds(sample, rng, n_rows, count=8):
    confounds = sample.side["confounds"] = rng.normal(size=(n_rows, count))
    sample.arrays = [a + confounds @ rng.normal(size=(count, a.shape[1])) for a in sample.arrays]


def add_groups(sample, rng, n_rows, sizes=(4,), std=2, is_shared=False):
    """Give each group its own means. The last of `sizes` repeats until the rows run out."""
    groups = np.repeat(np.arange(n_rows), np.pad(sizes, (0, n_rows - len(sizes)), "edge"))[:n_rows]
    max_width = max(array.shape[1] for array in sample.arrays)
    means = std * rng.normal(size=(len(sample.arrays), n_rows, max_width))
    sample.side["group"] = groups
    for index, array in enumerate(sample.arrays):
        array += means[0 if is_shared else index, groups, : array.shape[1]]


def add_group_coefficients(sample, rng, n_rows):
    groups, times = np.divmod(np.arange(n_rows), 6)
    sample.side["group"] = groups
    for array in sample.arrays:
        array += times[:, None] * rng.normal(size=array.shape)[groups]


def add_autocorrelation(sample, rng, n_rows, coefficient=0.7):
    for array in sample.arrays:
        array[1:] *= np.sqrt(1 - coefficient**2)  # so that the series is stationary
        array[:] = signal.lfilter([1], [1, -coefficient], array, axis=0)


def duplicate_rows(sample, rng, n_rows):
    indices = rng.integers(n_rows // 2, size=n_rows)
    sample.arrays = [array[indices] for array in sample.arrays]


def scale_rows(sample, rng, n_rows):
    scales = np.exp(0.5 * rng.normal(size=(n_rows, 1)))
    sample.arrays = [array * scales for array in sample.arrays]


def add_noisy_site(sample, rng, n_rows):
    sites = sample.side["confounds"] = np.resize(list("abcd"), n_rows)
    sample.arrays = [array * np.where(sites == "d", 2, 1)[:, None] for array in sample.arrays]


def add_weights(sample, rng, n_rows):
    sample.weights = rng.exponential(size=n_rows)


def mask_entries(sample, rng, n_rows, row_fraction=0.3, entry_fraction=0.7):
    """Remove entries from the same rows of every view."""
    is_incomplete = rng.random((n_rows, 1)) < row_fraction
    for array in sample.arrays:
        array[is_incomplete & (rng.random(array.shape) < entry_fraction)] = np.nan


def mask_views(sample, rng, n_rows):
    """Remove one view from two thirds of the rows."""
    missing_views = rng.integers(len(sample.arrays), size=n_rows)
    for index, array in enumerate(sample.arrays):
        array[(missing_views == index) & (rng.random(n_rows) < 2 / 3)] = np.nan


def get_upper_bound(rate, count):
    """Return the observed rate that a true `rate` exceeds in one of a hundred simulations."""
    return stats.binom.ppf(0.99, count, rate) / count


TALL, WIDE = (120, (6, 5)), (120, (50, 40))
UNEQUAL_GROUPS = partial(add_groups, sizes=(40, 2), std=3)
DEPENDENCIES = {
    "independent": [],
    "confounds": [add_confounds],
    "within groups": [partial(add_groups, is_shared=True)],
    "between unequal groups": [UNEQUAL_GROUPS],
    "four groups": [partial(add_groups, sizes=(30,), std=1, is_shared=True)],
    "group coefficients": [add_group_coefficients],
    "duplicates": [duplicate_rows],
    "autocorrelated": [add_autocorrelation],
    "row scales": [scale_rows],
    "noisy site": [add_noisy_site],
    "weights": [add_weights],
    "missing entries": [mask_entries],
    "missing entries, confounds": [partial(add_confounds, count=1), mask_entries],
}


def measure_rejections(name, count, shape=TALL, strengths=(), method=covary.CCA, **options):
    """Return how often each component has p <= 0.05. All but the last are real."""
    options |= {"n_permutations": 99, "exchange": "between" if "between" in name else "within"}
    model, rejections = method(len(strengths) + 1, ridge=1.0), []
    for seed in range(count):
        sample = simulate_sample(seed, *shape, strengths, DEPENDENCIES[name])
        table = sample.call_function(
            covary.significance, model, random_state=seed + count, **options
        )
        rejections.append(table.p_value <= 0.05)
    return np.mean(rejections, axis=0)


COVERAGE_CASES = {  # the rows, widths, strengths and transforms
    "tall": (200, (5, 4), (2, 1), []),
    "small": (40, (5, 4), (2,), []),
    "tied": (200, (5, 4), (1.3, 1.2), []),
    "duplicates": (200, (5, 4), (2,), [duplicate_rows]),
    "autocorrelated": (300, (5, 4), (2,), [add_autocorrelation]),
    "weights": (200, (5, 4), (2,), [add_weights]),
    "missing views": (300, (5, 4), (2,), [mask_views]),
    "missing entries": (
        300,
        (5, 4),
        (2,),
        [partial(mask_entries, row_fraction=1, entry_fraction=0.25)],
    ),
    "noise": (100, (5, 4), (0,), []),
}


def measure_coverage(name, count, n_resamples=200, method=covary.CCA, n_components=None):
    """Return the coverage of the correlations, of a nonzero loading and of the zero loadings."""
    strengths = np.array(COVERAGE_CASES[name][2], dtype=float)[:n_components]
    correlations, covered = strengths**2 / (1 + strengths**2), []
    for seed in range(count):
        sample, model = simulate_sample(seed, *COVERAGE_CASES[name]), method(len(strengths))
        intervals = sample.call_function(
            covary.bootstrap, model, n_resamples=n_resamples, random_state=seed
        )
        bounds = intervals.loadings["view0"]["component0"]
        loading = np.copysign(np.sqrt(1 - 1 / (2 + strengths[0] ** 2)), bounds.estimate[0])
        pairs = (
            (intervals.correlations, correlations),
            (bounds.iloc[-1], loading),
            (bounds[1:-1], 0),
        )
        covered.append([np.mean((b.low <= true) & (true <= b.high)) for b, true in pairs])
    return np.mean(covered, axis=0)


NOISE_CASES = {  # the rows, widths, transforms and cv
    "leave one out": (30, (5, 4), [], "loo"),
    "wide": (30, (60, 50), [], 5),
    "unequal groups": (120, (40, 30), [UNEQUAL_GROUPS], 5),
    "duplicates": (120, (60, 50), [duplicate_rows], 5),
    "autocorrelated": (120, (50, 40), [add_autocorrelation], 5),
    "confounds": (60, (50, 40), [add_confounds], 5),
}


def measure_heldout_bias(name, count):
    """Return the mean of the first held-out correlation on noise, and its standard error."""
    n_rows, widths, transforms, cv = NOISE_CASES[name]
    samples = (simulate_sample(seed, n_rows, widths, (), transforms) for seed in range(count))
    model = covary.CCA(2, ridge=0.1)
    values = [
        sample.call_function(covary.cross_validate, model, cv=cv).heldout[0] for sample in samples
    ]
    return np.array([np.mean(values), stats.sem(values)])


@pytest.mark.parametrize("name", list(DEPENDENCIES)[1:])
def test_stepwise_test_keeps_its_level_on_dependent_rows(name):
    assert measure_rejections(name, 25, (120, (16, 12)))[0] <= get_upper_bound(0.05, 25)


@pytest.mark.parametrize("name", ["confounds", "within groups", "autocorrelated"])
def test_stepwise_test_finds_a_real_component_and_keeps_its_level_after_it(name):
    power, false_positive_rate = measure_rejections(name, 25, strengths=(3,))
    assert power > 0.9
    assert false_positive_rate <= get_upper_bound(0.05, 25)


@pytest.mark.parametrize("name", ["four groups", "autocorrelated", "duplicates"])
def test_holdout_test_finds_a_real_component_and_keeps_its_level_after_it(name):
    rates = measure_rejections(name, 10, strengths=(4,), method=covary.MCCA, n_splits=2)
    assert rates[0] >= 0.9
    assert rates[1] <= get_upper_bound(0.05, 10)


@pytest.mark.parametrize(
    ("name", "count", "n_resamples"),
    [("tied", 30, 100), ("missing views", 15, 100), ("missing entries", 4, 20)],
)
def test_intervals_cover_the_true_values(name, count, n_resamples):
    assert (1 - measure_coverage(name, count, n_resamples) <= get_upper_bound(0.05, count)).all()


@pytest.mark.parametrize("name", list(NOISE_CASES)[1:])
def test_heldout_correlation_of_noise_is_near_zero(name):
    mean, error = measure_heldout_bias(name, 8)
    assert abs(mean) < 3.5 * error  # the 99% quantile of t with 7 degrees of freedom


STUDIES = {
    "tall": (measure_rejections, DEPENDENCIES),
    "wide": (partial(measure_rejections, shape=WIDE), DEPENDENCIES),
    "second": (partial(measure_rejections, strengths=(1.5,)), DEPENDENCIES),
    "holdout": (partial(measure_rejections, method=covary.MCCA), DEPENDENCIES),
    "coverage": (measure_coverage, COVERAGE_CASES),
    "bias": (measure_heldout_bias, NOISE_CASES),
}

if __name__ == "__main__":
    measure, cases = STUDIES[sys.argv[1]]
    for case in sys.argv[3:] or cases:
        print(f"{case}: {measure(case, int(sys.argv[2])).round(3).tolist()}", flush=True)


def test_shared_row_variances_do_not_bias_the_p_values_of_wide_views():
    rng, p_values = np.random.default_rng(0), []
    for seed in range(120):
        views = list(rng.lognormal(0, 1, (60, 1)) * rng.normal(size=(2, 60, 25)))
        model = covary.CCA(1, ridge=0.1)
        table = covary.significance(model, views, n_permutations=39, random_state=seed)
        p_values.append(table["p_value"].iloc[0])
    assert np.mean(p_values) > 0.43  # 0.51 for uniform values, with a standard error of 0.026
