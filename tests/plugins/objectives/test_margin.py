from itertools import permutations

import numpy as np
import pytest
import torch

import covary

F, G = torch.tensor(np.random.default_rng(0).normal(size=(2, 9, 3)))


def test_the_loss_is_the_mean_hinge_over_mismatched_pairs():
    f, g = ((z - z.mean(0)) / np.sqrt(z.var(0).sum()) for z in (F.numpy(), (F + G).numpy()))
    hinges = [
        max(0, 0.7 + ((a[i] - b[i]) ** 2).sum() - ((a[i] - b[j]) ** 2).sum())
        for a, b in ((f, g), (g, f))
        for i, j in permutations(range(9), 2)
    ]
    assert covary.objectives.Margin(margin=0.7).loss(F, F + G) == pytest.approx(np.mean(hinges))


def test_neither_scaling_nor_collapse_reduces_the_loss():
    loss = covary.objectives.Margin().loss
    assert loss(1e4 * F + 7, 1e-4 * (F + G)) == pytest.approx(loss(F, F + G))
    assert loss(0 * F, 0 * G) == pytest.approx(1)
    assert loss(F, F) < 0.3


def test_training_finds_both_shared_factors():
    views = covary.testing.sample_views(500)
    model = covary.Model(2, encoders="linear", objective="margin", random_state=0).fit(views[:100])
    expected = covary.CCA(2).fit(views[:100]).correlations(views[100:])
    np.testing.assert_allclose(model.correlations(views[100:]), expected, atol=0.04)
