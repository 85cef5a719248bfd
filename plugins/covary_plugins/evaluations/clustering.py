"""Agreement between a spectral clustering of the codes and the classes."""

from collections.abc import Callable

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

import covary
from covary_plugins.evaluations.labels import get_labels

# The top eigenvalues are clustered near 1, where ARPACK restarts often with its default of 20.
_MIN_LANCZOS_VECTORS = 40


class Clustering(covary.Evaluation):
    """Spectral clustering of the test codes into as many clusters as there are classes.

    The graph W connects two rows, with weight 1, if either is among the other's k nearest
    neighbours. k-means clusters the top eigenvectors of D^-½ W D^-½, with rows scaled to unit
    length (Ng, Jordan and Weiss 2002). k is the largest candidate whose accuracy on the tuning
    rows is within two standard errors of the best, since a smaller k can disconnect a few test
    rows, which then use up a cluster.

    `clustering_accuracy` is the accuracy under the best one-to-one map from clusters to classes.
    `nmi` is their mutual information divided by the larger of their entropies (Wang, Arora,
    Livescu and Bilmes 2016, equations 10 and 11).

    Args:
        neighbors: Candidates for k.
        restarts: Number of k-means runs, each initialised by k-means++. The run with the lowest
            inertia is kept.
        random_state: Seed of the initialisations.
    """

    neighbors: tuple[PositiveInt, ...] = Field((5, 10, 20, 30, 50), min_length=1)
    restarts: PositiveInt = 20
    random_state: NonNegativeInt = 0

    def measure(
        self, encode: Callable[[covary.Views], np.ndarray], data: covary.Dataset
    ) -> dict[str, float]:
        """Return `clustering_accuracy` and `nmi` on the test rows."""
        labels = get_labels(data.test, "clustering")
        neighbor_indices = _find_neighbors(encode(data.test), self._select_k(encode, data))
        clusters = self._assign_clusters(neighbor_indices, len(np.unique(labels)))
        return {
            "clustering_accuracy": compute_matched_accuracy(labels, clusters),
            "nmi": normalized_mutual_info_score(labels, clusters, average_method="max"),
        }

    def _select_k(self, encode: Callable[[covary.Views], np.ndarray], data: covary.Dataset) -> int:
        """Select the number of neighbours on the tuning rows."""
        row_count = min(len(data.tune), len(data.test))
        candidates = [k for k in self.neighbors if k < row_count]
        if not candidates:
            raise ValueError(
                f"A split of {row_count} rows is too small for clustering with "
                f"neighbors={self.neighbors}. Include a value below {row_count}."
            )
        if len(candidates) == 1:
            return candidates[0]
        labels = get_labels(data.tune, "clustering")
        neighbor_indices = _find_neighbors(encode(data.tune), max(candidates))
        class_count = len(np.unique(labels))
        accuracies = {}
        for k in candidates:
            clusters = self._assign_clusters(neighbor_indices[:, :k], class_count)
            accuracies[k] = compute_matched_accuracy(labels, clusters)
        best = max(accuracies.values())
        threshold = best - 2 * (best * (1 - best) / len(labels)) ** 0.5
        return max(k for k, accuracy in accuracies.items() if accuracy >= threshold)

    def _assign_clusters(self, neighbor_indices: np.ndarray, cluster_count: int) -> np.ndarray:
        """Return each row's cluster, from neighbour indices of shape (n_rows, k)."""
        graph = build_neighbor_graph(neighbor_indices)
        embedding = normalize(compute_top_eigenvectors(graph, cluster_count))
        kmeans = KMeans(cluster_count, n_init=self.restarts, random_state=self.random_state)
        return kmeans.fit_predict(embedding)


def compute_matched_accuracy(labels: np.ndarray, clusters: np.ndarray) -> float:
    """Compute the accuracy under the best one-to-one map from clusters to classes."""
    counts = contingency_matrix(labels, clusters)
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / len(labels))


def build_neighbor_graph(neighbor_indices: np.ndarray) -> sparse.csr_array:
    """Build the symmetric binary graph that connects row i to each of `neighbor_indices[i]`."""
    row_count, k = neighbor_indices.shape
    edges = np.repeat(np.arange(row_count), k), neighbor_indices.ravel()
    directed = sparse.csr_array((np.ones(row_count * k), edges), shape=(row_count, row_count))
    return directed.maximum(directed.T)


def compute_top_eigenvectors(graph: sparse.csr_array, vector_count: int) -> np.ndarray:
    """Compute the eigenvectors of D^-½ W D^-½ with the largest eigenvalues.

    Each connected component of W contributes the eigenvalue 1, and Lanczos iteration misses
    repeated eigenvalues, so the components are solved separately. If there are more components
    than `vector_count`, the largest get one eigenvector each.

    Returns:
        Array of shape (n_rows, vector_count).
    """
    scale = sparse.diags_array(graph.sum(axis=1) ** -0.5)
    affinity = (scale @ graph @ scale).tocsr()
    component_labels = connected_components(graph, directed=False)[1]
    components = np.argsort(-np.bincount(component_labels), kind="stable")[:vector_count]
    max_per_component = vector_count - len(components) + 1
    eigenpairs = []
    for component in components:
        rows = np.flatnonzero(component_labels == component)
        values, vectors = _compute_top_eigenpairs(affinity[rows][:, rows], max_per_component)
        eigenpairs += [(value, rows, v) for value, v in zip(values, vectors.T, strict=True)]
    eigenpairs.sort(key=lambda eigenpair: -eigenpair[0])
    embedding = np.zeros((graph.shape[0], vector_count))
    for column, (_, rows, vector) in enumerate(eigenpairs[:vector_count]):
        embedding[rows, column] = vector
    return embedding


def _compute_top_eigenpairs(
    matrix: sparse.csr_array, pair_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the largest eigenvalues of a symmetric matrix, and their eigenvectors."""
    row_count, basis_size = matrix.shape[0], max(_MIN_LANCZOS_VECTORS, 2 * pair_count + 1)
    if row_count <= basis_size:
        values, vectors = np.linalg.eigh(matrix.toarray())
        return values[-pair_count:], vectors[:, -pair_count:]
    # ARPACK's default initial vector differs between calls.
    initial_vector = np.random.default_rng(0).standard_normal(row_count)
    return eigsh(matrix, pair_count, which="LA", v0=initial_vector, ncv=basis_size, tol=1e-8)


def _find_neighbors(codes: np.ndarray, k: int) -> np.ndarray:
    """Return the indices of each row's `k` nearest other rows, nearest first."""
    search = NearestNeighbors(n_neighbors=k, algorithm="brute").fit(codes)
    return search.kneighbors(return_distance=False)
