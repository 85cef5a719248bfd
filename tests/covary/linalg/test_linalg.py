import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from covary.numerics import Moments, gram, leading_eigenvectors, leading_singular_vectors


@given(size=st.integers(1, 50), offset=st.floats(-1e6, 1e6), seed=st.integers(0, 999))
def test_chunked_weighted_moments_equal_numpys(size, offset, seed):
    rng = np.random.default_rng(seed)
    rows, weights = rng.normal(size=(50, 3)) + offset, rng.uniform(0.1, 2, size=50)
    chunks = zip(torch.tensor(rows).split(size), torch.tensor(weights).split(size), strict=True)
    moments = Moments.of(({"x": chunk}, weights) for chunk, weights in chunks)
    assert_allclose(moments.joint, np.cov(rows.T, aweights=weights, bias=True), atol=1e-8)
    assert_allclose(moments.joint_mean, np.average(rows, 0, weights), atol=1e-8)


def test_the_symmetric_product_is_the_product():
    rows = np.random.default_rng(0).normal(size=(30, 700))
    assert_allclose(gram(torch.tensor(rows)), rows.T @ rows, atol=1e-12)


@pytest.mark.parametrize(
    "values",
    [
        0.9 ** np.arange(500),
        np.linspace(1, 0.9, 500),
        np.r_[np.ones(30), np.zeros(470)],
        np.eye(500)[0],
    ],
    ids=["falling", "flat", "repeated", "rank-one"],
)
def test_leading_vectors_are_found_whatever_the_spectrum(values):
    left, right = np.linalg.qr(np.random.default_rng(0).normal(size=(2, 500, 500))).Q
    actual, vectors = leading_eigenvectors(torch.tensor(left * values @ left.T), 5)
    assert_allclose(actual, values[:5], atol=1e-10)
    assert_allclose(vectors.T @ vectors, np.eye(5), atol=1e-10)
    matrix = torch.tensor(left * values @ right.T)
    u, v = leading_singular_vectors(matrix, 5)
    assert_allclose(u.T @ matrix @ v, np.diag(values[:5]), atol=1e-10)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-5)])
def test_the_kernel_for_large_input_gives_numpys_moments(dtype, tolerance):
    rows = (np.random.default_rng(0).normal(size=(90, 300)) + 100).astype(dtype)
    chunks = torch.from_numpy(rows).split(40)
    moments = Moments.of((({"a": c[:, :7], "b": c[:, 7:]}, None) for c in chunks), is_large=True)
    np.testing.assert_allclose(moments.joint, np.cov(rows.T, bias=True), atol=tolerance)
    np.testing.assert_allclose(moments.joint_mean, rows.mean(0, np.float64), atol=tolerance)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_gram_matrix_equals_the_plain_product(order, monkeypatch):
    monkeypatch.setattr("covary.linalg.moments._MIN_SYRK_FLOPS", 0)
    rows = np.asarray(np.random.default_rng(0).normal(size=(20, 300)), order=order)
    np.testing.assert_allclose(gram(torch.from_numpy(rows)), rows.T @ rows, atol=1e-12)
