"""Noisy MNIST: rotated digits paired with noisy digits of the same class."""

from pydantic import NonNegativeInt

import covary
from covary_plugins.datasets import mnist_files
from covary_plugins.datasets.noisy_pairs import make_noisy_dataset


class NoisyMNIST(covary.DataSource):
    """Rotated MNIST digits paired with noisy ones: 50,000, 10,000 and 10,000 fixed pairs.

    Pixels are divided by 255. The view `rotated` is an image rotated by an angle from
    U[−π/4, π/4]. The view `noisy` is a random image of the same digit from the same split, plus
    U[0, 1] noise, clipped to [0, 1]. The tuning rows are MNIST's last 10,000 training images.

    Wang, Arora, Livescu and Bilmes, "On Deep Multi-View Representation Learning: Objectives and
    Optimization", 2016, section 4.1. MNIST is by LeCun, Cortes and Burges.

    Args:
        flat: Whether rows have the shape (784,). `False` gives images of shape (1, 28, 28).
        random_state: Seed of the angles, the partner images and the noise.
    """

    flat: bool = True
    random_state: NonNegativeInt = 0

    def load(self) -> covary.Dataset:
        """Read MNIST, downloading it if necessary, and generate the pairs."""
        return make_noisy_dataset(mnist_files.read_splits(), self.random_state, flat=self.flat)
