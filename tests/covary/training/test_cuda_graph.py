"""The bookkeeping around a CUDA graph, with a stand-in that recomputes on the captured inputs."""

from unittest.mock import patch

import numpy as np
import pytest
import torch

import covary
from covary.estimator.device_choice import is_faster_on_cpu
from covary.training import cuda_graph

VIEWS = covary.testing.sample_views(203)


def fit_dcca(views=VIEWS, **options):
    optimizer = {"epochs": 4, "batch_size": 20, "holdout": 0.1, "max_grad_norm": 1} | options
    encoders = {"name": "mlp", "hidden": [8]}
    return covary.DCCA(2, encoders=encoders, optimizer=optimizer, random_state=0, device="cpu").fit(
        views
    )


def test_replayed_steps_read_their_own_rows():
    views = covary.Views(VIEWS, {"group": np.arange(203) // 2})
    warmup = {"objective": {"name": "infonce", "positives": "group"}}
    with (
        patch("covary.optimizers.minibatch.find_capture_obstacle", return_value=None),
        patch.object(cuda_graph, "capture_graph", side_effect=lambda f, _: f) as capture,
    ):
        replayed = fit_dcca(views, cuda_graph=True, warmup=warmup)
    assert capture.call_count >= 2  # the warm-up and the objective
    expected = fit_dcca(views, warmup=warmup).transform(views)
    np.testing.assert_array_equal(replayed.transform(views), expected)


def test_a_graph_is_refused_without_a_gpu():
    with pytest.raises(ValueError, match="cuda_graph=True is not possible, since the device"):
        fit_dcca(cuda_graph=True)


def test_only_known_modules_are_capturable():
    class Subclass(torch.nn.Linear):
        pass

    hooked = torch.nn.ReLU()
    hooked.register_forward_hook(print)
    unsafe = [Subclass(1, 1), hooked, torch.nn.BatchNorm1d(1, momentum=None), torch.nn.GRU(1, 1)]
    assert not any(map(cuda_graph._is_capturable, unsafe))
    network = fit_dcca().fitted_.network
    modules = [*network.encoder_list.modules(), *network.loss_list.modules()]
    assert all(map(cuda_graph._is_capturable, modules))


@pytest.mark.parametrize(("hidden", "expected"), [([8], True), ([200, 200], False)])
def test_only_small_networks_stay_on_the_cpu(hidden, expected):
    model = covary.DCCA(2, encoders={"name": "mlp", "hidden": hidden}, optimizer={"epochs": 1})
    assert is_faster_on_cpu(model.fit(VIEWS).fitted_.network) is expected
