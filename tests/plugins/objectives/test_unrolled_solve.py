import pytest
import torch

from covary_plugins.objectives.unrolled_solve import solve_unrolled


@pytest.mark.parametrize("size", [1, 7, 150])  # one block, and several of unequal size
@pytest.mark.parametrize(("smallest_exponent", "tolerance"), [(-2, 1e-12), (-9, 1e-6)])
def test_the_solution_matches_lapack_in_any_units(size, smallest_exponent, tolerance):
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(3, size, size + 2, generator=generator, dtype=torch.float64)
    axes = torch.linalg.qr(noise[:, :, :size]).Q
    matrices = axes * torch.logspace(0, smallest_exponent, size, dtype=torch.float64) @ axes.mT
    right_sides = matrices @ noise[:, :, size:]
    units = torch.logspace(-4, 4, size, dtype=torch.float64)[:, None]
    actual = units * solve_unrolled(units * matrices * units.T, units * right_sides)
    expected = torch.linalg.solve(matrices, right_sides)
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)
