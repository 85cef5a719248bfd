"""The sides of the linear, kernel and tensor jobs, and their operation counts."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import covary
from benchmarks.job import JobData, Measurement, Peer


def count_gram_flops(data: JobData, model: Any) -> float:
    """Count one symmetric product of all the columns, or of the rows if they are fewer."""
    row_count, column_count = len(data.train[0]), sum(view.shape[1] for view in data.train)
    return row_count * column_count * min(row_count, column_count)


def count_kernel_flops(data: JobData, model: Any) -> float:
    """Count a kernel matrix and its Cholesky factorisation for each view."""
    return sum(len(view) * view.size + len(view) ** 3 / 3 for view in data.train)


def count_tensor_flops(data: JobData, model: Any) -> float:
    """Count each view's covariance, and two products with its rows in each ALS sweep."""
    flops_per_entry = 4 * model.n_components * len(model.history_)
    return sum(view.size * (view.shape[1] + flops_per_entry) for view in data.train)


def count_kernel_tensor_flops(data: JobData, model: Any) -> float:
    """Count the kernel matrices, and two products with each in each ALS sweep."""
    flops_per_sweep = 4 * model.n_components * sum(len(view) ** 2 for view in data.train)
    return count_kernel_flops(data, model) + flops_per_sweep * len(model.history_)


@dataclass(frozen=True)
class CovaryFit:
    """A side that times one call of `fit`.

    Attributes:
        estimator: The name of a class in `covary`.
        options: Its constructor arguments.
        count_flops: Computes `Measurement.flops` from the data and the fitted model.
    """

    estimator: str
    options: dict[str, Any]
    count_flops: Callable[[JobData, Any], float] = count_gram_flops

    def __call__(self, data: JobData) -> Measurement:
        """Fit the training views, and encode the test views."""
        fixed_options = {"scale": False, "device": "cpu", "random_state": 0}  # cca-zoo only centres
        model = getattr(covary, self.estimator)(**self.options, **fixed_options)
        start = perf_counter()
        model.fit(_get_views(data, "train"))
        seconds = perf_counter() - start
        codes = list(model.encode(_get_views(data, "test")).values())
        return Measurement(seconds, codes, self.count_flops(data, model))


def make_fit_peer(estimator: str, options: dict[str, Any], **arguments: Any) -> Peer:
    """Make the cca-zoo counterpart of `CovaryFit`. See `benchmarks.peers.shallow.time_fit`."""
    return Peer("shallow:time_fit", estimator=estimator, options=options, **arguments)


def make_backend_peers(estimator: str, options: dict[str, Any]) -> dict[str, Peer]:
    """Make a peer for each of cca-zoo's array backends."""
    return {
        "on NumPy": make_fit_peer(estimator, options),
        "on torch": make_fit_peer(estimator, options, use_torch=True),
    }


def time_permutation_test(
    data: JobData, *, component_count: int, permutation_count: int
) -> Measurement:
    """Time a CCA fit and its permutation test. The p-values are returned as the codes."""
    compute_significance = covary.significance  # a lazy import, which must not be timed
    start = perf_counter()
    model = covary.CCA(component_count, ridge=0, device="cpu")
    table = compute_significance(
        model, data.train, n_permutations=permutation_count, random_state=0
    )
    return Measurement(perf_counter() - start, [table["p_value"].to_numpy()])


def _get_views(data: JobData, split: str) -> Any:
    views = getattr(data, split)
    return covary.Views(views, {"confounds": data.confounds[split]}) if data.confounds else views
