"""ikpls's side of the PLS regression jobs."""

from time import perf_counter

import numpy as np
from ikpls.fast_cross_validation.numpy import PLS as CrossValidatedPLS  # noqa: N811
from ikpls.numpy import PLS

from benchmarks.job import JobData, Measurement


def time_fit(data: JobData, *, algorithm: int, component_count: int) -> Measurement:
    """Time one fit, and predict the test rows."""
    start = perf_counter()
    model = PLS(algorithm).fit(*data.train, component_count)
    return Measurement(perf_counter() - start, [model.predict(data.test[0], component_count)])


def time_cross_validation(data: JobData, *, component_count: int, fold_count: int) -> Measurement:
    """Time Q² for every number of components, in one process with threaded BLAS."""
    x, y = data.train
    start, folds, column_sums = perf_counter(), np.arange(len(x)) % fold_count, y.sum(0)

    def sum_squares(expected: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        training_mean = (column_sums - expected.sum(0)) / (len(y) - len(expected))
        total = np.square(expected - training_mean).sum(0)
        return np.vstack([total, np.square(expected - predicted).sum(1)])

    by_fold = CrossValidatedPLS(2).cross_validate(
        x, y, component_count, folds, sum_squares, n_jobs=1, verbose=0
    )
    sums = np.sum(list(by_fold.values()), axis=0)
    return Measurement(perf_counter() - start, [1 - sums[1:] / sums[0]])
