"""Each bundled objective learns under each gradient optimizer, or is refused with the reason."""

import numpy as np
import pytest
from cases import assert_same_codes, make_two_factor_data
from numpy.testing import assert_allclose

import covary
from covary import registry

X, Y, LABEL = make_two_factor_data(120)
EXACT = covary.CCA(2).fit(X, Y).correlations_
OPTIMIZERS = {
    "stochastic": {"epochs": 50, "learning_rate": 0.2},
    "lbfgs": {"epochs": 25},
    "noi": {"epochs": 15, "learning_rate": 0.05, "batch_size": 20},
}
# The minima of these need not be the most correlated directions, so only their loss is checked.
NOT_CORRELATING = {"heavy_tails", "hsic", "sparsity", "mapped_distance", "relative_distance"}
NOT_CORRELATING |= {"pair_margin", "reconstruction", "tensor_fit"}


class LossRecorder:
    """Records the loss over all rows before and after training."""

    def covary_train_start(self, run):
        self.initial = run.problem.evaluate(run.problem.rows, 1000)["loss"]

    def covary_train_end(self, run):
        self.final = run.problem.evaluate(run.problem.rows, 1000)["loss"]


def make_model(objective, name, encoders="linear", **options):
    optimizer = {"name": name, "holdout": 0} | options
    parts = {"encoders": encoders, "objective": objective, "optimizer": optimizer}
    return covary.Model(2, **parts, random_state=0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("name", registry.names("objectives"))
def test_each_objective_learns_or_is_refused_with_the_reason(name, optimizer):
    objective = covary.Objective.parse(name)
    side = {"label": LABEL, "confounds": np.random.default_rng(0).normal(size=(len(X), 1))}
    views = covary.Views([X, Y], {column: side[column] for column in objective.side_columns()})
    terms = [name, "cca"] if name == "noise_regularisation" else name  # alone, it has no signal
    model = make_model(terms, optimizer, **OPTIMIZERS[optimizer])
    try:
        model.fit(views, callbacks=[losses := LossRecorder()])
    except ValueError as error:
        message = str(error)
    else:
        assert losses.final < losses.initial - 0.01 * abs(losses.initial)
        correlation = covary.CCA(1).fit(model.encode(views, head=False)).correlations_[0]
        assert name in NOT_CORRELATING or correlation > EXACT[0] - 0.08
        return
    if "has no gradient" in message:
        assert covary.Model(2, encoders="identity", objective=name).fit(views).score(views) > 1
    else:
        assert optimizer == "noi"
        assert "depends on the other rows of its batch" in message
        model.set_params(optimizer={"name": "stochastic", "epochs": 1}).fit(views)
        assert not model.losses_[name].splittable


class SoftHGR(covary.MomentObjective):
    def loss(self, moments):
        f, g = moments.views
        penalty = (moments.covariance(f) * moments.covariance(g)).sum() / 2
        return penalty - moments.covariance(f, g).trace()


@pytest.mark.parametrize("objective", ["mcca", "eckart_young", SoftHGR])
def test_noi_reaches_the_exact_correlations_with_batches_of_two(objective):
    model = make_model(objective, "noi", batch_size=2, epochs=12, learning_rate=0.03)
    assert_allclose(model.fit(X, Y).correlations_, EXACT, atol=0.02)


def test_noi_trains_cca_on_codes_of_unequal_width():
    model = make_model("cca", "noi", ["linear", {"name": "linear", "width": 3}], batch_size=10)
    assert_allclose(model.fit(X, Y).correlations_, EXACT, atol=0.02)


def test_a_memory_too_short_for_the_covariance_is_refused():
    with pytest.raises(ValueError, match=r"span 2 rows.*needs 3"):
        make_model("mcca", "noi", batch_size=2, memory=0).fit(X, Y)


def test_the_running_means_are_checkpointed(tmp_path):
    options = {"batch_size": 10, "schedule": "constant"}
    resumed = make_model("mcca", "noi", epochs=1, **options)
    resumed.set_params(checkpoint=tmp_path / "checkpoint").fit(X, Y)
    resumed.set_params(optimizer__epochs=3).fit(X, Y)
    uninterrupted = make_model("mcca", "noi", epochs=3, **options).fit(X, Y)
    assert_same_codes(uninterrupted, [X, Y], resumed, [X, Y], atol=0)
