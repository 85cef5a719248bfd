"""Two views of labelled images that have only the label in common."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import affine_grid, grid_sample

import covary

_CHUNK_SIZE = 2000  # images rotated at once, which keeps the sampling grid to a few megabytes


def make_noisy_dataset(
    splits: Sequence[tuple[np.ndarray, np.ndarray]], random_state: int, *, flat: bool
) -> covary.Dataset:
    """Pair the (images, labels) of three splits, each with an independent random stream."""
    rngs = np.random.default_rng(random_state).spawn(len(splits))
    train, tune, test = (
        make_noisy_pairs(*split, rng, flat=flat) for split, rng in zip(splits, rngs, strict=True)
    )
    return covary.Dataset(train, tune, test, n_components=10, evaluations=("clustering", "svm"))


def make_noisy_pairs(
    images: np.ndarray, labels: np.ndarray, rng: np.random.Generator, *, flat: bool
) -> covary.Views:
    """Generate one pair for each image (Wang, Arora, Livescu and Bilmes 2016, section 4.1).

    The view `rotated` is the image rotated by an angle from U[−π/4, π/4]. The view `noisy` is a
    random image with the same label, plus U[0, 1] noise on each pixel, clipped to [0, 1].

    Args:
        images: float32 array of shape (n_images, size, size), with pixels in [0, 1].
        labels: Array of shape (n_images,).
        rng: Source of the angles, the partner images and the noise.
        flat: Whether rows have the shape (size²,), or else (1, size, size).
    """
    rotated = rotate_images(images, rng.uniform(-np.pi / 4, np.pi / 4, len(images)))
    noisy = images[sample_partners(labels, rng)]
    noisy += rng.random(noisy.shape, dtype=np.float32)
    shape = (len(images), -1) if flat else (len(images), 1, *images.shape[1:])
    views = {"rotated": rotated, "noisy": noisy}
    return covary.Views(
        {name: view.clip(0, 1, out=view).reshape(shape) for name, view in views.items()},
        side={"label": labels.astype(np.int64)},
    )


def rotate_images(images: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Rotate each image anticlockwise about its centre, bilinearly and with zero padding."""
    cos, sin, zero = np.cos(angles), np.sin(angles), np.zeros_like(angles)
    entries = np.stack([cos, -sin, zero, sin, cos, zero], axis=1, dtype=np.float32)
    transforms = torch.from_numpy(entries.reshape(-1, 2, 3))
    rotated = np.empty_like(images)
    for start in range(0, len(images), _CHUNK_SIZE):
        row_slice = slice(start, start + _CHUNK_SIZE)
        chunk = torch.from_numpy(images[row_slice, None])
        grid = affine_grid(transforms[row_slice], list(chunk.shape), align_corners=False)
        rotated[row_slice] = grid_sample(chunk, grid, align_corners=False)[:, 0].numpy()
    return rotated


def sample_partners(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample, with replacement, the index of a row with the same label for each row."""
    partner_indices = np.empty(len(labels), dtype=np.intp)
    for label in np.unique(labels):
        row_indices = np.flatnonzero(labels == label)
        partner_indices[row_indices] = rng.choice(row_indices, len(row_indices))
    return partner_indices
