from itertools import combinations

import numpy as np
import pytest
import torch
from cases import compute_dense_cca, compute_pearson, standardize

import covary

Z = np.random.default_rng(0).normal(size=(300, 3))


def compute_dense_hsic(codes, width=1.0):
    centring = np.eye(len(codes)) - 1 / len(codes)
    kernels = [
        centring @ np.exp(-((z[:, None] - z) ** 2) / (2 * width**2)) @ centring
        for z in standardize(codes).T
    ]
    return sum(
        (a * b).sum() / np.linalg.norm(a) / np.linalg.norm(b) for a, b in combinations(kernels, 2)
    )


def compute_penalty(*codes, **options):
    return float(covary.objectives.HSIC(**options).loss(*map(torch.tensor, codes)))


@pytest.mark.parametrize("width", [1.0, 2.0])
def test_hsic_matches_the_dense_formula_at_any_scale(width):
    codes = np.c_[Z[:, 0], np.sin(2 * Z[:, 0]) + Z[:, 1] / 3, Z[:, 1] + Z[:, 2]]
    actual = compute_penalty(codes * [1e-5, 1, 1e4] + 3, width=width)
    assert actual == pytest.approx(compute_dense_hsic(codes, width), rel=1e-3)


def test_the_penalty_includes_the_canonical_variates():
    f = np.c_[Z[:, 0], Z[:, 0] ** 2 + Z[:, 1]]
    g = f @ [[1, 2], [-1, 1]] + Z[::-1, 1:]
    _, left, right = compute_dense_cca(f, g)
    baseline = compute_dense_hsic(f) + compute_dense_hsic(g)
    assert compute_penalty(f, g, canonical=False) == pytest.approx(baseline, rel=1e-3)
    assert compute_penalty(f, g) == pytest.approx(
        baseline + compute_dense_hsic(f @ left) + compute_dense_hsic(g @ right), rel=1e-3
    )


def test_hsic_detects_uncorrelated_dependence():
    z = np.r_[Z[:, 0], -Z[:, 0]]
    assert abs(compute_pearson(z, abs(z))) < 1e-12
    assert compute_penalty(np.c_[z, abs(z)]) > 0.3
    assert compute_penalty(Z[:, :2]) < 0.03


def test_hsic_makes_the_second_component_learn_the_weaker_source():
    # The first source's square correlates at 0.9² = 0.81, and so beats the second source.
    x, noise = np.random.default_rng(1).normal(size=(2, 3000, 2))
    rho = np.array([0.9, 0.7])
    y = rho * x + np.sqrt(1 - rho**2) * noise
    model = covary.Model(
        2,
        encoders={"name": "mlp", "hidden": [32, 32]},
        optimizer={"epochs": 30, "batch_size": 300},
        random_state=1,
    )
    train, test = [x[:1500], y[:1500]], x[1500:]
    baseline = model.fit(train).transform(test)
    assert abs(compute_pearson(baseline[:, 1], test[:, 0] ** 2)) > 0.8
    independent = model.set_params(objective=["cca", "hsic"]).fit(train).transform(test)
    assert abs(compute_pearson(independent, test)).min() > 0.9
