"""The job that compares `GroupFactorAnalysis` with mofapy2 on planted factors."""

from time import perf_counter

import numpy as np

import covary
from benchmarks.job import Job, JobData, Measurement, Peer

FACTOR_COUNT = 10
_ROW_COUNT, _FEATURE_COUNTS, _INCOMPLETE_FRACTION = 1000, (2000, 1000, 300), 0.3
# The standard deviation of each planted factor's loadings in each view. The noise has variance 1.
_LOADING_STDS = np.array(
    [
        [1.0, 1.0, 1.0],
        [0.6, 0.6, 0.6],
        [0.8, 0.8, 0.0],
        [0.7, 0.0, 0.7],
        [0.0, 0.6, 0.6],
        [0.5, 0.0, 0.0],
        [0.0, 0.5, 0.0],
        [0.0, 0.0, 0.7],
    ]
)


def make_planted_data(scale: float) -> JobData:
    """Generate three views, of which 30% of the rows lack one. `test` holds the true factors."""
    rng, row_count = np.random.default_rng(0), max(round(_ROW_COUNT * scale), 100)
    factors, views = rng.normal(size=(row_count, len(_LOADING_STDS))), []
    is_incomplete = rng.random(row_count) < _INCOMPLETE_FRACTION
    missing_views = rng.integers(len(_FEATURE_COUNTS), size=row_count)
    for index, feature_count in enumerate(_FEATURE_COUNTS):
        shape = len(_LOADING_STDS), max(round(feature_count * scale), 20)
        view = factors @ (rng.normal(size=shape) * _LOADING_STDS[:, [index]])
        view += rng.normal(size=view.shape)
        view[is_incomplete & (missing_views == index)] = np.nan
        views.append(view)
    return JobData(views, [factors])


def time_fit(data: JobData) -> Measurement:
    """Time a fit and the inference of the training rows' factors, which mofapy2's fit includes."""
    model = covary.GroupFactorAnalysis(FACTOR_COUNT, scale=False, missing="impute", device="cpu")
    start = perf_counter()
    factors = model.fit_transform(data.train)
    seconds, history = perf_counter() - start, model.history_
    flops = 4 * sum(view.size for view in data.train) * int(history["factors"].sum())
    return Measurement(
        seconds, [factors], flops, f"{len(history)} sweeps, {factors.shape[1]} factors"
    )


def compute_recovery(codes: list[np.ndarray], data: JobData) -> float:
    """Average, over the true factors, the largest absolute correlation with a fitted one."""
    true_count = data.test[0].shape[1]
    correlations = np.corrcoef(data.test[0].T, codes[0].T)[:true_count, true_count:]
    return float(np.nanmax(np.abs(correlations), axis=1).mean())


JOBS = {
    "gfa": Job(
        "Group factor analysis, 1,000 × (2,000, 1,000, 300), 10 factors, 30% lacking a view",
        20,
        make_planted_data,
        time_fit,
        {"in float32": Peer("mofa:time_fit", factor_count=FACTOR_COUNT)},
        compute_recovery,
        peer_library="mofapy2",
    )
}
