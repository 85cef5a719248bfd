from itertools import combinations

import numpy as np
import pytest
import torch

import covary

CODES = np.random.default_rng(0).normal(size=(3, 50, 4))


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
@pytest.mark.parametrize("n_views", [2, 3])
def test_the_loss_is_the_dense_formula_at_any_scale(n_views, scale):
    expected = [
        np.linalg.norm(f - g, axis=1) ** 2 / np.linalg.norm(np.c_[f, g], axis=1) ** 2
        for f, g in combinations(CODES[:n_views], 2)
    ]
    actual = covary.objectives.RelativeDistance().loss(*torch.tensor(scale * CODES[:n_views]))
    np.testing.assert_allclose(actual, np.mean(expected, axis=0), rtol=1e-12)


def test_two_zero_codes_agree_and_have_no_gradient():
    codes = torch.zeros(2, 3, 4, dtype=torch.float64, requires_grad=True)
    loss = covary.objectives.RelativeDistance().loss(*codes).sum()
    loss.backward()
    assert loss == 0
    assert (codes.grad == 0).all()
