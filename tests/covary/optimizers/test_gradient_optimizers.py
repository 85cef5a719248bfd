import numpy as np
import pytest
import torch
from cases import make_two_factor_data
from numpy.testing import assert_allclose

import covary

X, Y, _ = make_two_factor_data()


def make_ill_conditioned_views(n_rows):
    """Generate collinear columns in mixed units, with correlations from 0.95 to 0.3."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(n_rows, 30)), rng.normal(size=(n_rows, 20))
    rho = np.array([0.95, 0.8, 0.5, 0.3])
    y[:, :4] = rho * x[:, :4] + np.sqrt(1 - rho**2) * y[:, :4]
    mixing = [rng.normal(size=(d, d)) * np.logspace(0, -2, d)[:, None] for d in (30, 20)]
    return [x @ mixing[0] * np.logspace(-3, 3, 30), y @ mixing[1] + 100]


@pytest.mark.parametrize("optimizer", ["stochastic", "lbfgs", "noi"])
@pytest.mark.parametrize(
    ("views", "n_components"),
    [([X, Y], 2), (make_ill_conditioned_views(1500), 4)],
    ids=["two_factor", "ill_conditioned"],
)
def test_linear_encoders_reach_the_exact_correlations(optimizer, views, n_components):
    exact = covary.CCA(n_components).fit(views).correlations_
    model = covary.DCCA(n_components, encoders="linear", optimizer=optimizer, random_state=0).fit(
        views
    )
    assert_allclose(model.correlations_, exact, atol=0.02)


@pytest.mark.parametrize("schedule", ["one_cycle", "cosine", "constant"])
def test_sgd_with_momentum_reaches_the_exact_correlations(schedule):
    optimizer = {"name": "stochastic", "algorithm": "sgd", "schedule": schedule, "epochs": 200}
    model = covary.Model(2, encoders="linear", optimizer=optimizer, random_state=0).fit(X, Y)
    assert_allclose(model.correlations_, covary.CCA(2).fit(X, Y).correlations_, atol=0.02)


def test_early_stopping_restores_the_best_weights():
    optimizer = {"epochs": 200, "patience": 5, "warmup": None, "learning_rate": 0.1}
    model = covary.DCCA(2, optimizer=optimizer, random_state=0)
    model.fit([X[:100], Y[:100]], validation=[X[100:], Y[100:]])
    losses = model.history_["heldout_loss"]
    assert len(losses) == losses.idxmin() + 1 + 5 < 200
    outputs = model.encode([X[100:], Y[100:]], head=False)
    assert -covary.CCA(2).fit(outputs).correlations_.sum() == pytest.approx(losses.min(), abs=1e-3)


def test_the_warmup_takes_the_first_epochs():
    optimizer = {"epochs": 10, "warmup": {"objective": "infonce", "fraction": 0.4}}
    history = covary.DCCA(2, optimizer=optimizer).fit(X, Y).history_
    assert history["infonce"].notna().tolist() == [True] * 4 + [False] * 6
    assert history["cca"].notna().tolist() == [False] * 4 + [True] * 6


def test_each_term_sees_its_own_minibatch_size():
    row_counts = {}

    class RowCounter(covary.RowObjective):
        def loss(self, *codes):
            if torch.is_grad_enabled():
                row_counts.setdefault(self.batch_size, set()).add(len(codes[0]))
            return codes[0].square().sum(1)

    objective = ["cca", RowCounter(batch_size=10), RowCounter(batch_size=100), RowCounter()]
    optimizer = {"name": "stochastic", "batch_size": 50, "epochs": 1, "holdout": 0}
    covary.Model(2, objective=objective, optimizer=optimizer).fit(X, Y)
    assert row_counts == {10: {10}, 100: {100}, None: {50}}


@pytest.mark.parametrize("name", ["stochastic", "lbfgs"])
def test_weight_decay_shrinks_the_weights(name):
    def fit_weight_norm(decay):
        optimizer = {"name": name, "epochs": 30, "weight_decay": decay, "holdout": 0}
        model = covary.Model(2, optimizer=optimizer, random_state=0).fit(X, Y)
        return model.encoders_["view0"][1].weight.norm()

    assert fit_weight_norm(5.0) < 0.8 * fit_weight_norm(0.0)


def test_bfloat16_networks_reach_the_exact_correlations():
    correlations = [
        covary.DCCA(2, encoders="linear", optimizer={"precision": precision}, random_state=0)
        .fit(X, Y)
        .correlations_
        for precision in ("bfloat16", "float32")
    ]
    assert not np.array_equal(*correlations)
    assert_allclose(correlations[0], covary.CCA(2).fit(X, Y).correlations_, atol=0.02)


def test_observers_receive_every_epoch(capsys):
    class EpochRecorder:
        @covary.hookimpl
        def covary_epoch(self, record):
            observed_epochs.append(record["epoch"])

    observed_epochs = []
    name = covary.plugin_manager().register(EpochRecorder())
    try:
        covary.DCCA(optimizer={"epochs": 3}).fit(X, Y)
    finally:
        covary.plugin_manager().unregister(name=name)
    assert observed_epochs == [1, 2, 3]
    assert capsys.readouterr().err == ""
    covary.DCCA(optimizer={"epochs": 3}, verbose=True).fit(X, Y)
    assert "3/3" in capsys.readouterr().err
