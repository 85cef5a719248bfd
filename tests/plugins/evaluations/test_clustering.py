from itertools import permutations

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.stats import entropy
from sklearn.datasets import make_circles
from sklearn.neighbors import NearestNeighbors

import covary
from covary_plugins.evaluations.clustering import (
    build_neighbor_graph,
    compute_matched_accuracy,
    compute_top_eigenvectors,
)


def score_clustering(test, tune=None, **options):
    test, tune = (covary.Views([z], side={"label": y}) for z, y in (test, tune or test))
    data = covary.Dataset(tune, tune, test, n_components=2)
    return covary.evaluate(None, data, {"name": "clustering", **options})


def make_separated_clusters(sizes, seed=0):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return np.random.default_rng(seed).random((len(labels), 2)) + 10 * labels[:, None], labels


PERFECT_SCORES = pytest.approx({"clustering_accuracy": 1, "nmi": 1})


def test_concentric_circles_are_separated():
    assert (
        score_clustering(make_circles(400, factor=0.4, noise=0.03, random_state=0))
        == PERFECT_SCORES
    )


def test_ten_connected_components_recover_ten_string_labels():
    codes, labels = make_separated_clusters([60] * 10)
    assert score_clustering((codes, np.array(list("qwertyuiop"))[labels])) == PERFECT_SCORES


def test_scores_match_the_papers_formulas_with_known_errors():
    codes, labels = make_separated_clusters([100, 100])
    labels[:40] = 1
    scores = score_clustering((codes, labels), neighbors=[10])
    information = entropy([60, 140]) + np.log(2) - entropy([60, 40, 100])
    assert scores == pytest.approx({"clustering_accuracy": 0.8, "nmi": information / np.log(2)})


def test_accuracy_is_that_of_the_best_permutation():
    labels, clusters = np.random.default_rng(0).integers(5, size=(2, 80))
    best = max(np.mean(np.array(order)[clusters] == labels) for order in permutations(range(5)))
    assert compute_matched_accuracy(labels, clusters) == pytest.approx(best)


@pytest.mark.parametrize("sizes", [[400], [200, 12, 90], [70] * 6])
def test_eigenvectors_span_the_same_subspace_as_a_dense_solver(sizes):
    search = NearestNeighbors(n_neighbors=8).fit(make_separated_clusters(sizes)[0])
    directed = search.kneighbors_graph().toarray()
    graph = np.maximum(directed, directed.T)
    expected = np.linalg.eigh(graph / np.sqrt(np.outer(graph.sum(0), graph.sum(0))))[1][:, -6:]
    eigenvectors = compute_top_eigenvectors(build_neighbor_graph(search.kneighbors()[1]), 6)
    assert subspace_angles(eigenvectors, expected).max() < 1e-6
    np.testing.assert_allclose(eigenvectors.T @ eigenvectors, np.eye(6), atol=1e-10)


def test_a_small_connected_component_does_not_replace_a_class():
    codes, labels = make_separated_clusters([8, 100, 100])
    assert (
        score_clustering((codes, labels.clip(1)), neighbors=[6])["clustering_accuracy"] >= 200 / 208
    )


def test_k_is_selected_on_the_tuning_rows_not_the_test_rows():
    rings = make_circles(200, factor=0.7, noise=0.01, random_state=0)  # 50 neighbours connect them
    codes, group_labels = make_separated_clusters(
        [7] * 20
    )  # 5 neighbours do not connect the groups
    halves = codes + 1000 * (group_labels[:, None] >= 10), group_labels >= 10
    assert score_clustering(halves, halves, neighbors=[5, 50]) == PERFECT_SCORES
    assert score_clustering(halves, rings, neighbors=[5, 50])["clustering_accuracy"] < 0.7


def test_candidates_above_the_row_count_are_skipped():
    assert score_clustering(make_separated_clusters([8, 8])) == PERFECT_SCORES
    with pytest.raises(ValueError, match="4 rows is too small"):
        score_clustering(make_separated_clusters([2, 2]))
