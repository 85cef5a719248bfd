"""Learning rates, algorithms, callbacks, monitors, extended runs and failing heads."""

from functools import partial

import numpy as np
import pytest
import torch
from cases import assert_same_codes, make_two_factor_data
from numpy.testing import assert_allclose
from torch import nn

import covary
from covary.utils.device import fork_seeded_rng

X, Y, _ = make_two_factor_data()
VIEWS = {"x": X, "y": Y}
CPU = torch.device("cpu")


class Tower(nn.Module):
    def __init__(self):
        super().__init__()
        with fork_seeded_rng(0, CPU):
            self.backbone = nn.Sequential(nn.Linear(5, 16), nn.LayerNorm(16), nn.Tanh())
            self.projection = nn.Linear(16, 2)

    def forward(self, rows):
        return self.projection(self.backbone(rows))


def make_model(encoders="linear", objective="cca", checkpoint=None, **optimizer):
    optimizer = {"name": "stochastic", "epochs": 3, "holdout": 0} | optimizer
    parts = {"encoders": encoders, "objective": objective, "optimizer": optimizer}
    return covary.Model(2, **parts, checkpoint=checkpoint, random_state=0)


class StepRecorder:
    """Records how far each parameter moves, without `hookimpl` marks."""

    def covary_train_start(self, run):
        self.initial = {n: p.detach().clone() for n, p in run.problem.network.named_parameters()}

    def covary_train_end(self, run):
        parameters = run.problem.network.named_parameters()
        self.steps = {name: p.detach() - self.initial[name] for name, p in parameters}


def measure_rates(tower, **options):
    """Return the rates of the backbone, the projection, view y and the decoders.

    Adam's first step changes each weight by the learning rate.
    """
    options |= {"epochs": 1, "schedule": "constant", "weight_decay": 0}
    model = make_model([tower, "linear"], ["cca", "reconstruction"], **options)
    model.fit(VIEWS, callbacks=[recorder := StepRecorder()])
    return [
        max(float(step.abs().max()) for name, step in recorder.steps.items() if part in name)
        for part in ("backbone", "projection", "encoder_list.1", "loss_list")
    ]


@pytest.mark.parametrize(
    ("learning_rate", "expected"),
    [
        ("auto", [5e-3] * 4),
        ({"x": 1e-4, "*": 1e-2}, [1e-4, 1e-4, 1e-2, 1e-2]),
        ({"x": 1e-3, "x.backbone": 0, "reconstruction": 1e-2}, [0, 1e-3, 5e-3, 1e-2]),
        ({"x": 1e-3, "backbone.": 1e-4, "y": 1e-2}, [1e-4, 1e-3, 1e-2, 5e-3]),
    ],
)
def test_the_most_specific_key_sets_the_rate(learning_rate, expected):
    assert_allclose(measure_rates(Tower(), learning_rate=learning_rate), expected, rtol=0.01)


@pytest.mark.parametrize("key", ["z", "x.back", "y.backbone"])
def test_a_key_that_matches_no_parameter_is_refused(key):
    with pytest.raises(ValueError, match=f"key '{key}' matches no .*'x.backbone'"):
        measure_rates(Tower(), learning_rate={key: 1e-3})


def make_pretrained_tower():
    tower = Tower()
    optimizer = torch.optim.Adam(tower.backbone.parameters(), 0.02)
    rows = torch.tensor(X, dtype=torch.float32)
    for _ in range(20):
        optimizer.zero_grad()
        (tower(rows) - rows[:, :2]).square().mean().backward()
        optimizer.step()
    return tower


def test_pretrained_weights_get_a_hundredth_of_the_default_rate():
    tower, expected = make_pretrained_tower(), [5e-5, 5e-3, 5e-3, 5e-3]
    assert_allclose(measure_rates(tower), expected, rtol=0.01)
    assert_allclose(measure_rates(tower, learning_rate=1e-3), 1e-3, rtol=0.01)
    tower.is_pretrained = False
    assert_allclose(measure_rates(tower), 5e-3, rtol=0.01)
    tower = Tower()
    tower.backbone.is_pretrained = True
    assert_allclose(measure_rates(tower), expected, rtol=0.01)


