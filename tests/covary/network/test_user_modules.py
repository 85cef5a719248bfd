"""The user's own modules: token IDs, frozen backbones, shared weights and scaling by view."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from torch import nn

import covary
from covary import SharedEncoder

RNG = np.random.default_rng(0)
IDS = RNG.integers(1000, 30_000, size=(120, 4))
X = RNG.normal(5, 3, size=(120, 4))
Y = 2 * X + RNG.normal(size=(120, 4))


def make_model(encoders, optimizer=None, **options):
    optimizer = {"epochs": 2, "batch_size": 40, "holdout": 0} | (optimizer or {})
    return covary.Model(2, encoders=encoders, optimizer=optimizer, random_state=0, **options)


def record_training_inputs(module, view, **options):
    batches = []

    def record(module, arguments):
        if module.training:
            batches.append(arguments[0].detach().cpu())

    module.register_forward_pre_hook(record)
    make_model([module, "linear"], {"precision": "bfloat16"}, **options).fit([view, Y])
    return torch.cat(batches)


class MixedInput(nn.Module):
    """Looks the first column up in an embedding, and takes the others as numbers."""

    def __init__(self):
        super().__init__()
        self.embedding, self.linear = nn.Embedding(30_000, 2), nn.Linear(3, 2)

    def forward(self, rows):
        return self.embedding(rows[:, 0].long()) + self.linear(rows[:, 1:])


class PositionEmbedding(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(4, 2)

    def forward(self, rows):
        return rows.float() @ self.embedding(torch.arange(4, device=rows.device))


@pytest.mark.parametrize(
    ("module", "view", "dtype"),
    [
        (nn.EmbeddingBag(30_000, 2), IDS, torch.int64),
        (nn.EmbeddingBag(30_000, 2), IDS.astype(float), torch.int64),
        (MixedInput(), IDS, torch.float32),
    ],
)
def test_token_ids_are_unchanged(module, view, dtype):
    received = record_training_inputs(module, view)
    assert received.dtype == dtype
    assert_array_equal(np.unique(received, axis=0), np.unique(IDS, axis=0))


@pytest.mark.parametrize("module", [nn.Linear(4, 2), PositionEmbedding()])
def test_counts_into_ordinary_layers_are_scaled(module):
    received = record_training_inputs(module, IDS).float()
    assert_allclose([received.mean(), received.std()], [0, 1], atol=0.02)


def test_a_model_of_token_ids_is_saved_and_exported(tmp_path):
    model = make_model([nn.Sequential(nn.Embedding(30_000, 2), nn.Flatten()), "linear"])
    model.fit([IDS, Y]).save(tmp_path / "model")
    codes = model.transform(IDS)
    assert_array_equal(covary.load(tmp_path / "model").transform(IDS), codes)
    assert_allclose(model.to_module()(torch.tensor(IDS)), codes, atol=1e-5)
    with pytest.raises(ValueError, match="needs whole numbers"):
        model.fit([IDS + 0.5, Y])


class HeadFirst(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.head, self.backbone = nn.Linear(8, 2), backbone

    def forward(self, rows):
        return self.head(self.backbone(rows))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("optimizer", ["stochastic", "lbfgs"])
@pytest.mark.parametrize("wrap", [HeadFirst, lambda b: nn.Sequential(b, nn.Linear(8, 2))])
def test_a_frozen_backbone_gives_its_own_features(wrap, optimizer):
    layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.5)
    backbone = nn.Sequential(*layers).requires_grad_(False).eval()
    options = {"encoders": [wrap(backbone), "linear"], "device": "cpu"}
    model = covary.Model(2, optimizer={"name": optimizer, "epochs": 2}, **options).fit([X, Y])
    head = next(m for m in model.encoders_["view0"].modules() if getattr(m, "in_features", 0) == 8)
    expected = head(backbone(torch.tensor(X).float())).detach()
    assert_allclose(model.encode(X, head=False)["view0"], expected, atol=1e-5)


def test_a_frozen_module_keeps_its_precision_in_a_closed_form_fit():
    class Backbone(nn.Linear):
        def forward(self, rows):
            return super().forward(rows.float() / 255)

    backbone = Backbone(4, 3).requires_grad_(False)
    model = covary.Model(2, encoders=[backbone, "identity"], device="cpu").fit([X, Y])
    assert_allclose(model.encode(X, head=False)["view0"], backbone(torch.tensor(X)), atol=1e-7)


def test_dropout_after_a_frozen_backbone_is_not_cached():
    batches, head = [], nn.Linear(8, 2)
    head.register_forward_pre_hook(lambda m, rows: batches.append(rows[0]) if m.training else None)
    backbone = nn.Linear(4, 8).requires_grad_(False)
    make_model([nn.Sequential(backbone, nn.Dropout(0.5), head), "linear"]).fit([X, Y])
    assert len(torch.cat(batches).unique(dim=0)) > 1.9 * len(X)


def test_scale_takes_a_value_for_each_view():
    assert_array_equal(
        record_training_inputs(nn.Linear(4, 2), X, scale=["none", True]).unique(dim=0),
        torch.tensor(X).float().unique(dim=0),
    )
    objective = {"cca": {"ridge": 3.0}}
    model = covary.Model(2, encoders="identity", objective=objective, scale=[True, "none"])
    expected = covary.CCA(2, ridge=3.0, scale=False).fit((X - X.mean(0)) / X.std(0), Y)
    assert_allclose(model.fit([X, Y]).correlations_, expected.correlations_)
    with pytest.raises(ValueError, match="scale has no entry for the view 'view1'"):
        covary.CCA(scale={"view0": False}).fit(X, Y)


@pytest.mark.parametrize("encoder", [nn.Linear(4, 2), "mlp"])
def test_shared_weights_survive_cloning_and_saving(encoder, tmp_path):
    shared = SharedEncoder(encoder)
    model = clone(make_model([shared, "linear", shared], objective="maxvar")).fit([X, X**2, Y])
    model.save(tmp_path / "model")
    loaded = covary.load(tmp_path / "model")
    for each in (model, loaded, clone(loaded).fit([X, X**2, Y])):
        assert each.encoders_["view0"] is each.encoders_["view2"]
        outputs = each.encode({"view0": X, "view2": X}, head=False)
        assert_array_equal(outputs["view0"], outputs["view2"])
    assert_array_equal(loaded.transform(X), model.transform(X))
    assert_allclose(
        model.loadings_["view2"][:, 0],
        np.corrcoef(Y.T, model.encode({"view2": Y})["view2"].T)[:4, 4],
        atol=1e-6,
    )


def test_views_that_cannot_share_an_encoder_are_refused():
    with pytest.raises(ValueError, match="cannot share the encoder mlp"):
        make_model(SharedEncoder("mlp")).fit([X, Y[:, :3]])
    with pytest.raises(ValueError, match="one value of scale"):
        make_model(SharedEncoder("mlp"), scale=[True, False]).fit([X, Y])
