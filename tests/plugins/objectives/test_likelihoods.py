import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from scipy.stats import bernoulli, poisson
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss, mean_poisson_deviance
from torch import nn

import covary

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3))
PREDICTORS = X @ RNG.normal(size=(3, 6))
BINARY = (RNG.random((200, 6)) < expit(PREDICTORS)) * 1.0
COUNTS = RNG.poisson(np.exp(PREDICTORS / 2 - 1) * RNG.gamma(0.5, 4, (200, 1))) * 1.0


def fit_model(target, method=covary.SplitAE, **options):
    defaults = {"encoders": "linear", "optimizer": {"epochs": 1}, "random_state": 0}
    return method(3, **defaults | options).fit({"x": X, "y": target})


def get_families(model):
    (loss,) = model.losses_.values()
    return [likelihood.family for likelihood in loss.likelihoods]


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (BINARY, "bernoulli"),
        (2 * BINARY - 1, "bernoulli"),
        (load_digits().images[:200].astype(np.uint8), "bernoulli"),
        (COUNTS, "poisson"),
        (COUNTS + 1, "gaussian"),
        (np.log1p(COUNTS) ** 3, "gaussian"),
        (RNG.random((200, 6)), "gaussian"),
        (np.sign(PREDICTORS) * 20 + RNG.normal(size=(200, 6)), "gaussian"),
    ],
)
def test_the_family_is_selected_from_the_values(target, expected):
    assert get_families(fit_model(target)) == ["gaussian", expected]


def test_a_users_decoder_or_a_given_noise_keeps_the_gaussian():
    decoders = ["linear", nn.Linear(3, 6)]
    assert get_families(fit_model(BINARY, decoders=decoders))[1] == "gaussian"
    assert get_families(fit_model(BINARY, covary.VCCA, noise=0.5))[1] == "gaussian"


@pytest.mark.parametrize(
    ("family", "target", "compute_deviance"),
    [
        ("bernoulli", 255 * BINARY, lambda y, mean: 2 * log_loss(y / 255, mean / 255)),
        ("sigmoid", 255 * BINARY, lambda y, mean: np.mean((y - mean) ** 2) / 255**2),
        ("poisson", COUNTS, mean_poisson_deviance),
    ],
)
def test_the_loss_is_the_deviance_of_the_predictions(family, target, compute_deviance):
    model = fit_model(target, likelihoods=["gaussian", family], scale="standard")
    gaussian_error = ((model.predict(X, "x") - X) / X.std(0)) ** 2
    deviance = compute_deviance(target.ravel(), model.predict(X, "y").ravel())
    expected = 3 * gaussian_error.mean() + 6 * deviance
    assert -model.score({"x": X, "y": target}) == pytest.approx(expected, rel=1e-5)


def test_a_linear_bernoulli_decoder_is_a_logistic_regression():
    optimizer = {"name": "lbfgs", "weight_decay": 0, "holdout": 0}
    predicted = fit_model(BINARY, optimizer=optimizer).predict(X, "y")
    design = np.c_[X, np.ones(200)]
    assert_allclose(
        design @ np.linalg.lstsq(design, logit(predicted))[0], logit(predicted), atol=0.01
    )
    assert_allclose(design.T @ (BINARY - predicted) / 200, 0, atol=1e-3)  # the score equations


@pytest.mark.parametrize(
    ("family", "target", "compute_log_probability"),
    [
        ("bernoulli", BINARY, lambda y, predictor: bernoulli.logpmf(y, expit(predictor))),
        ("poisson", COUNTS, lambda y, predictor: poisson.logpmf(y, np.exp(predictor))),
    ],
)
def test_the_bound_at_the_prior_is_the_log_likelihood(family, target, compute_log_probability):
    decoder = nn.Linear(2, 6)
    nn.init.zeros_(decoder.weight)
    loss = covary.as_loss(
        "variational", 2, widths=[4], shapes=[6], decoders=decoder, likelihoods=family
    )
    prior = torch.tensor([0.0, 0, 4, 4]).expand(200, -1)  # log-variances have an offset of −4
    expected = -compute_log_probability(target, decoder.bias.detach().numpy()).sum(1).mean()
    assert loss(prior, inputs=[torch.tensor(target)]).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("method", [covary.SplitAE, covary.VCCA])
@pytest.mark.parametrize("target", [BINARY, COUNTS])
def test_a_selected_family_is_saved(method, target, tmp_path):
    model = fit_model(target, method)
    model.save(tmp_path / "model")
    loaded = covary.load(tmp_path / "model")
    assert get_families(loaded) == get_families(model)
    assert_allclose(loaded.predict(X), model.predict(X), rtol=0)


def test_missing_views_and_constant_columns_are_reconstructed_within_the_range():
    target = np.c_[BINARY, np.ones(200)]
    target[::4] = np.nan
    model = fit_model(target, missing="impute")
    predicted = model.predict(10 * X, "y")
    assert get_families(model)[1] == "bernoulli"
    assert -1e-6 < predicted.min() < predicted.max() < 1 + 1e-6
    assert (predicted[:, -1] == 1).all()


@pytest.mark.parametrize("objective", ["reconstruction", "variational"])
def test_bounded_outputs_conform(objective):
    covary.testing.check_objective({"name": objective, "likelihoods": "bernoulli"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"likelihoods": "poisson"}, "'poisson' needs non-negative counts.*'x'"),
        ({"likelihoods": "bernoulli", "noise": 0.5}, "noise=0.5 does not apply.*'x'"),
        ({"likelihoods": "binomial"}, "likelihoods='binomial'"),
    ],
)
def test_invalid_likelihoods_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit_model(BINARY, covary.VCCA, **options)