@pytest.mark.parametrize("initialize", [nn.init.kaiming_normal_, nn.init.orthogonal_])
def test_a_random_initialization_is_not_taken_for_pretraining(initialize):
    tower = Tower()
    with fork_seeded_rng(0, CPU):
        initialize(tower.backbone[0].weight)
    nn.init.ones_(tower.backbone[0].bias)
    assert_allclose(measure_rates(tower), 5e-3, rtol=0.01)


def test_the_gradient_is_clipped_to_max_grad_norm():
    options = {"learning_rate": 1.0, "weight_decay": 0, "schedule": "constant", "epochs": 1}
    model = make_model(algorithm="sgd", max_grad_norm=0.01, **options)
    model.fit(VIEWS, callbacks=[recorder := StepRecorder()])
    step = torch.cat([step.flatten() for step in recorder.steps.values()])
    assert float(step.norm()) == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(
    "algorithm", [torch.optim.RMSprop, "Adagrad", partial(torch.optim.Adam, amsgrad=True)]
)
def test_any_torch_optimizer_trains_resumes_and_loads(algorithm, tmp_path):
    model = make_model(algorithm=algorithm, epochs=60, learning_rate=0.1, warmup="infonce")
    model.set_params(checkpoint=tmp_path / "checkpoint").fit(VIEWS).fit(VIEWS)
    assert_allclose(model.correlations_, covary.CCA(2).fit(VIEWS).correlations_, atol=0.02)
    model.set_params(checkpoint=None).save(tmp_path / "model")
    loaded = covary.load(tmp_path / "model")
    assert_same_codes(model, VIEWS, loaded, VIEWS, atol=0)
    if isinstance(algorithm, partial):
        with pytest.raises(ValueError, match="again needs your own partial"):
            loaded.fit(VIEWS)
    else:
        assert loaded.optimizer["algorithm"] == algorithm


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "adamz"}, "no such class.*adamw"),
        ({"algorithm": torch.optim.LBFGS}, "optimizer='lbfgs'"),
        ({"algorithm": "adagrad", "momentum": 0.5}, "Adagrad has no momentum"),
        ({"algorithm": "rprop", "weight_decay": 0.5}, "Rprop has no decay"),
        ({"monitor": lambda model: None}, "monitor must return one number"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        make_model(**options).fit(VIEWS)


def test_callbacks_are_called_in_order_and_for_one_fit():
    class EpochRecorder:
        def __init__(self, name):
            self.name = name

        def covary_epoch(self, record):
            calls.append(f"{self.name}{record['epoch']}")

    calls, model = [], make_model(epochs=2)
    model.fit(VIEWS, callbacks=[EpochRecorder("a"), EpochRecorder("b")]).fit(VIEWS)
    assert calls == ["a1", "b1", "a2", "b2"]
    with pytest.raises(ValueError, match="one or more of the methods covary_train_start"):
        model.fit(VIEWS, callbacks=[print])
    with pytest.raises(ValueError, match="exact has no epochs"):
        covary.CCA().fit(VIEWS, callbacks=[EpochRecorder("a")])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["stochastic", "lbfgs"])
def test_the_monitor_selects_the_epoch_and_stops_early(name, tmp_path):
    scores, codes = iter([np.nan, 1, 3, 2, np.nan, 9]), []

    def score_model(model):
        codes.append(model.transform(X))
        return next(scores)

    model = make_model("mlp", name=name, epochs=9, patience=2, monitor=score_model).fit(VIEWS)
    assert_allclose(model.history_["monitor"], [np.nan, 1, 3, 2, np.nan])
    assert_allclose(model.transform(X), codes[2], atol=1e-6)
    unmonitored = make_model("mlp", name=name, epochs=9, patience=None).fit(VIEWS)
    assert_allclose(model.history_["loss"], unmonitored.history_["loss"][:5], rtol=0)
    model.save(tmp_path / "model")
    assert_same_codes(model, VIEWS, covary.load(tmp_path / "model"), VIEWS, atol=0)


