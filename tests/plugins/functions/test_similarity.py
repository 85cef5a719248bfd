import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.linalg import orth, orthogonal_procrustes

from covary import compute_similarity

parametrize_measures = pytest.mark.parametrize("measure", ["cka", "svcca", "pwcca", "procrustes"])


def make_layers(row_count=100, widths=(12, 7)):
    """Two layers that share 3 factors. Each has rank 12 at most, and decaying variances."""
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(row_count, 3))
    factors = [np.hstack([shared, rng.normal(size=(row_count, 9))]) for _ in widths]
    return [
        z * 0.7 ** rng.permutation(12) @ rng.normal(size=(12, width)) + 3
        for z, width in zip(factors, widths, strict=True)
    ]


def compute_reference(x, y, measure, variance_fraction=0.99):
    """Evaluate each paper's definition on the rows, without covariance matrices."""
    x, y = x - x.mean(0), y - y.mean(0)
    if measure == "cka":
        k, m = x @ x.T, y @ y.T
        return np.trace(k @ m) / np.sqrt(np.trace(k @ k) * np.trace(m @ m))
    if measure == "procrustes":
        width = max(x.shape[1], y.shape[1])
        x, y = (np.pad(z, [(0, 0), (0, width - z.shape[1])]) / np.linalg.norm(z) for z in (x, y))
        return 1 - np.sum((x @ orthogonal_procrustes(x, y)[0] - y) ** 2) / 2
    if measure == "svcca":
        bases = []
        for z in (x, y):
            u, s, _ = np.linalg.svd(z, full_matrices=False)
            bases.append(u[:, : np.argmax(np.cumsum(s**2) >= variance_fraction * s @ s) + 1])
        return np.linalg.svd(bases[0].T @ bases[1], compute_uv=False).mean()
    u, correlations, _ = np.linalg.svd(orth(x).T @ orth(y), full_matrices=False)
    return np.average(correlations, weights=np.abs((orth(x) @ u).T @ x).sum(1))


@parametrize_measures
@pytest.mark.parametrize("widths", [(12, 7), (7, 12), (150, 7), (7, 150)])
@pytest.mark.parametrize("chunk_size", [None, 33])
def test_measures_match_their_formulas(measure, widths, chunk_size):
    x, y = make_layers(widths=widths)
    actual = compute_similarity(x, y, measure=measure, chunk_size=chunk_size)
    assert isinstance(actual, float)
    assert actual == pytest.approx(compute_reference(x, y, measure), abs=1e-9)


def test_svcca_keeps_the_requested_variance():
    x, y = make_layers()
    actual = compute_similarity(x, y, "svcca", variance_fraction=0.8)
    assert actual == pytest.approx(compute_reference(x, y, "svcca", 0.8), abs=1e-9)


@parametrize_measures
def test_dead_units_offsets_and_scale_have_no_effect(measure):
    x, y = make_layers()
    expected = pytest.approx(compute_reference(x, y, measure), abs=1e-7)
    with_dead_units = np.hstack([np.zeros((100, 3)), x + 1e6, np.full((100, 2), 0.1)])
    assert compute_similarity(with_dead_units, y, measure) == expected
    assert compute_similarity(1e200 * x, 1e-200 * y, measure) == expected
    assert compute_similarity(np.full((100, 4), 0.1), y, measure) == 0


@parametrize_measures
def test_dicts_give_a_table_of_all_pairs(measure):
    x, y = make_layers()
    a, b = {"conv": x, 2: np.maximum(y - 3, 0)}, {"conv": y, "out": np.tanh(x), "in": x[:, :1]}
    expected = [[compute_reference(u, v, measure) for v in b.values()] for u in a.values()]
    expected = pd.DataFrame(expected, list(a), list(b))
    pd.testing.assert_frame_equal(compute_similarity(a, b, measure), expected, atol=1e-7)
    assert compute_similarity(a, y, measure).columns.tolist() == ["b"]


def test_tensors_images_sparse_and_labelled_rows_are_accepted():
    x, y = make_layers()
    expected = pytest.approx(compute_reference(x, y, "cka"))
    images = torch.tensor(x, requires_grad=True).view(100, 3, 2, 2)
    assert compute_similarity(images, sparse.csr_array(y)) == expected
    index = [f"row{number}" for number in range(100)]
    assert compute_similarity(pd.DataFrame(x, index), pd.DataFrame(y, index)[::-1]) == expected


def test_rows_are_read_in_chunks():
    x, y = make_layers()
    row_counts = []

    class RecordingView:
        shape, dtype = x.shape, x.dtype

        def __getitem__(self, rows):
            row_counts.append(len(x[rows]))
            return x[rows]

    compute_similarity(RecordingView(), y, chunk_size=16)
    assert max(row_counts) == 16


def test_correlations_that_the_ranks_force_are_reported():
    x, y = np.random.default_rng(0).normal(size=(2, 20, 30))
    with pytest.raises(ValueError, match="rank 19 in 20 rows"):
        compute_similarity(x, y, "pwcca")
    with pytest.warns(UserWarning, match="5 canonical correlations are 1"):
        compute_similarity(x[:, :12], y[:, :12], "pwcca")


X, Y = make_layers()


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (X, Y, {"measure": "rsa"}, "measure='rsa'"),
        (X, Y, {"variance_fraction": 0.9}, "applies to measure='svcca'"),
        (X, Y, {"chunk_size": 0}, "chunk_size=0"),
        (X, Y[:50], {}, "50"),
        (X[:2], Y[:2], {}, "at least 3 rows"),
        ({}, Y, {}, "a is an empty dict"),
        (X, {"fc": np.where(Y > 5, np.nan, Y)}, {}, r"b\['fc'\] has NaN"),
    ],
)
def test_invalid_input_is_refused(a, b, options, message):
    with pytest.raises(ValueError, match=message):
        compute_similarity(a, b, **options)
