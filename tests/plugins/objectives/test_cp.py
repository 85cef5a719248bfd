import numpy as np
import pytest
import tensorly
import torch
from tensorly.decomposition import parafac

from covary_plugins.objectives import moment_tensor
from covary_plugins.objectives.cp import Deflation, run_als_sweep
from covary_plugins.objectives.moment_tensor import (
    DenseContraction,
    ImplicitContraction,
    build_contraction,
    compute_moment_tensor,
)

RNG = np.random.default_rng(0)
ROWS = [torch.tensor(RNG.exponential(size=(40, width)) - 1) for width in (5, 4, 6, 3)]
ROW_WEIGHTS = torch.tensor(RNG.dirichlet(np.ones(40)))
TENSOR = np.einsum("n,na,nb,nc,nd->abcd", ROW_WEIGHTS, *ROWS)
START = [RNG.normal(size=(width, 3)) for width in TENSOR.shape]


def build_dense_contraction(rows, row_weights):
    return DenseContraction(compute_moment_tensor(rows, row_weights))


parametrize_contractions = pytest.mark.parametrize(
    "factory", [build_dense_contraction, ImplicitContraction]
)


def test_the_tensor_is_the_same_in_chunks(monkeypatch):
    monkeypatch.setattr(moment_tensor, "_CHUNK_ENTRIES", 150)
    np.testing.assert_allclose(compute_moment_tensor(ROWS, ROW_WEIGHTS), TENSOR, atol=1e-14)


@parametrize_contractions
def test_joint_sweeps_are_parafac_from_the_same_start(factory):
    contract, factors = factory(ROWS, ROW_WEIGHTS), [torch.tensor(factor) for factor in START]
    for _ in range(20):
        factors, fit = run_als_sweep(contract, factors)
    start = tensorly.cp_tensor.CPTensor((np.ones(3), [factor.copy() for factor in START]))
    expected = parafac(TENSOR, 3, init=start, n_iter_max=20, tol=0)
    for actual_factor, expected_factor in zip(factors, expected.factors, strict=True):
        np.testing.assert_allclose(
            actual_factor, expected_factor / np.linalg.norm(expected_factor, axis=0), atol=1e-9
        )
    residual = TENSOR - tensorly.cp_to_tensor(expected)
    assert fit == pytest.approx((TENSOR**2).sum() - (residual**2).sum(), rel=1e-9)


@parametrize_contractions
def test_the_power_method_is_rank_one_parafac_of_each_residual(factory):
    contract, deflation = factory(ROWS, ROW_WEIGHTS), Deflation([rows[:0].T for rows in ROWS])
    residual = TENSOR
    for index in range(3):
        start = [factor[:, [index]] for factor in START]
        vectors = [torch.tensor(vector) for vector in start]
        for _ in range(20):
            vectors, _ = deflation.sweep(contract, vectors)
        deflation.subtract_term(contract, vectors)
        term = parafac(residual, 1, init=(np.ones(1), start), n_iter_max=20, tol=0)
        residual = residual - tensorly.cp_to_tensor(term)
    actual = np.einsum("k,ak,bk,ck,dk->abcd", deflation.weights[:, 0], *deflation.factors)
    np.testing.assert_allclose(actual, TENSOR - residual, atol=1e-10)


def test_a_tensor_of_zeros_leaves_unit_factors():
    contract = ImplicitContraction([0 * rows for rows in ROWS], ROW_WEIGHTS)
    factors, fit = run_als_sweep(contract, [torch.tensor(factor) for factor in START])
    assert fit == 0
    np.testing.assert_allclose([factor.norm(dim=0) for factor in factors], 1)


@pytest.mark.parametrize(
    ("n_rows", "width", "factory"),
    [(5000, 8, DenseContraction), (100, 8, ImplicitContraction), (5000, 60, ImplicitContraction)],
)
def test_the_tensor_is_formed_only_when_small_relative_to_the_rows(n_rows, width, factory):
    assert type(build_contraction([torch.ones(n_rows, width)] * 3, torch.ones(n_rows))) is factory


def test_tensorly_keeps_its_backend():
    build_dense_contraction(ROWS, ROW_WEIGHTS)([torch.tensor(factor) for factor in START], 0)
    assert tensorly.get_backend() == "numpy"
