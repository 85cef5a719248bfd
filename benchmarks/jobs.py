"""The table of all benchmark jobs, by name."""

from functools import partial
from typing import Any

from benchmarks import (
    datasets,
    deep,
    deep_variants,
    factor_analysis,
    linear_variants,
    machine,
    pls_regression,
    quality,
    shallow,
)
from benchmarks.job import Job, Peer
from benchmarks.shallow import CovaryFit, make_backend_peers, make_fit_peer

_LINEAR_PEERS: dict[str, tuple[str, dict[str, Any]]] = {
    "CCA": ("linear.RidgeCCA", {}),
    "MCCA": ("linear.MCCA", {"pca": False}),  # its default PCA step helps only on wide views
    "GCCA": ("linear.GCCA", {}),
}
_KCCA_OPTIONS = {"n_components": 10, "ridge": 1e-3, "width": 8.0}
_KGCCA_OPTIONS = {"n_components": 10, "ridge": 0.01, "width": 15.0}
_TCCA_OPTIONS = {"n_components": 20, "ridge": 1.0}
_KTCCA_OPTIONS = {"n_components": 20, "ridge": 0.01, "width": 15.0}
_PERMUTATION_ARGUMENTS: dict[str, Any] = {"component_count": 3, "permutation_count": 999}
_FASTEST_DTYPE = machine.get_fastest_dtype()


def _make_linear_job(
    estimator: str,
    row_count: int,
    feature_counts: list[int],
    target_speedup: float,
    dtype: str = "float64",
    **overrides: Any,
) -> Job:
    options = {"n_components": 10, "ridge": 0.0} | overrides
    peer_estimator, peer_options = _LINEAR_PEERS[estimator]
    return Job(
        f"{estimator}, {row_count:,} × {tuple(feature_counts)}, {dtype}",
        target_speedup,
        partial(datasets.make_factor_data, row_count, feature_counts, dtype=dtype),
        CovaryFit(estimator, options),
        make_backend_peers(peer_estimator, options | peer_options),
        quality.compute_total_correlation,
        dtype,
    )


def _make_approximate_kernel_job(estimator: str, rank: int, component_count: int) -> Job:
    options = {"n_components": component_count, "ridge": 1e-4, "width": 8.0}
    arguments: dict[str, Any] = {
        "is_nystrom": estimator == "NKCCA",
        "rank": rank,
        "options": options,
    }
    return Job(
        f"{estimator}, rank {rank:,}, {component_count} components, 12,000 pairs of noisy MNIST",
        4,
        partial(datasets.load_noisy_mnist, 12_000, dtype="float64"),
        CovaryFit(estimator, options | {"rank": rank}),
        {"after scikit-learn": Peer("shallow:time_kernel_approximation", **arguments)},
        quality.compute_total_correlation,
    )


def _make_tensor_peers(
    estimator: str, options: dict[str, Any], **arguments: Any
) -> dict[str, Peer]:
    return {
        f"{init} init": make_fit_peer(
            estimator, options | {"init": init, "random_state": 0}, **arguments
        )
        for init in ("svd", "random")
    }


def _make_epoch_job(title: str, target_speedup: float, precision: str, dtype: str) -> Job:
    make_peer = partial(Peer, "deep:time_epoch", bfloat16=precision == "bfloat16")
    return Job(
        f"A DCCA epoch on noisy MNIST, 3 × 1024, batch 500, {title}",
        target_speedup,
        partial(datasets.load_noisy_mnist, 50_000, dtype=dtype),
        partial(deep.time_epoch, precision=precision),
        {
            "with its default loader": make_peer(index_by_batch=False),
            "indexed by batch": make_peer(index_by_batch=True),
        },
        quality.compute_total_correlation,
        dtype,
    )


