"""The left and right halves of MNIST's digits."""

import numpy as np

import covary
from covary_plugins.datasets import mnist_files


class MNISTHalves(covary.DataSource):
    """The views `left` and `right`, of 28 × 14 pixels in [0, 1]: 50,000, 10,000 and 10,000 rows.

    The task of Andrew, Arora, Bilmes and Livescu 2013. The tuning rows are MNIST's last 10,000
    training images. MNIST is by LeCun, Cortes and Burges.

    Args:
        flat: Whether rows have the shape (392,). `False` gives images of shape (1, 28, 14).
    """

    flat: bool = True

    def load(self) -> covary.Dataset:
        """Read MNIST, downloading it if necessary, and split each image into two halves."""
        train, tune, test = (self._make_views(*split) for split in mnist_files.read_splits())
        return covary.Dataset(train, tune, test, n_components=50, evaluations=("svm",))

    def _make_views(self, images: np.ndarray, labels: np.ndarray) -> covary.Views:
        """Return the halves of one split's images."""
        left, right = map(np.ascontiguousarray, np.split(images[:, None], 2, axis=-1))
        shape = (len(left), -1) if self.flat else left.shape
        views = {"left": left.reshape(shape), "right": right.reshape(shape)}
        return covary.Views(views, side={"label": labels})
