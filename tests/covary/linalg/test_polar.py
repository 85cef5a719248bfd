import pytest
import torch

from covary.linalg.polar import compute_polar_factor


def make_matrix(singular_values, row_count):
    generator, count = torch.Generator().manual_seed(0), len(singular_values)
    left, right = (
        torch.linalg.qr(torch.randn(size, count, generator=generator, dtype=torch.float64)).Q
        for size in (row_count, count)
    )
    return left * torch.tensor(singular_values, dtype=torch.float64) @ right.T, left, right


@pytest.mark.parametrize(
    "singular_values",
    [[0.9, 0.5, 0.1], [1.0, 1.0, 1.0], [0.7, 0.7, 1e-6], [3e5, 2.0], [1e-20, 1e-21], [0.3]],
)
@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_polar_factor_is_the_product_of_the_singular_vectors(singular_values, is_transposed):
    matrix, left, right = make_matrix(singular_values, 5)
    actual = compute_polar_factor(matrix.T).T if is_transposed else compute_polar_factor(matrix)
    torch.testing.assert_close(actual, left @ right.T, rtol=0, atol=1e-9)


@pytest.mark.parametrize("smallest", [0.0, 1e-13, 1e-9])
def test_a_nearly_singular_matrix_gets_a_subgradient_of_the_nuclear_norm(smallest):
    matrix, left, right = make_matrix([0.9, 0.4, smallest], 3)
    factor = compute_polar_factor(matrix)
    torch.testing.assert_close(factor @ right[:, :2], left[:, :2], rtol=0, atol=1e-9)
    assert torch.linalg.matrix_norm(factor, 2) <= 1 + 1e-12
    assert float((factor * matrix).sum()) == pytest.approx(1.3 + smallest, abs=1e-8)


def test_zero_has_the_factor_zero():
    assert not compute_polar_factor(torch.zeros(2, 3, 3)).any()
