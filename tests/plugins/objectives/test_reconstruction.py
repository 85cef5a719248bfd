import numpy as np
import pytest
import torch
from cases import make_two_factor_data
from torch import nn

import covary
from covary import testing

X, Y, _ = make_two_factor_data()
VIEWS = {"x": X, "y": Y}
IMAGES = np.random.default_rng(0).normal(size=(200, 2, 3, 4))
IMAGE_ENCODER = nn.Sequential(nn.Flatten(), nn.Linear(24, 2))


def fit_model(views=VIEWS, encoders="linear", epochs=1, missing="error", **options):
    optimizer = {"name": "stochastic", "epochs": epochs}
    objective = {"reconstruction": options}
    model = covary.Model(2, encoders=encoders, objective=objective, optimizer=optimizer)
    return model.set_params(random_state=0, scale=False, missing=missing).fit(views)


def get_loss(model):
    return model.losses_["reconstruction"]


def get_decoder_parameters(model):
    return [
        (layer.weight.detach().numpy().T, layer.bias.detach().numpy())
        for layer in get_loss(model).decoders
    ]


def get_layer_widths(module):
    return [layer.out_features for layer in module.modules() if isinstance(layer, nn.Linear)]


@pytest.mark.parametrize("kind", ["own", "split", "shared"])
def test_the_loss_is_the_dense_formula(kind):
    model = fit_model(
        encoders=["linear", None if kind == "split" else "linear"], shared=kind == "shared"
    )
    (p, a), (q, b) = get_decoder_parameters(model)
    f, g = np.random.default_rng(1).normal(size=(2, 200, 2))
    pairs = {"own": [(f, g)], "split": [(f, f)], "shared": [(h, h) for h in (f, g, (f + g) / 2)]}
    errors = [((X - u @ p - a) ** 2).sum() + ((Y - v @ q - b) ** 2).sum() for u, v in pairs[kind]]
    outputs = {v: torch.tensor(c).float() for v, c in zip(model.encoders_, (f, g), strict=False)}
    batch = covary.Batch(outputs, {view: torch.tensor(rows) for view, rows in VIEWS.items()})
    assert get_loss(model)(batch).item() == pytest.approx(np.mean(errors) / 200, rel=1e-6)


def test_the_shared_form_conforms():
    testing.check_objective({"name": "reconstruction", "shared": True})


def test_linear_autoencoders_reach_the_error_of_pca():
    model = covary.Model(2, encoders="linear", objective="reconstruction", optimizer="lbfgs")
    model.set_params(random_state=0).fit(VIEWS)
    residual_variance = sum(np.linalg.eigvalsh(np.corrcoef(view.T))[:-2].sum() for view in (X, Y))
    assert model.history_.loss.iloc[-1] == pytest.approx(residual_variance, rel=1e-4)


@pytest.mark.parametrize(
    ("encoders", "decoders", "expected"),
    [
        ("linear", "auto", [[5], [4]]),
        ("mlp", "auto", [[256, 5], [256, 4]]),
        ({"name": "mlp", "hidden": [9, 7]}, {"y": "linear", "x": "mirror"}, [[7, 9, 5], [4]]),
        ([{"name": "mlp", "hidden": [9, 7]}, None], "mirror", [[7, 9, 5], [7, 9, 4]]),
    ],
)
def test_each_view_gets_the_requested_decoder(encoders, decoders, expected):
    model = fit_model(encoders=encoders, decoders=decoders)
    assert [get_layer_widths(decoder) for decoder in get_loss(model).decoders] == expected


def test_a_users_decoder_is_copied_trained_and_saved(tmp_path):
    user_decoder = nn.Sequential(nn.Linear(2, 24), nn.Unflatten(1, (2, 3, 4))).double()
    initial_weight = user_decoder[0].weight.detach().clone()
    model = fit_model([X, IMAGES], ["linear", None], decoders=["linear", user_decoder])
    assert torch.equal(user_decoder[0].weight, initial_weight)
    assert not torch.allclose(
        next(get_loss(model).decoders[1].parameters()), initial_weight.float()
    )
    model.save(tmp_path / "model")
    assert model.predict(X).shape == IMAGES.shape
    np.testing.assert_array_equal(covary.load(tmp_path / "model").predict(X), model.predict(X))


def test_an_in_place_decoder_does_not_modify_the_codes():
    decoder = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(2, 5))
    loss = get_loss(fit_model([X, X], decoders=decoder))
    codes, rows = -torch.ones(3, 2), torch.zeros(3, 5)
    loss(covary.Batch({"view0": codes, "view1": codes}, {"view0": rows, "view1": rows}))
    assert (codes == -1).all()


@pytest.mark.parametrize(
    ("decoder", "message"),
    [
        (nn.Linear(2, 23), r"'view1'.*\(2, 3, 4\).*gave \(2, 23\)"),
        (nn.Linear(3, 24), "'view1'.*width 2.*failed"),
        (nn.Sequential(nn.Linear(2, 24), nn.Unflatten(1, (3, 4, 2))), r"gave \(2, 3, 4, 2\)"),
        (nn.GRU(2, 24), "gave a tuple"),
        ("mirror", "Custom of the view 'view1' has no mirror.*'linear'"),
        ("mirrored", "decoders=.*'mirror'"),
    ],
)
def test_invalid_decoders_are_refused(decoder, message):
    with pytest.raises(ValueError, match=message):
        fit_model([X, IMAGES], ["linear", IMAGE_ENCODER], decoders=["auto", decoder])


def test_a_shared_code_needs_one_width():
    with pytest.raises(ValueError, match="one width"):
        fit_model(encoders=["linear", {"name": "linear", "width": 3}], shared=True)


def test_predict_decodes_on_trained_routes_and_regresses_on_others():
    model = fit_model()
    (p, a), _ = get_decoder_parameters(model)
    f = model.encode({"x": X}, head=False)["x"]
    np.testing.assert_allclose(model.predict(X, "x"), f @ p + a + X.mean(0), atol=1e-5)
    design = np.c_[f, np.ones(200)]
    np.testing.assert_allclose(model.predict(X, "y"), design @ np.linalg.lstsq(design, Y)[0])


def test_a_shared_code_is_the_mean_over_the_views_that_a_row_has():
    model = fit_model(VIEWS | {"z": X[:, :3]}, shared=True, missing="drop")
    r, c = get_decoder_parameters(model)[2]
    f, g = model.encode(VIEWS, head=False).values()
    shared, incomplete = (f + g) / 2, Y.copy()
    shared[0], incomplete[0, 0] = f[0], np.nan
    expected = shared @ r + c + X[:, :3].mean(0)
    np.testing.assert_allclose(model.predict({"x": X, "y": incomplete}), expected, atol=1e-5)
