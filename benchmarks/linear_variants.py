"""Jobs for PLS and for partial, sparse, robust and probabilistic CCA. cca-zoo has no RGCCA."""

from functools import partial
from typing import Any

from benchmarks import datasets, quality
from benchmarks.job import Job
from benchmarks.shallow import CovaryFit, make_backend_peers, make_fit_peer


def _make_pls_job(row_count: int, feature_counts: list[int]) -> Job:
    options = {"n_components": 10}
    return Job(
        f"PLS, {row_count:,} × {tuple(feature_counts)}",
        2,
        partial(datasets.make_factor_data, row_count, feature_counts),
        CovaryFit("PLS", options),
        make_backend_peers("linear.PLS", options),
        quality.compute_total_correlation,
    )


def _make_partial_cca_job(row_count: int, feature_counts: list[int], ridge: float) -> Job:
    options = {"n_components": 10, "ridge": ridge}
    return Job(
        f"Partial CCA, {row_count:,} × {tuple(feature_counts)}, "
        f"{datasets.CONFOUND_COUNT} confounds",
        2,
        partial(datasets.make_confounded_data, row_count, feature_counts),
        CovaryFit("PartialCCA", options),
        {"on NumPy": make_fit_peer("linear.PartialCCA", options)},
        quality.compute_total_correlation,
    )


def _make_sparse_job(penalty: str, row_count: int, feature_counts: list[int]) -> Job:
    active_count = datasets.ACTIVE_FEATURE_COUNT
    # cca-zoo's `l1_bound` is a fraction of the largest ℓ1 norm. These are near the true weights'.
    l1_bounds = [0.97 * (active_count / count) ** 0.5 for count in feature_counts]
    peers: dict[str, tuple[str, dict[str, Any]]] = {
        "pmd": ("PMDCCA", {"l1_bound": l1_bounds}),
        # With its default `max_iter` of 1,000, the fit takes minutes.
        "elastic_net": ("ElasticNetCCA", {"alpha": 0.3, "max_iter": 5}),
    }
    estimator, peer_options = peers[penalty]
    peer = make_fit_peer(f"sparse.{estimator}", {"n_components": 3, **_SEED, **peer_options})
    return Job(
        f"Sparse CCA, {penalty}, {row_count:,} × {tuple(feature_counts)}, 3 components",
        2,
        partial(datasets.make_sparse_data, row_count, feature_counts),
        CovaryFit(
            "SparseCCA", {"n_components": 3, "n_variables": active_count, "penalty": penalty}
        ),
        {estimator: peer},
        quality.compute_total_correlation,
    )


_SEED = {"random_state": 0}
_GFA_OPTIONS = {"n_components": 10, "n_posterior_samples": 1, **_SEED}

JOBS = {
    "pls": _make_pls_job(20_000, [600, 600]),
    "pls_wide": _make_pls_job(300, [10_000, 3_000]),
    "partialcca": _make_partial_cca_job(20_000, [600, 600], 0.0),
    "partialcca_wide": _make_partial_cca_job(300, [2_000, 500], 10.0),
    "pmd_wide": _make_sparse_job("pmd", 200, [20_000, 20_000]),
    "pmd_tall": _make_sparse_job("pmd", 50_000, [300, 300]),
    "elastic_net": _make_sparse_job("elastic_net", 200, [500, 500]),
    "robustcca": Job(
        "Robust CCA, 5,000 × (30, 30), 15% outliers in one cluster",
        2,
        partial(datasets.make_contaminated_data, 5000, [30, 30]),
        CovaryFit("RobustCCA", {"n_components": 1}),
        {
            "trimmed": make_fit_peer("linear.TrimmedCCA", _SEED),
            "Huber": make_fit_peer("linear.HuberCCA", _SEED),
            "RANSAC": make_fit_peer("linear.RANSACCCA", _SEED),
        },
        quality.compute_total_correlation,
    ),
    # cca-zoo's ProbabilisticCCA needs NumPyro and JAX. GFA is its closest model that does not.
    "pcca": Job(
        "Probabilistic CCA against group factor analysis, 5,000 × (50, 50, 50), 10 components",
        2,
        partial(datasets.make_factor_data, 5000, [50] * 3),
        CovaryFit("ProbabilisticCCA", {"n_components": 10}),
        {"GFA": make_fit_peer("probabilistic.GFA", _GFA_OPTIONS)},
        quality.compute_total_correlation,
    ),
}
