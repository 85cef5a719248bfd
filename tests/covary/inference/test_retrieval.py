import numpy as np
import pandas as pd
import pytest
from cases import make_dataframes, make_two_factor_data
from scipy.spatial.distance import cdist

import covary
from covary.inference import retrieval


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_chunked_scores_match_dense_ranking(metric, monkeypatch):
    monkeypatch.setattr(retrieval, "_MAX_CHUNK_ENTRIES", 7 * 200)
    views = make_two_factor_data()[:2]
    model = covary.CCA(3).fit(views)
    scores = covary.retrieval_scores(model, views, [1, 20], metric=metric)
    distances = cdist(*model.encode(views).values(), metric)
    for pair, matrix in {("view0", "view1"): distances, ("view1", "view0"): distances.T}.items():
        ranks = 1 + matrix.argsort(1).argsort(1).diagonal()
        expected = [(ranks == 1).mean(), (ranks <= 20).mean(), (1 / ranks).mean(), 200]
        np.testing.assert_allclose(scores.loc[pair], expected)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_match_ranks_last_among_ties(metric):
    for value in (0, 0.1):
        constant = np.full((20, 3), value)
        scores = covary.retrieval_scores(None, [constant, constant], 19, metric=metric)
        np.testing.assert_allclose(scores[["recall@19", "mrr"]], [[0, 1 / 20]] * 2)
    triplicated = np.tile(np.random.default_rng(0).normal(size=(33, 7)), (3, 1))
    scores = covary.retrieval_scores(None, [triplicated, triplicated], metric=metric)
    np.testing.assert_allclose(scores["mrr"], 1 / 3)


def test_euclidean_ranks_are_invariant_to_large_offset():
    codes = np.random.default_rng(0).normal(size=(50, 2)) + 1e9
    assert (covary.retrieval_scores(None, [codes, codes], metric="euclidean")["mrr"] == 1).all()


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_rows_are_paired_by_label_and_unpaired_rows_are_omitted(missing):
    gene, lipid, _ = make_dataframes()
    model = covary.CCA(2, missing=missing).fit({"gene": gene, "lipid": lipid})
    actual = covary.retrieval_scores(model, {"gene": gene, "lipid": lipid[:150][::-1]})
    expected = covary.retrieval_scores(model, {"gene": gene[:150], "lipid": lipid[:150]})
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_five_captions_per_image_give_perfect_recall(metric):
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(40), 5)
    image = rng.normal(size=(40, 16))[group]
    caption = image + 0.01 * rng.normal(size=image.shape)
    views = covary.Views({"caption": caption, "image": image}, side={"group": group})
    scores = covary.retrieval_scores(None, views, 1, metric=metric)
    assert (scores[["recall@1", "mrr"]] == 1).all(axis=None)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_grouped_scores_match_dense_rank_of_first_match(metric, monkeypatch):
    monkeypatch.setattr(retrieval, "_MAX_CHUNK_ENTRIES", 7 * 200)
    x, y, _ = make_two_factor_data()
    model = covary.CCA(3, missing="drop").fit([x, y])
    group = np.random.default_rng(0).integers(30, size=200).astype(float)
    group[-40:] = np.nan  # Rows of unknown group do not match each other.
    x[:10] = np.nan
    views = covary.Views([x, y], side={"group": group})
    scores = covary.retrieval_scores(model, views, 5, metric=metric)
    match_mask = (group[10:, None] == group[10:]) | np.eye(190, dtype=bool)
    distances = cdist(*model.encode([x[10:], y[10:]]).values(), metric)
    for pair, matrix in {("view0", "view1"): distances, ("view1", "view0"): distances.T}.items():
        ranks = 1 + np.take_along_axis(match_mask, matrix.argsort(1), axis=1).argmax(1)
        np.testing.assert_allclose(scores.loc[pair], [(ranks <= 5).mean(), (1 / ranks).mean(), 190])


def test_constant_codes_rank_after_all_other_groups():
    views = covary.Views([np.ones((20, 3))] * 2, side={"group": np.arange(20) // 5})
    np.testing.assert_allclose(covary.retrieval_scores(None, views)["mrr"], 1 / 16)


@pytest.mark.parametrize(
    ("views", "options", "message"),
    [
        ([np.eye(3)], {}, "two views"),
        ([np.eye(3), np.ones((3, 2))], {}, "equal widths"),
        ([np.ones((1, 2))] * 2, {}, "at least 2 rows"),
        (covary.Views([np.eye(3)] * 2, {"group": np.eye(3)}), {}, "one value per row"),
        ([np.eye(3)] * 2, {"k": 0}, "k must be"),
        ([np.eye(3)] * 2, {"k": 1.5}, "k must be"),
        ([np.eye(3)] * 2, {"metric": "dot"}, "metric must be"),
    ],
)
def test_invalid_input_raises(views, options, message):
    with pytest.raises(ValueError, match=message):
        covary.retrieval_scores(None, views, **options)
