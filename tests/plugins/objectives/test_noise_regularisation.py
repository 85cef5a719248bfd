import numpy as np
import pytest
import torch
from cases import compute_dense_cca, make_two_factor_data
from torch import nn

import covary

X = torch.tensor(make_two_factor_data(60)[0])


def compute_penalty(encoder):
    """Return the penalty, and the noise that the loss sampled."""
    noise_inputs, codes = [], encoder.double()(X)
    encoder.register_forward_pre_hook(lambda _, rows: noise_inputs.append(rows[0]))
    loss = covary.as_loss("noise_regularisation", encoders=[encoder])
    return loss(codes, inputs=[X]).item(), noise_inputs[0]


def compute_correlation_norm(a, b):
    return np.linalg.norm(compute_dense_cca(a.detach().numpy(), b.detach().numpy())[0])


@pytest.mark.parametrize("width", [3, 1])
def test_the_loss_matches_the_dense_formula(width):
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(5, width), nn.Tanh())
    actual, noise = compute_penalty(encoder)
    input_correlation = compute_correlation_norm(X, noise) if width == 3 else 5 / 59**0.5
    assert actual == pytest.approx(
        abs(compute_correlation_norm(encoder(X), encoder(noise)) - input_correlation), abs=1e-4
    )


def test_a_linear_map_is_penalised_only_for_losing_rank():
    torch.manual_seed(0)
    full = nn.Linear(5, 5)
    nn.init.orthogonal_(full.weight)
    assert compute_penalty(full)[0] < 1e-5
    assert compute_penalty(nn.Sequential(nn.Linear(5, 1), nn.Linear(1, 5)))[0] > 0.2


def test_noise_does_not_change_batch_norm_or_the_saved_state():
    optimizer_options, states = {"name": "stochastic", "epochs": 2, "holdout": 0}, []
    for objective in ("cca", {"cca": {}, "noise_regularisation": {"weight": 0}}):
        model = covary.Model(2, objective=objective, optimizer=optimizer_options, random_state=0)
        states.append(model.fit(make_two_factor_data()[:2]).fitted_.network.state_dict())
    torch.testing.assert_close(*states)


def test_as_loss_requires_the_encoders():
    with pytest.raises(ValueError, match="encoders="):
        covary.as_loss("noise_regularisation")(X, inputs=[X])


def test_noise_passes_through_an_rnn_in_training_mode_without_dropout():
    rnn, settings = nn.GRU(5, 3, num_layers=2, dropout=0.5).double(), []
    rnn.register_forward_hook(lambda _, inputs, outputs: outputs[0])
    rnn.register_forward_pre_hook(lambda *_: settings.append((rnn.training, rnn.dropout)))
    compute_penalty(rnn)
    assert settings[-1] == (True, 0)  # cuDNN has no backward pass in evaluation mode
    assert rnn.dropout == 0.5
