"""Degenerate inputs and failures of deep losses and the training loop."""

import numpy as np
import pytest
import torch
from cases import (
    TRAINED,
    compute_dense_cca,
    compute_pearson,
    make_fast_model,
    make_tied_correlation_data,
    make_two_factor_data,
    parametrize_methods,
)
from numpy.testing import assert_allclose

import covary

X, Y, LABEL = make_two_factor_data()


def compute_cca_loss(f, g):
    widths = {"f": f.shape[1], "g": g.shape[1]}
    layout = covary.Layout(f.shape[1], {}, {}, {}, widths, {})
    f, g = f.requires_grad_(), g.requires_grad_()
    loss = covary.objectives.CCA().build(layout)(covary.Batch({"f": f, "g": g}))
    return loss.item(), torch.cat(torch.autograd.grad(loss, [f, g]), dim=1)


def test_repeated_correlations_give_the_sum_and_a_finite_gradient():
    loss, gradient = compute_cca_loss(*map(torch.tensor, make_tied_correlation_data()))
    assert loss == pytest.approx(-2.4, abs=1e-5)
    assert gradient.isfinite().all()


def test_dead_units_give_a_finite_gradient():
    f, g = (torch.tensor(view * [1, 1, 0, 0] + 3) for view in make_tied_correlation_data())
    loss, gradient = compute_cca_loss(f, g)
    assert loss == pytest.approx(-1.2, abs=1e-5)
    assert gradient.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("scale", [30, 1e-4])
def test_the_loss_is_invariant_to_code_scale_and_dtype(dtype, scale):
    f, g = (torch.tensor(scale * view[:, :4]).to(dtype) for view in (X, Y))
    expected = compute_dense_cca(f.double().numpy(), g.double().numpy())[0].sum()
    assert compute_cca_loss(f, g)[0] == pytest.approx(-expected, abs=1e-4)
    assert compute_cca_loss(f, f.detach().clone())[0] >= -4


@parametrize_methods(
    [name for name in TRAINED if isinstance(make_fast_model(name), covary.DeepMethod)]
)
def test_a_short_last_batch_is_merged(name):
    x, y, label = make_two_factor_data(65)
    model = make_fast_model(name, 8, optimizer__batch_size=32, optimizer__holdout=0).fit(
        [x, y], label
    )
    assert np.isfinite(model.history_["loss"]).all()
    assert np.isfinite(model.transform(x)).all()


def test_a_batch_no_larger_than_the_codes_is_refused():
    with pytest.raises(ValueError, match=r"batch of 8 rows.*larger batch_size.*'noi'"):
        covary.DCCA(8, optimizer={"batch_size": 8}).fit([X, Y])
    make_fast_model("dcca", 8, optimizer={"name": "noi", "batch_size": 8, "epochs": 2}).fit([X, Y])


@parametrize_methods(
    [name for name in TRAINED if isinstance(make_fast_model(name), covary.DeepMethod)]
)
@pytest.mark.parametrize("learning_rate", [1e6, 1e20])
def test_divergence_is_an_error_with_the_step(name, learning_rate):
    optimizer = {"algorithm": "sgd", "learning_rate": learning_rate, "epochs": 40, "patience": None}
    model = make_fast_model(name, optimizer=optimizer)
    with pytest.raises(ValueError, match=r"diverged at .*step"):
        model.fit([X, Y], LABEL)
    assert not hasattr(model, "correlations_")


@parametrize_methods(
    [name for name in TRAINED if name not in ("splitae", "vcca")]
)  # these encode one view
def test_codes_correlate_as_reported_and_in_order(name):
    model = make_fast_model(name).fit([X, Y], LABEL)
    assert_allclose(compute_pearson(*model.encode([X, Y]).values()), model.correlations_, atol=1e-5)
    assert_allclose(model.correlations([X, Y]), model.correlations_, atol=1e-5)
    assert model.correlations_[0] >= model.correlations_[1]


def test_deep_codes_retrieve_their_paired_rows():
    x = np.random.default_rng(0).uniform(-1, 1, size=(700, 3))
    y = np.c_[x[:, 0] ** 3, np.exp(x[:, 1]), x[:, 2] + x[:, 0]]
    model = covary.DCCA(3, optimizer={"epochs": 150}, random_state=0).fit([x[:600], y[:600]])
    f, g = model.encode([x[600:], y[600:]]).values()
    nearest = ((f[:, None] - g) ** 2).sum(2).argmin(1)
    assert (nearest == np.arange(100)).mean() > 0.5  # chance is 0.01


@pytest.mark.parametrize("value", [0.1, 0.3, 0.7, 1.1, 1.3])
def test_constant_codes_have_no_correlation_and_are_no_divergence(value):
    loss = covary.as_loss("cca", widths=[2, 2])
    constant = torch.full((7, 2), value, dtype=torch.float64) * torch.tensor([1.0, 3.0])
    assert abs(float(loss(constant, torch.arange(14.0).view(7, 2).sin()))) < 1e-6
