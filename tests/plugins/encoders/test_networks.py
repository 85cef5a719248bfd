import itertools

import numpy as np
import pytest
import torch
from cases import make_fast_model, make_two_factor_data
from torch import nn

import covary
from covary_plugins.encoders.dropout import Dropout

X, Y, _ = make_two_factor_data(60)


@pytest.mark.parametrize("shape", [(7,), (64,), (6, 9), (3, 8, 8), (8, 8, 3), (2, 4, 5, 6)])
@pytest.mark.parametrize("encoder", ["cnn", "mlp", "linear"])
def test_views_may_have_any_shape(encoder, shape):
    rows = np.random.default_rng(0).normal(size=(60, *shape))
    model = make_fast_model("dccae", encoders=[encoder, "mlp"]).fit([rows, Y])
    assert model.transform(rows).shape == (60, 2)
    assert model.predict([None, Y]).shape == rows.shape


def test_a_mismatched_shape_is_rejected():
    with pytest.raises(ValueError, match="does not fit the view 'view0'"):
        make_fast_model("dcca", encoders={"name": "cnn", "shape": [1, 2, 2]}).fit([X, Y])


def test_a_users_module_is_trained_as_a_copy():
    module = nn.Sequential(nn.LazyLinear(8), nn.Tanh(), nn.Linear(8, 6))
    original_weight = module[2].weight.clone()
    model = make_fast_model("dcca", encoders=module).fit([X, Y])
    assert torch.equal(module[2].weight, original_weight)
    assert not torch.equal(model.encoders_["view0"][0][2].weight, original_weight)
    assert model.encode([X], head=False)["view0"].shape == (60, 6)


def test_a_module_with_the_wrong_input_width_is_rejected():
    with pytest.raises(ValueError, match=r"view 'view1' must map rows of shape \(4,\)"):
        make_fast_model("dcca", encoders=nn.Linear(5, 2)).fit([X, Y])


def test_a_frozen_module_uses_the_closed_form_solver():
    module = nn.Linear(5, 5).requires_grad_(False)
    model = covary.Model(2, encoders=[module, "identity"], objective={"cca": {"ridge": 0}}).fit(
        [X, Y]
    )
    np.testing.assert_allclose(
        model.correlations_, covary.CCA(2).fit(X, Y).correlations_, atol=1e-9
    )
    assert "closed form" in model.summary()


def test_dropout_zeroes_entries_independently_and_preserves_the_mean():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        rows = Dropout(0.3)(torch.ones(20_001, 7)).numpy()
    np.testing.assert_allclose((rows == 0).mean(0), 0.3, atol=0.01)
    np.testing.assert_allclose(rows.mean(), 1, atol=0.01)
    np.testing.assert_allclose(np.corrcoef(rows.T), np.eye(7), atol=0.03)


def test_batch_norm_without_running_statistics_is_rejected():
    module = nn.Sequential(nn.Linear(5, 2), nn.BatchNorm1d(2, track_running_stats=False))
    with pytest.raises(ValueError, match="track_running_stats"):
        make_fast_model("dcca", encoders=[module, "mlp"]).fit([X, Y])


@pytest.mark.parametrize("shape", [(1, 9), (2, 7, 10), (1, 5, 4, 3)])
def test_dense_layer_size_matches_any_kernel_sizes_and_halvings(shape):
    view = covary.ViewInfo("image", shape, 10, 3, trained=True)
    options = {"channels": [2, 3, 4], "kernel_size": [4, 3, 2]}
    for halving in itertools.product(["stride", "pool", "none"], repeat=3):
        encoder = covary.encoders.CNN(**options, halving=list(halving), shape=list(shape))
        assert encoder.settle(view).build(view)(torch.ones(2, *shape)).shape == (2, 3)
    with pytest.raises(ValueError, match="halving has 1 entries for 3 convolutions"):
        covary.encoders.CNN(**options, halving=["pool"], width=3).build(view)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("dcca", {"encoders": {"name": "mlp", "hidden": [2500, 2500]}}, "An mlp of 6,262,500"),
        ("kcca", {}, "A closed-form fit of 1,500 rows.*NKCCA"),
    ],
)
def test_memory_is_checked_on_the_device_of_the_fit(monkeypatch, method, options, message):
    # The host, which is queried with `device=None`, has enough memory, and the device has none.
    monkeypatch.setattr(
        "covary.utils.memory.get_available_memory", lambda device=None: 0 if device else 2**40
    )
    with pytest.raises(ValueError, match=message):
        make_fast_model(method, **options).fit(make_two_factor_data(1500)[:2])
