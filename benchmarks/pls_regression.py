"""Jobs for PLS regression, against ikpls. A side's codes are its predictions, or its Q²."""

from functools import partial
from time import perf_counter

import numpy as np
from sklearn.metrics import r2_score

import covary
from benchmarks.datasets import make_factor_data
from benchmarks.job import Job, JobData, Measurement, Peer
from benchmarks.shallow import count_gram_flops

_COMPONENT_COUNT, _FOLD_COUNT = 20, 10


def time_fit(data: JobData) -> Measurement:
    """Time one fit, and predict the test rows."""
    start = perf_counter()
    model = covary.PLSRegression(_COMPONENT_COUNT).fit(*data.train)
    seconds = perf_counter() - start
    return Measurement(seconds, [model.predict(data.test[0])], count_gram_flops(data, model))


def time_cross_validation(data: JobData) -> Measurement:
    """Time Q² for every number of components, which includes a fit on all rows."""
    x, y = data.train
    start = perf_counter()
    views = covary.Views([x], {"group": np.arange(len(x)) % _FOLD_COUNT})
    model = covary.PLSRegression(_COMPONENT_COUNT, n_folds=_FOLD_COUNT).fit(views, y)
    q2 = np.asarray(model.q2_)
    return Measurement(perf_counter() - start, [q2], count_gram_flops(data, model))


_load_data = partial(make_factor_data, 20_000, [500, 10])
JOBS = {
    "pls_regression": Job(
        "PLSRegression, 20,000 × 500 → 10, 20 components; test R²",
        1.5,
        _load_data,
        time_fit,
        {
            f"algorithm {algorithm}": Peer(
                "ikpls:time_fit", algorithm=algorithm, component_count=_COMPONENT_COUNT
            )
            for algorithm in (1, 2)
        },
        lambda codes, data: r2_score(data.test[1], codes[0]),
        peer_library="ikpls",
    ),
    "pls_regression_q2": Job(
        "The same, cross-validated on 10 folds for 1 to 20 components; mean Q²",
        3,
        _load_data,
        time_cross_validation,
        {
            "fast cross-validation": Peer(
                "ikpls:time_cross_validation",
                component_count=_COMPONENT_COUNT,
                fold_count=_FOLD_COUNT,
            )
        },
        lambda codes, data: codes[0].mean(),
        peer_library="ikpls",
    ),
}
