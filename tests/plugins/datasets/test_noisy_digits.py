import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import covary
from covary_plugins.datasets.noisy_digits import split_images


@pytest.fixture(scope="module")
def data():
    return covary.load_dataset("noisy_digits")


def test_shapes_dtypes_and_range(data):
    for split, n_rows in [(data.train, 10770), (data.tune, 1440), (data.test, 1440)]:
        assert split.names == ["rotated", "noisy"]
        assert set(split.side["label"]) == set(range(10))
        for view in split.values():
            assert (view.shape, view.dtype) == ((n_rows, 256), np.float32)
            assert 0 <= view.min() < view.max() <= 1


def test_every_image_is_in_exactly_one_split(data):
    labels = load_digits().target
    splits = split_images(labels)
    assert sorted(np.concatenate(splits)) == list(range(len(labels)))
    for images, views in zip(splits, (data.train, data.tune, data.test), strict=True):
        assert (views.side["label"].reshape(-1, len(images)) == labels[images]).all()


def test_images_are_the_same_pixels_as_flat_rows(data):
    images = covary.load_dataset("noisy_digits", flat=False).test
    for name, view in images.items():
        np.testing.assert_array_equal(view, data.test[name].reshape(-1, 1, 16, 16))


def test_pairs_per_image_does_not_change_the_test_split(data):
    fewer = covary.load_dataset("noisy_digits", pairs_per_image=2)
    assert len(fewer.train) == 2 * 1077
    np.testing.assert_array_equal(fewer.test["noisy"], data.test["noisy"])


def test_random_state_determines_the_pairs_and_global_state_is_unchanged(data):
    states = np.random.get_state()[1].copy(), torch.get_rng_state()  # noqa: NPY002
    same, other = (covary.load_dataset("noisy_digits", random_state=seed) for seed in (0, 1))
    for name, view in data.train.items():
        np.testing.assert_array_equal(same.train[name], view)
        assert (other.train[name] != view).any(axis=1).all()
    np.testing.assert_array_equal(np.random.get_state()[1], states[0])  # noqa: NPY002
    assert torch.equal(torch.get_rng_state(), states[1])
