import numpy as np
import pytest
import torch
from cases import make_two_factor_data, standardize
from scipy.optimize import lsq_linear

import covary

X, Y, _ = make_two_factor_data()


class BoxConstrainedLinear(torch.nn.Linear):
    def project(self):
        self.weight.clamp_(-0.1, 0.2)


class Distance(covary.RowObjective):
    def loss(self, *codes):
        return (codes[0] - codes[1]).square().sum(1)


def make_model(**options):
    optimizer = {"name": "projected", "epochs": 20} | options.pop("optimizer", {})
    return covary.Model(optimizer=optimizer, random_state=0, **options)


def test_a_custom_module_reaches_bounded_least_squares():
    x, target = standardize(X), standardize(Y[:, :1])
    encoders, optimizer = (
        [BoxConstrainedLinear(5, 1, bias=False), "identity"],
        {"tolerance": 0, "epochs": 200},
    )
    fitted = make_model(encoders=encoders, objective=Distance, optimizer=optimizer, scale=False)
    weights = fitted.fit([x, target]).encoders_["view0"][0].weight.detach().cpu()[0]
    expected = lsq_linear(x, target[:, 0], (-0.1, 0.2), method="bvls")
    assert expected.active_mask.any()
    np.testing.assert_allclose(weights, expected.x, atol=1e-3)


def test_without_constraints_it_reaches_cca():
    fitted = make_model(encoders="linear", optimizer={"epochs": 200, "tolerance": 1e-7}).fit([X, Y])
    assert fitted.converged_
    expected = covary.CCA().fit([X, Y]).correlations_
    np.testing.assert_allclose(fitted.correlations_, expected, atol=1e-4)


def test_networks_and_decoders_train_and_the_loss_never_increases():
    encoders = {"name": "mlp", "hidden": [16]}
    history = make_model(encoders=encoders, objective="reconstruction").fit([X, Y]).history_
    assert history["loss"].is_monotonic_decreasing
    assert history["loss"].iloc[-1] < 0.8 * history["loss"].iloc[0]


def test_a_run_resumed_after_an_interrupt_equals_an_uninterrupted_one(tmp_path):
    class Interrupter:
        @covary.hookimpl(trylast=True)
        def covary_epoch(self, record):
            if record["epoch"] == 3:
                raise KeyboardInterrupt

    interrupted = make_model(encoders="nonnegative", checkpoint=tmp_path / "run")
    covary.plugin_manager().register(observer := Interrupter())
    try:
        with pytest.warns(UserWarning, match="Interrupted"):
            assert len(interrupted.fit([X, Y]).history_) == 3
    finally:
        covary.plugin_manager().unregister(observer)
    seconds = interrupted.history_["seconds"][0]
    expected = make_model(encoders="nonnegative").fit([X, Y]).transform(X)
    np.testing.assert_array_equal(interrupted.fit([X, Y]).transform(X), expected)
    assert interrupted.history_["seconds"][0] == seconds  # the first epoch was restored, not rerun


def test_fixed_encoders_are_refused():
    with pytest.raises(ValueError, match=r"projected has nothing to train.*'exact'"):
        make_model(encoders="identity").fit([X, Y])
