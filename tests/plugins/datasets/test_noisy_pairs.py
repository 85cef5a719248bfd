import numpy as np
import pytest
from scipy import ndimage, stats

from covary_plugins.datasets.noisy_pairs import make_noisy_pairs, rotate_images, sample_partners


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_rotation_matches_scipy_in_every_chunk(rng):
    images = rng.random((4500, 9, 9), dtype=np.float32)
    angles = rng.uniform(-np.pi, np.pi, len(images))
    rotated = rotate_images(images, angles)
    for row in (0, 1999, 2000, 4499):
        expected = ndimage.rotate(
            images[row], np.degrees(angles[row]), reshape=False, order=1, mode="grid-constant"
        )
        np.testing.assert_allclose(rotated[row], expected, atol=1e-5)


def test_angles_are_uniform_within_45_degrees(rng):
    y, x = np.mgrid[-14:15, -14:15]
    blob = np.exp(-((x - 9) ** 2 + y**2) / 4).astype(np.float32)
    pairs = make_noisy_pairs(np.tile(blob, (2000, 1, 1)), np.zeros(2000), rng, flat=True)
    angles = np.arctan2(pairs["rotated"] @ y.ravel(), pairs["rotated"] @ x.ravel())
    assert np.abs(angles).max() == pytest.approx(np.pi / 4, abs=0.01)
    assert stats.kstest(angles, stats.uniform(-np.pi / 4, np.pi / 2).cdf).pvalue > 0.01


def test_the_noisy_view_is_an_unrotated_image_of_the_class_plus_clipped_uniform_noise(rng):
    labels = np.arange(3000) % 3
    images = np.zeros((3000, 4, 4), dtype=np.float32)
    images[np.arange(3000), 0, labels] = 1
    images[:, 3, 3] = 0.25
    original = images.copy()
    pairs = make_noisy_pairs(images, labels, rng, flat=True)
    noisy = pairs["noisy"]
    np.testing.assert_array_equal(noisy[:, :3] == 1, np.eye(3, dtype=bool)[pairs.side["label"]])
    assert stats.kstest(noisy[:, 4:15].ravel(), "uniform").pvalue > 0.01
    assert (noisy[:, 15] == 1).mean() == pytest.approx(0.25, abs=0.03)
    np.testing.assert_array_equal(images, original)


def test_partners_are_sampled_uniformly_within_the_class(rng):
    labels = rng.integers(10, size=5000)
    partner_indices = sample_partners(labels, rng)
    np.testing.assert_array_equal(labels[partner_indices], labels)
    assert abs(np.corrcoef(partner_indices, np.arange(5000))[0, 1]) < 0.05
    assert len(set(partner_indices)) / 5000 == pytest.approx(1 - 1 / np.e, abs=0.02)
