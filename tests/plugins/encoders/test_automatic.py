import numpy as np
import pytest
import torch

import covary
from covary import ViewInfo
from covary.encoders import CNN, MLP, Automatic


def make_view_info(shape):
    return ViewInfo("x", shape, n_rows=100, n_components=2, trained=True)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1, 28, 14), CNN),
        ((32, 32, 3), CNN),
        ((784,), MLP),
        ((100, 20), MLP),
        ((1, 8, 8), MLP),
        ((16, 16, 16), MLP),
        ((3, 2, 500), MLP),
    ],
)
def test_only_images_get_a_convolutional_encoder(shape, expected):
    assert type(Automatic().settle(make_view_info(shape))) is expected


def test_an_option_of_mlp_selects_mlp():
    model = covary.DCCA().set_params(encoders__hidden=[7])
    encoder = model.recipe(["x"]).encoders_for(["x"])["x"].settle(make_view_info((1, 28, 28)))
    assert (type(encoder), encoder.hidden) == (MLP, [7])


def test_the_weight_count_does_not_grow_with_the_pixel_count():
    views = [make_view_info((3, side, side)) for side in (48, 384)]
    small, large = (
        sum(p.numel() for p in Automatic().settle(view).build(view).parameters()) for view in views
    )
    assert large < 1.1 * small


@pytest.mark.parametrize("shape", [(2, 13, 12), (13, 12, 2), (1, 2, 30), (1, 4, 5, 6)])
def test_the_mirror_of_a_cnn_restores_the_shape(shape):
    view = make_view_info(shape)
    encoder = CNN(channels=[3, 4], kernel_size=[4, 3], halving=["stride", "pool"], hidden=5)
    module = encoder.settle(view).build(view)
    assert encoder.mirror(module, view, 2)(torch.zeros(3, 2)).shape == (3, *shape)


def test_a_default_model_of_images_has_mirrors_and_is_saved(tmp_path):
    rng = np.random.default_rng(0)
    images, table = rng.normal(size=(20, 1, 12, 12)), rng.normal(size=(20, 5))
    model = covary.SplitAE(2, decoders="mirror", optimizer={"epochs": 1}).fit([images, table])
    assert any(isinstance(layer, torch.nn.Conv2d) for layer in model.encoders_["view0"])
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        covary.load(tmp_path / "model").predict(images), model.predict(images)
    )
