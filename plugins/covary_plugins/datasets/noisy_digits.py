"""The noisy MNIST construction, applied to the small digits that come with scikit-learn."""

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch.nn.functional import interpolate

import covary
from covary_plugins.datasets.noisy_pairs import make_noisy_dataset

_IMAGE_SIZE = 16  # at 8 pixels, rotation blurs the strokes and the noise dominates them
_HELD_OUT_IMAGE_COUNT = 360  # for each of tuning and test: a fifth of the 1,797
# Below the smallest k of a neighbour graph, so that the copies of one image form no cluster.
_HELD_OUT_PAIRS_PER_IMAGE = 4


class NoisyDigits(covary.DataSource):
    """A small noisy MNIST that needs no download: 10,770, 1,440 and 1,440 pairs.

    scikit-learn's 1,797 digits are upsampled from 8 × 8 to 16 × 16 and split by image, so no image
    appears in two splits. Each image then gives several pairs, built as in `noisy_mnist`.

    The digits are the test part of UCI's Optical Recognition of Handwritten Digits, by Alpaydin
    and Kaynak.

    Args:
        pairs_per_image: Number of training pairs drawn from each of the 1,077 training images.
        flat: Whether rows have the shape (256,). `False` gives images of shape (1, 16, 16).
        random_state: Seed of the angles, the partner images and the noise. The split is fixed.
    """

    pairs_per_image: PositiveInt = 10
    flat: bool = True
    random_state: NonNegativeInt = 0

    def load(self) -> covary.Dataset:
        """Upsample and split the digits, and generate their pairs."""
        digits = load_digits()
        originals = torch.from_numpy(digits.images / 16).float()  # pixels range from 0 to 16
        images = interpolate(originals[:, None], size=_IMAGE_SIZE, mode="bilinear")[:, 0].numpy()
        repeats = (self.pairs_per_image, _HELD_OUT_PAIRS_PER_IMAGE, _HELD_OUT_PAIRS_PER_IMAGE)
        splits = [
            (images[indices], digits.target[indices])
            for indices in map(np.tile, split_images(digits.target), repeats)
        ]
        return make_noisy_dataset(splits, self.random_state, flat=self.flat)


def split_images(labels: np.ndarray) -> list[np.ndarray]:
    """Return the indices of the training, tuning and test images, stratified by label."""
    options = {"test_size": _HELD_OUT_IMAGE_COUNT, "random_state": 0}
    remaining, test = train_test_split(np.arange(len(labels)), stratify=labels, **options)
    return [*train_test_split(remaining, stratify=labels[remaining], **options), test]
