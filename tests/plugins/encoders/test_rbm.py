from itertools import product

import numpy as np
import pytest
import torch
from cases import make_two_factor_data
from scipy.special import expit, logsumexp
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score
from sklearn.neural_network import BernoulliRBM

import covary
from covary import testing
from covary_plugins.encoders.rbm import RBM, BoltzmannMachine

N_HIDDEN = 4
STATES = np.array(list(product([0.0, 1.0], repeat=N_HIDDEN)))


def compute_log_likelihood(rows, weight, hidden_bias, visible_bias, gaussian=False):
    """Compute the exact mean log-likelihood, by summing over every state of the hidden units."""
    activations = STATES @ weight + visible_bias
    log_partitions = (
        (activations**2 + np.log(2 * np.pi)) / 2 if gaussian else np.logaddexp(0, activations)
    )
    normaliser = logsumexp(STATES @ hidden_bias + log_partitions.sum(1))
    joint = logsumexp(rows @ activations.T + STATES @ hidden_bias, axis=1)
    return (joint - gaussian * (rows**2).sum(1) / 2).mean() - normaliser


def train_machine(rows, gaussian):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        machine = BoltzmannMachine(
            torch.zeros(N_HIDDEN, rows.shape[1], dtype=torch.float64), gaussian
        )
        batches = torch.tensor(rows)[torch.randint(len(rows), (1000, 100))]
        RBM(learning_rate=0.05).train(machine, iter(batches), len(batches))
    return [
        parameter.numpy()
        for parameter in (machine.weight, machine.hidden_bias, machine.visible_bias)
    ]


def test_binary_rbm_likelihood_matches_scikit_learn():
    rng = np.random.default_rng(0)
    weight = rng.normal(size=(N_HIDDEN, 16))
    probabilities = expit((2 * STATES[rng.integers(16, size=3000)] - 1) @ weight)
    train, test = np.split((rng.random(probabilities.shape) < probabilities).astype(float), [2000])
    reference = BernoulliRBM(N_HIDDEN, batch_size=50, n_iter=50, random_state=0).fit(train)
    reference_likelihood = compute_log_likelihood(
        test, reference.components_, reference.intercept_hidden_, reference.intercept_visible_
    )
    uniform_likelihood = -16 * np.log(2)
    assert reference_likelihood > uniform_likelihood + 1
    assert compute_log_likelihood(
        test, *train_machine(train, False)
    ) - uniform_likelihood > 0.95 * (reference_likelihood - uniform_likelihood)


def test_gaussian_rbm_approaches_the_likelihood_of_the_planted_model():
    rng = np.random.default_rng(0)
    weight = 3 * np.linalg.qr(rng.normal(size=(12, N_HIDDEN))).Q.T
    # Orthogonal weights and no hidden bias make all states equally likely.
    planted = (weight, np.zeros(N_HIDDEN), -weight.sum(0) / 2)
    rows = (STATES[rng.integers(16, size=3000)] - 0.5) @ weight + rng.normal(size=(3000, 12))
    train, test = np.split(rows, [2000])
    planted_likelihood = compute_log_likelihood(test, *planted, gaussian=True)
    zero_weight_likelihood = compute_log_likelihood(
        test, *(0 * parameter for parameter in planted), gaussian=True
    )
    assert compute_log_likelihood(
        test, *train_machine(train, True), gaussian=True
    ) > planted_likelihood - 0.05 * (planted_likelihood - zero_weight_likelihood)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_top_layer_separates_planted_clusters_at_any_scale(scale):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=300)
    x = scale * (np.outer(labels, rng.choice([-3, 3], 20)) + rng.normal(size=(300, 20)))
    encoder = {"name": "mlp", "hidden": [8, 8], "pretraining": {"epochs": 80}}
    frozen = {"epochs": 1, "learning_rate": 1e-12}
    model = covary.SplitAE(1, encoders=encoder, optimizer=frozen, scale=False, random_state=0)
    hidden_layers = model.fit([x, x]).encoders_["view0"][:-1]
    top_activations = hidden_layers(torch.tensor(x - x.mean(0)).float()).detach()
    assert (
        adjusted_rand_score(labels, top_activations[:, top_activations.std(0).argmax()] > 0.5) == 1
    )
    assert top_activations.std(0).max() > 0.3  # of 0.5 at most; with random weights it is under 0.1


def test_pretraining_lowers_the_error_of_a_deep_sigmoid_network():
    images = load_digits().images
    views = covary.Views([images[:, :, :4], images[:, :, 4:]])
    squared_errors = []
    for pretraining in (None, "rbm"):
        encoder = {"hidden": [48] * 4, "activation": "sigmoid", "norm": "none"}
        encoder = covary.encoders.MLP(**encoder, pretraining=pretraining)
        optimizer = {"algorithm": "sgd", "epochs": 10, "batch_size": 200}
        model = covary.SplitAE(5, encoders=encoder, decoders="linear", optimizer=optimizer)
        model.set_params(random_state=0).fit(views[:1400])
        test, scalers = views[1400:], model.fitted_.network.scalers
        differences = [
            (model.predict(test.only("view0"), view) - test[view]) * scalers[view].factor.numpy()
            for view in test.names
        ]
        squared_errors.append(np.square(differences).sum())
    assert squared_errors[1] < 0.9 * squared_errors[0]


def test_a_pretrained_encoder_passes_check_method():
    encoder = {"name": "mlp", "hidden": [16], "pretraining": {"epochs": 10}}
    testing.check_method(covary.DCCA(encoders=encoder, optimizer={"name": "lbfgs", "epochs": 10}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "relu"}, "needs activation='sigmoid', not 'relu'"),
        ({"norm": "batch"}, "needs norm='none', not 'batch'"),
        ({"pretraining": "dbn"}, "pretraining=.*'rbm'"),
    ],
)
def test_incompatible_layers_and_unknown_pretraining_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        covary.DCCA(encoders={"name": "mlp", "pretraining": "rbm"} | options).fit(
            make_two_factor_data()[:2]
        )


@pytest.mark.parametrize("likelihood", ["bernoulli", "gaussian"])
def test_an_unrolled_autoencoder_reconstructs_before_any_training(likelihood):
    rng = np.random.default_rng(0)
    x = 5.0 * rng.integers(2, size=(4, 20))[rng.integers(4, size=200)]
    errors = {}
    for unroll in (False, True):
        pretraining = {"epochs": 100, "learning_rate": 0.1, "unroll": unroll}
        model = covary.SplitAE(
            3,
            encoders={"name": "mlp", "hidden": [12], "pretraining": pretraining},
            decoders=["mirror", "linear"],
            likelihoods=likelihood,
            optimizer={"epochs": 1, "learning_rate": 1e-12},
            random_state=0,
        )
        errors[unroll] = np.mean((model.fit([x, x]).predict(x, "view0") - x) ** 2) / x.var(0).mean()
    assert errors[True] < 0.1 < 0.8 < errors[False]
