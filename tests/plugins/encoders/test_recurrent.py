import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import covary

ONE_EPOCH = {"epochs": 1}


def make_pulse_data(n_rows=900, n_steps=6):
    """Return sequences with one pulse per channel, and the sign of the delay between them."""
    rng = np.random.default_rng(0)
    x, times = 0.1 * rng.normal(size=(n_rows, n_steps, 2)), rng.random((n_rows, n_steps))
    times = times.argsort(1)[:, :2]
    x[np.arange(n_rows)[:, None], times, [0, 1]] += 1
    return x, np.sign(times[:, 0] - times[:, 1]) + 0.1 * rng.normal(size=n_rows)


def make_model(optimizer=ONE_EPOCH, objective="cca", missing="error", **options):
    encoders = [{"name": "recurrent", "units": 12, **options}, "linear"]
    return covary.Model(
        1,
        encoders=encoders,
        objective=objective,
        optimizer=optimizer,
        missing=missing,
        random_state=0,
    )


@pytest.mark.parametrize(
    ("cell", "optimizer"),
    [
        ("lstm", {"name": "stochastic", "precision": "bfloat16"}),
        ("gru", {"name": "noi"}),
        ("lstm", {"name": "lbfgs"}),
    ],
)
def test_recurrent_encoder_learns_the_order_of_two_pulses(cell, optimizer):
    x, y = make_pulse_data()
    x = x * [1e-3, 1e3] + [1e4, 0]
    if optimizer["name"] != "lbfgs":
        optimizer = optimizer | {"epochs": 20, "batch_size": 100, "learning_rate": 0.03}
    fitted = make_model(optimizer, cell=cell).fit([x[:600], y[:600]])
    assert fitted.score([x[600:], y[600:]]) > 0.93  # a linear map reaches about 0.88
    assert fitted.score([x[600:, ::-1], y[600:]]) < -0.93


def test_padded_rows_are_read_as_the_shorter_sequences_scaled_by_channel():
    x, y = make_pulse_data(60)
    x = x * [5, 1] + np.arange(6)[:, None]
    lengths = np.arange(60) % 6 + 1
    x[np.arange(6) >= lengths[:, None]] = np.nan
    fitted = make_model(missing="impute", bidirectional=True, layers=2).fit([x, y])
    module, codes = fitted.encoders_["view0"], fitted.encode([x], head=False)["view0"]
    scaled = torch.tensor((x - np.nanmean(x, (0, 1))) / np.nanstd(x, (0, 1))).float()
    for row in range(6):
        steps = scaled[row, : lengths[row]]
        forward, backward = module.stacks[0](steps)[0], module.stacks[1](steps.flip(0))[0]
        summary = torch.cat([forward[-1], forward.mean(0), backward[-1], backward.mean(0)])
        assert_allclose(codes[row], module.readout(summary).detach(), atol=1e-5)


@pytest.fixture
def cudnn_restriction():
    """Reject what cuDNN rejects: a backward pass through an RNN that ran in eval mode."""
    backward_passes = []

    def check_mode(module, inputs, output):
        if isinstance(module, torch.nn.RNNBase) and output[0].requires_grad:
            was_training = module.training

            def check_backward(gradient):
                assert was_training, "cudnn RNN backward can only be called in training mode"
                backward_passes.append(module)

            output[0].register_hook(check_backward)

    with torch.nn.modules.module.register_module_forward_hook(check_mode):
        yield backward_passes


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_noise_regularisation_backpropagates_in_training_mode(cudnn_restriction, cell):
    make_model(objective=["cca", "noise_regularisation"], cell=cell).fit(list(make_pulse_data(60)))
    assert cudnn_restriction


def test_an_exported_module_backpropagates_in_training_mode(cudnn_restriction):
    x, y = make_pulse_data(60)
    fitted = make_model(bidirectional=True, layers=2).fit([x, y])
    cudnn_restriction.clear()
    inputs = torch.tensor(x, dtype=torch.float32, requires_grad=True)
    codes = fitted.to_module().eval()(inputs)
    codes.sum().backward()
    assert len(cudnn_restriction) == 2
    assert_allclose(codes.detach(), fitted.transform(x), atol=1e-4)


def test_the_mirror_decoder_reconstructs_a_sequence():
    amplitude = np.random.default_rng(0).normal(size=(200, 1))
    x = amplitude * [1, -1, 0.5, 2]
    objective = {"reconstruction": {"decoders": ["mirror", "linear"]}}
    optimizer = {"epochs": 80, "batch_size": 60, "learning_rate": 0.03}
    fitted = make_model(optimizer, objective).fit([x, amplitude])
    assert np.mean((fitted.predict(x, "view0") - x) ** 2) < 0.1 * x.var()
