from itertools import combinations

import numpy as np
import pytest
import torch
from cases import compute_dense_cca, make_two_factor_data, parametrize_methods, standardize
from numpy.testing import assert_allclose
from scipy.special import huber

import covary

NAMES = ["barlow_twins", "vicreg", "stochastic_decorrelation"]
# More columns than rows, and standard deviations both below and above 1.
CODES = np.random.default_rng(0).normal(size=(3, 5, 6)).cumsum(0) + 2
OFF_DIAGONAL = ~np.eye(6, dtype=bool)


def compute_barlow_twins(f, g):
    cross = np.corrcoef(f.T, g.T)[:6, 6:]
    return ((1 - cross.diagonal()) ** 2).sum() + 0.3 * (cross[OFF_DIAGONAL] ** 2).sum()


def compute_vicreg(f, g):
    hinge = [np.maximum(0, 1 - np.sqrt(z.var(0) + 1e-4)).mean() for z in (f, g)]
    covariance_penalties = [(np.cov(z.T, bias=True)[OFF_DIAGONAL] ** 2).sum() / 6 for z in (f, g)]
    return 2 * ((f - g) ** 2).mean() + 3 * np.mean(hinge) + 5 * sum(covariance_penalties)


def compute_stochastic_decorrelation(f, g, compute_penalty=abs):
    distance = ((standardize(f) - standardize(g)) ** 2).sum(1).mean()
    penalties = [compute_penalty(np.corrcoef(z.T)[OFF_DIAGONAL]) for z in (f, g)]
    return distance + 0.3 * np.sum(penalties)


@pytest.mark.parametrize("n_views", [2, 3])
@pytest.mark.parametrize(
    ("reference", "options"),
    [
        (compute_barlow_twins, {"redundancy": 0.3}),
        (compute_vicreg, {"invariance": 2, "variance": 3, "covariance": 5}),
        (compute_stochastic_decorrelation, {"decorrelation": 0.3, "smoothing": 0}),
    ],
)
def test_the_loss_is_the_dense_formula_as_the_mean_over_pairs(reference, options, n_views):
    expected = np.mean([reference(f, g) for f, g in combinations(CODES[:n_views], 2)])
    actual = covary.as_loss(reference.__name__.removeprefix("compute_"), **options)(
        *torch.tensor(CODES[:n_views])
    )
    assert actual.item() == pytest.approx(expected, rel=1e-4)  # the ridge is 1e-6 of the variance


def test_smoothing_gives_the_huber_penalty():
    expected = compute_stochastic_decorrelation(*CODES[:2], lambda c: huber(0.4, c) / 0.4)
    loss = covary.as_loss("stochastic_decorrelation", decorrelation=0.3, smoothing=0.4)
    assert loss(*torch.tensor(CODES[:2])).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("objective", ["stochastic_decorrelation", ["cca", "noise_regularisation"]])
@pytest.mark.parametrize(("options", "has_warmup"), [({}, True), ({"warmup": None}, False)])
def test_a_declared_warmup_applies_unless_the_optimizer_sets_one(objective, options, has_warmup):
    model = covary.Model(
        2, encoders="linear", objective=objective, optimizer={"epochs": 3} | options
    )
    assert ("infonce" in model.fit(make_two_factor_data()[:2]).history_) == has_warmup


def test_memory_keeps_an_earlier_batchs_sign_in_training_only():
    a, b = np.random.default_rng(0).normal(size=(2, 50))
    first_batch, second_batch = (torch.tensor(np.c_[a, sign * a + b]) for sign in (5, -0.5))
    magnitude = -np.corrcoef(second_batch.T)[0, 1]
    loss = covary.as_loss("stochastic_decorrelation", decorrelation=0.25, smoothing=0, memory=0.9)
    loss(first_batch, first_batch)
    assert loss(second_batch, second_batch).item() == pytest.approx(-magnitude, abs=1e-4)
    assert loss.eval()(second_batch, second_batch).item() == pytest.approx(magnitude, abs=1e-4)


def test_a_line_search_ignores_memory():
    model = covary.Model(2, encoders="linear", optimizer={"name": "lbfgs", "epochs": 10})
    losses = [
        model.set_params(objective={"stochastic_decorrelation": {"memory": memory}}, random_state=0)
        .fit(make_two_factor_data()[:2])
        .history_["loss"]
        for memory in (0, 0.9)
    ]
    assert_allclose(*losses, rtol=0)


@parametrize_methods(NAMES)
def test_the_defaults_find_both_shared_factors(name):
    x, y, _ = make_two_factor_data()
    optimizer_options = {"name": "lbfgs", "epochs": 60}
    model = covary.Model(
        2, encoders="linear", objective=name, optimizer=optimizer_options, random_state=0
    )
    assert_allclose(model.fit([x, y]).correlations_, compute_dense_cca(x, y)[0][:2], atol=0.01)