def test_more_epochs_extend_a_finished_run(tmp_path):
    options = {"schedule": "constant", "checkpoint": tmp_path / "checkpoint"}
    first = make_model(**options).fit(VIEWS)
    extended = make_model(epochs=6, **options).fit(VIEWS)
    assert extended.history_[:3].equals(first.history_)  # with the seconds, so not run again
    assert_same_codes(make_model(epochs=6, schedule="constant").fit(VIEWS), VIEWS, extended, VIEWS)
    with pytest.raises(ValueError, match="has run 6 epochs, more than epochs=3"):
        first.fit(VIEWS)


def test_an_extended_run_does_not_repeat_the_warmup(tmp_path):
    model = make_model(warmup="infonce", checkpoint=tmp_path / "checkpoint").fit(VIEWS)
    history = model.set_params(optimizer__epochs=20).fit(VIEWS).history_
    assert history["infonce"].notna().tolist() == [True] + [False] * 19


class FailingLoss(covary.Loss):
    def solve(self, whitened, n_components):
        raise MemoryError("no space")


class FailingHead(covary.Objective):
    def build(self, layout):
        return FailingLoss()


def test_a_failing_head_keeps_the_trained_encoders(tmp_path):
    model = make_model({"name": "linear", "width": 3})
    expected = model.fit(VIEWS).encode(VIEWS, head=False)
    with pytest.warns(UserWarning, match=r"head failed \(MemoryError: no space\)"):
        model.set_params(head=FailingHead()).fit(VIEWS)
    assert "head failed" in str(model.summary())
    assert model.heldout_correlations_ is None
    model.save(tmp_path / "model")
    outputs = covary.load(tmp_path / "model", custom=[FailingHead]).encode(VIEWS, head=False)
    assert all(np.array_equal(outputs[view], expected[view]) for view in VIEWS)


class SequenceEncoder(nn.Module):
    """Has dropout in attention, in an RNN and as a function, and none as a layer."""

    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(1, 4, 2, dropout=0.5, batch_first=True)
        self.attention = nn.MultiheadAttention(4, 2, dropout=0.5, batch_first=True)
        self.projection = nn.Linear(20, 2)

    def forward(self, rows):
        states = self.rnn(rows[..., None])[0]
        states = self.attention(states, states, states)[0].flatten(1)
        return self.projection(nn.functional.dropout(states, 0.5, self.training))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["lbfgs", "projected"])
def test_a_line_search_minimizes_the_loss_without_any_dropout(name):
    with fork_seeded_rng(0, CPU):
        model = make_model([SequenceEncoder(), "linear"], name=name).fit(VIEWS)
    expected = -covary.CCA(2, ridge=0).fit(model.encode(VIEWS, head=False)).correlations_.sum()
    assert model.history_["loss"].iloc[-1] == pytest.approx(expected, abs=1e-3)
    assert model.encoders_["x"][0].rnn.dropout == 0.5


class RidgelessLoss(covary.Loss):
    def solve(self, whitened, n_components):
        left, _, right = torch.linalg.svd(whitened.covariance(*whitened.views))
        return [left[:, :n_components], right.T[:, :n_components]]


class Ridgeless(covary.Objective):
    def build(self, layout):
        return RidgelessLoss()


@pytest.mark.parametrize("row_count", [20, 200])
def test_a_loss_with_solve_and_no_ridges_is_solved_with_the_automatic_ridge(row_count):
    views = [X[:row_count], Y[:row_count]]
    model = covary.Model(2, encoders="identity", objective=Ridgeless()).fit(views)
    assert_same_codes(covary.CCA(2).fit(views), views, model, views)


def test_a_loss_with_solve_and_no_ridges_is_a_head():
    model = make_model().set_params(head=Ridgeless()).fit(VIEWS)
    assert_same_codes(make_model().fit(VIEWS), VIEWS, model, VIEWS)
