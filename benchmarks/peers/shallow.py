"""cca-zoo's side of the linear, kernel and tensor jobs."""

import os
from operator import attrgetter
from time import perf_counter
from typing import Any

import cca_zoo.linear
import cca_zoo.nonparametric
import cca_zoo.probabilistic
import cca_zoo.sparse
import numpy as np
import sklearn
import torch
from cca_zoo.model_selection import permutation_test_significance
from sklearn.kernel_approximation import Nystroem, RBFSampler

from benchmarks.job import JobData, Measurement


def time_fit(
    data: JobData,
    *,
    estimator: str,
    options: dict[str, Any],
    use_torch: bool = False,
    compute_importances: bool = True,
) -> Measurement:
    """Time one call of `fit`, and encode the test views.

    Args:
        data: The views, and the confounds of partial CCA.
        estimator: The class's dotted name within `cca_zoo`.
        options: Its constructor arguments. covary's `ridge` and `width` are converted.
        use_torch: Whether to pass tensors through the array API. torch's BLAS can be the faster.
        compute_importances: Whether a kernel fit computes its permutation importances.
    """
    model = attrgetter(estimator)(cca_zoo)(**_convert_options(options, len(data.train[0])))
    if not compute_importances:
        model._permutation_importances = lambda views: [np.ones(view.shape[1]) for view in views]
    train, test = (
        [torch.from_numpy(view) if use_torch else view for view in views]
        for views in (data.train, data.test)
    )
    train_arguments, test_arguments = (
        {"partials": data.confounds[split]} if data.confounds else {} for split in ("train", "test")
    )
    if use_torch:
        os.environ["SCIPY_ARRAY_API"] = "1"  # scikit-learn requires it for array_api_dispatch
    with sklearn.config_context(array_api_dispatch=use_torch):
        start = perf_counter()
        model.fit(train, **train_arguments)
        seconds = perf_counter() - start
        codes = model.transform(test, **test_arguments)
    return Measurement(seconds, [np.asarray(z) for z in codes])


def time_kernel_approximation(
    data: JobData, *, is_nystrom: bool, rank: int, options: dict[str, Any]
) -> Measurement:
    """Time scikit-learn's kernel features of each view, followed by ridge CCA."""
    options = _convert_options(options, len(data.train[0]))
    sampler = Nystroem if is_nystrom else RBFSampler
    maps = [sampler(gamma=options["gamma"], n_components=rank, random_state=i) for i in range(2)]
    model = cca_zoo.linear.RidgeCCA(options["n_components"], shrinkage=options["shrinkage"])
    start = perf_counter()
    model.fit([each.fit_transform(view) for each, view in zip(maps, data.train, strict=True)])
    seconds = perf_counter() - start
    features = [each.transform(view) for each, view in zip(maps, data.test, strict=True)]
    return Measurement(seconds, list(model.transform(features)))


def time_permutation_test(
    data: JobData, *, component_count: int, permutation_count: int, n_jobs: int | None
) -> Measurement:
    """Time a CCA fit and its permutation test. The p-values are returned as the codes."""
    start = perf_counter()
    model = cca_zoo.linear.CCA(n_components=component_count)
    result = permutation_test_significance(model, data.train, permutation_count, 0, n_jobs)
    return Measurement(perf_counter() - start, [result.p_values])


def _convert_options(options: dict[str, Any], row_count: int) -> dict[str, Any]:
    """Replace covary's `ridge` and `width` by the cca-zoo options that pose the same problem."""
    converted = dict(options)
    if "ridge" in converted:
        # cca-zoo's (1 − c)·XᵀX/(N − 1) + c·I is a multiple of XᵀX/N + ridge·I.
        odds = converted.pop("ridge") * row_count / (row_count - 1)
        converted["shrinkage"] = odds / (1 + odds)
    if "width" in converted:
        converted |= {"kernel": "rbf", "gamma": 0.5 / converted.pop("width") ** 2}
    return converted
