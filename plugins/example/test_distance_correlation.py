import pytest
import torch
from covary_distance_correlation import DistanceCorrelation

import covary


def test_satisfies_the_objective_contract():
    covary.testing.check_objective(DistanceCorrelation())


def test_loss_is_minus_one_under_rotation_translation_and_scaling():
    z = torch.randn(50, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    rotation = torch.linalg.qr(z[:3]).Q
    assert DistanceCorrelation().loss(z, 4 * z @ rotation + 7).item() == pytest.approx(-1)


def test_loss_is_zero_for_exactly_independent_codes():
    values = torch.tensor([0.0, 1.0, 3.0, 8.0], dtype=torch.float64)
    x, y = torch.cartesian_prod(values, values**2).split(1, dim=1)
    assert DistanceCorrelation().loss(x, y).item() == pytest.approx(0, abs=1e-12)