JOBS = {
    "cca32": _make_linear_job("CCA", 50_000, [784, 784], 3, "float32"),
    "cca64": _make_linear_job("CCA", 50_000, [784, 784], 3),
    "cca_wide": _make_linear_job("CCA", 300, [20_000, 5_000], 10, ridge=10.0),
    "cca_small": _make_linear_job("CCA", 200, [10, 8], 1, n_components=2),
    "mcca": _make_linear_job("MCCA", 20_000, [392] * 4, 5),
    "gcca": _make_linear_job("GCCA", 20_000, [392] * 4, 6),
    "kcca": Job(
        "Exact RBF KCCA, 3,000 pairs of noisy MNIST",
        100,
        partial(datasets.load_noisy_mnist, 3000, dtype="float64"),
        CovaryFit("KCCA", _KCCA_OPTIONS, shallow.count_kernel_flops),
        {
            "without importances": make_fit_peer(
                "nonparametric.KCCA", _KCCA_OPTIONS, compute_importances=False
            ),
            "with importances": make_fit_peer("nonparametric.KCCA", _KCCA_OPTIONS),
        },
        quality.compute_total_correlation,
    ),
    "nkcca": _make_approximate_kernel_job("NKCCA", 3000, 40),
    "fkcca": _make_approximate_kernel_job("FKCCA", 2500, 112),
    "kgcca": Job(
        "Exact RBF KGCCA, 1,000 rows of mfeat, three views",
        2,
        partial(datasets.load_mfeat, 2),
        CovaryFit("KGCCA", _KGCCA_OPTIONS, shallow.count_kernel_flops),
        {
            "without importances": make_fit_peer(
                "nonparametric.KGCCA", _KGCCA_OPTIONS, compute_importances=False
            )
        },
        quality.compute_total_correlation,
    ),
    "tcca": Job(
        "TCCA, mfeat 216 × 76 × 240, 20 components",
        150,
        partial(datasets.load_mfeat, 1),
        CovaryFit("TCCA", _TCCA_OPTIONS, shallow.count_tensor_flops),
        _make_tensor_peers("linear.TCCA", _TCCA_OPTIONS),
        partial(quality.compute_tensor_fit, ridge=_TCCA_OPTIONS["ridge"]),
    ),
    "ktcca": Job(
        "KTCCA, 286 rows of mfeat, three views, 20 components",
        100,
        partial(datasets.load_mfeat, 7),
        CovaryFit("KTCCA", _KTCCA_OPTIONS, shallow.count_kernel_tensor_flops),
        {
            **_make_tensor_peers("nonparametric.KTCCA", _KTCCA_OPTIONS, compute_importances=False),
            "svd init, with importances": make_fit_peer(
                "nonparametric.KTCCA", _KTCCA_OPTIONS | {"random_state": 0}
            ),
        },
        partial(
            quality.compute_tensor_fit, ridge=_KTCCA_OPTIONS["ridge"], width=_KTCCA_OPTIONS["width"]
        ),
    ),
    # covary draws new permutations for each component, which makes the later p-values valid.
    # cca-zoo draws them once for all components, and also computes p-values for the loadings.
    "permutation": Job(
        "999 permutations of CCA, 500 × (30, 20), 3 components",
        20,
        partial(datasets.make_factor_data, 500, [30, 20]),
        partial(shallow.time_permutation_test, **_PERMUTATION_ARGUMENTS),
        {
            label: Peer("shallow:time_permutation_test", n_jobs=n_jobs, **_PERMUTATION_ARGUMENTS)
            for label, n_jobs in {"in one process": None, "on all cores": -1}.items()
        },
        quality.count_significant_components,
    ),
    "dcca_epoch": _make_epoch_job("each side's default precision", 3.5, "auto", _FASTEST_DTYPE),
    "dcca_bfloat16": _make_epoch_job("both in bfloat16", 1.7, "bfloat16", "bfloat16"),
    "dcca_97": Job(
        "Time to 97% clustering accuracy on noisy MNIST, 3 × 512 with batch norm and dropout",
        5,
        partial(datasets.load_noisy_mnist, 50_000),
        deep.time_to_accuracy,
        {"at its best rate": Peer("deep:time_to_accuracy")},
        quality.compute_clustering_accuracy,
        _FASTEST_DTYPE,
        sufficient_quality=deep.TARGET_ACCURACY,
    ),
    **pls_regression.JOBS,
    **linear_variants.JOBS,
    **factor_analysis.JOBS,
    **deep_variants.JOBS,
}
