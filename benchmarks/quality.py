"""Quality scores of codes. They are invariant to the signs, scales and order of components."""

import numpy as np
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import KernelCenterer

import covary
from benchmarks.job import JobData


def compute_total_correlation(codes: list[np.ndarray], data: JobData) -> float:
    """Sum the canonical correlations between the codes, in MAXVAR's form for many views."""
    bases = np.hstack([np.linalg.qr(_center_columns(z))[0] for z in codes])
    eigenvalues = np.linalg.eigvalsh(bases.T @ bases)[-codes[0].shape[1] :]
    return float((eigenvalues - 1).sum() / (len(codes) - 1))


def compute_tensor_fit(
    codes: list[np.ndarray], data: JobData, *, ridge: float, width: float | None = None
) -> float:
    """Compute TCCA's objective: the explained squared norm of the whitened moment tensor.

    It is gᵀ(⊙ₘ UₘᵀUₘ)⁻¹g, where g holds the means of the products of the training codes Zₘ, and
    UₘᵀUₘ = ZₘᵀZₘ/N + ridge · ZₘᵀKₘ⁺Zₘ. Kₘ is the centred Gaussian kernel of the given `width`, or
    the centred linear kernel if `width` is `None`.
    """
    codes = [_center_columns(z) for z in codes]
    grams = []
    for z, view in zip(codes, data.train, strict=True):
        kernel = rbf_kernel(view, gamma=0.5 / width**2) if width else linear_kernel(view)
        inverse = np.linalg.pinv(KernelCenterer().fit_transform(kernel), 1e-10, hermitian=True)
        grams.append(z.T @ z / len(z) + ridge * z.T @ inverse @ z)
    moments = np.prod(codes, axis=0).mean(axis=0)
    return float(moments @ np.linalg.solve(np.prod(grams, axis=0), moments))


def compute_clustering_accuracy(
    codes: list[np.ndarray], data: JobData, split: str = "test"
) -> float:
    """Score spectral clustering of the first view's codes against the labels of `split`."""
    views = covary.Views(codes[:1], side={"label": data.labels[split]})
    dataset = covary.Dataset(views, views, views, codes[0].shape[1])
    # A single neighbour count, because this also runs between epochs.
    evaluation = {"name": "clustering", "neighbors": [20], "restarts": 5}
    return covary.evaluate(None, dataset, evaluation)["clustering_accuracy"]


def compute_knn_accuracy(codes: list[np.ndarray], data: JobData, split: str = "test") -> float:
    """Score 5-nearest neighbours on the first view's codes: fit on even rows, test on odd rows."""
    z, labels = codes[0], data.labels[split]
    return KNeighborsClassifier(5).fit(z[::2], labels[::2]).score(z[1::2], labels[1::2])


def count_significant_components(p_values: list[np.ndarray], data: JobData) -> float:
    """Count the p-values at or below 0.05. Every tested component is a true one."""
    return float((p_values[0] <= 0.05).sum())


def _center_columns(codes: np.ndarray) -> np.ndarray:
    return codes - codes.mean(axis=0, dtype=np.float64)
