"""The data of the jobs. A `scale` below 1 shrinks it, for a smoke test of the code."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

import covary
from benchmarks import machine
from benchmarks.job import JobData, JobUnavailableError

CONFOUND_COUNT = 5
ACTIVE_FEATURE_COUNT = 50  # in sparse data, the columns of each view that carry one factor
_FACTOR_COUNT = 10
_TEST_ROW_COUNT = 1000
_SPARSE_TEST_ROW_COUNT = 2000
_OUTLIER_FRACTION = 0.15


def make_factor_data(
    row_count: int, feature_counts: list[int], scale: float, dtype: str = "float64"
) -> JobData:
    """Generate Gaussian views that share ten latent factors of decreasing variance."""
    rng = np.random.default_rng(0)
    row_count = _scale_size(row_count, scale, 200)
    factors = rng.standard_normal((row_count + _TEST_ROW_COUNT, _FACTOR_COUNT))
    factors *= np.linspace(3, 1, _FACTOR_COUNT)
    views = []
    for feature_count in (_scale_size(count, scale, 20) for count in feature_counts):
        view = factors @ rng.standard_normal((_FACTOR_COUNT, feature_count)) / feature_count**0.25
        view += rng.standard_normal(view.shape)
        views.append(view.astype(dtype, copy=False))
    return _split_rows(views, row_count)


def make_confounded_data(row_count: int, feature_counts: list[int], scale: float) -> JobData:
    """Generate factor data, and add linear effects of shared confounds to every view."""
    data, rng = make_factor_data(row_count, feature_counts, scale), np.random.default_rng(1)
    coefficients = [rng.standard_normal((CONFOUND_COUNT, view.shape[1])) for view in data.train]
    confounds = {}
    for split, views in {"train": data.train, "test": data.test}.items():
        confounds[split] = rng.standard_normal((len(views[0]), CONFOUND_COUNT))
        for view, view_coefficients in zip(views, coefficients, strict=True):
            view += confounds[split] @ view_coefficients
    return replace(data, confounds=confounds)


def make_contaminated_data(row_count: int, feature_counts: list[int], scale: float) -> JobData:
    """Generate factor data in which 15% of the training rows are a cluster of outliers."""
    data, rng = make_factor_data(row_count, feature_counts, scale), np.random.default_rng(1)
    for view in data.train:
        offset = 5 * view.std(0) * rng.normal(size=view.shape[1])
        view[: round(_OUTLIER_FRACTION * len(view))] += offset
    return data


def make_sparse_data(row_count: int, feature_counts: list[int], scale: float) -> JobData:
    """Generate views with three latent factors, each in a disjoint block of columns."""
    rng, row_count = np.random.default_rng(0), _scale_size(row_count, scale, 200)
    factors = rng.normal(size=(row_count + _SPARSE_TEST_ROW_COUNT, 3)) * [1.2, 1, 0.8]
    signal = np.repeat(factors, ACTIVE_FEATURE_COUNT, axis=1)
    views = []
    for feature_count in feature_counts:
        column_count = _scale_size(feature_count, scale, 4 * ACTIVE_FEATURE_COUNT)
        view = rng.normal(size=(len(signal), column_count))
        view[:, : signal.shape[1]] += signal * rng.choice([-1, 1], signal.shape[1])
        views.append(view)
    return _split_rows(views, row_count)


def load_mfeat(row_step: int, scale: float) -> JobData:
    """Load the standardised views fac, fou and pix of UCI's Multiple Features.

    The test rows are the training rows: every `row_step`-th row of the files.
    """
    directory = Path(os.environ.get("COVARY_DATA", ""), "mfeat")
    views = []
    for name in ("fac", "fou", "pix"):
        if not (path := directory / f"mfeat-{name}.csv").is_file():
            raise JobUnavailableError(f"it needs mfeat/{path.name} in the directory COVARY_DATA.")
        table = np.loadtxt(path, delimiter=",", skiprows=1)[::row_step, :-1]  # drop the label
        row_indices, column_indices = (
            np.linspace(0, size - 1, _scale_size(size, scale, 40), dtype=int)
            for size in table.shape
        )
        view = table[np.ix_(row_indices, column_indices)]
        views.append((view - view.mean(axis=0)) / view.std(axis=0))
    return JobData(views, views)


def load_mfeat_splits(scale: float) -> JobData:
    """Load mfeat in float32, with labels, split 3:1:1 into training, tuning and test rows."""
    views = [view.astype(np.float32) for view in load_mfeat(1, scale).train]
    indices = np.arange(len(views[0]))
    labels = indices * 10 // len(indices)  # the files are sorted by digit
    masks = {"train": indices % 5 < 3, "tune": indices % 5 == 3, "test": indices % 5 == 4}
    train, tune, test = ([view[mask] for view in views] for mask in masks.values())
    return JobData(train, test, tune, {split: labels[mask] for split, mask in masks.items()})


def load_noisy_mnist(row_count: int, scale: float, dtype: str = "float32") -> JobData:
    """Load the first `row_count` training pairs, and a fifth as many tuning and test pairs."""
    if dtype == "bfloat16":
        if not machine.has_native_bfloat16():
            raise JobUnavailableError("this CPU has no bfloat16 instructions.")
        dtype = "float32"  # only the networks run in bfloat16
    dataset, row_count = covary.load_dataset("noisy_mnist"), _scale_size(row_count, scale, 1000)
    tune, test = dataset.tune[: row_count // 5], dataset.test[: row_count // 5]
    return JobData(
        train=[view.astype(dtype) for view in dataset.train[:row_count].values()],
        test=[view.astype(dtype) for view in test.values()],
        tune=list(tune.values()),
        labels={"tune": tune.side["label"], "test": test.side["label"]},
    )


def _split_rows(views: list[np.ndarray], train_row_count: int) -> JobData:
    return JobData(
        [view[:train_row_count] for view in views], [view[train_row_count:] for view in views]
    )


def _scale_size(size: int, scale: float, min_size: int) -> int:
    return max(round(size * scale), min(size, min_size))
