import numpy as np
import pytest

import covary
from covary_plugins.datasets import mnist_files


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    monkeypatch.setattr(mnist_files, "MIRRORS", ())


def test_partners_come_from_the_same_split(monkeypatch):
    # The one white pixel of an image identifies its split, and is still exactly 1 after the noise.
    images = np.zeros((70, 28, 28), dtype=np.uint8)
    images[np.arange(70), 0, np.repeat([0, 1, 2], [50, 10, 10])] = 255
    labels = np.arange(70, dtype=np.uint8) % 2
    files = {
        "train-images-idx3-ubyte": images[:60],
        "train-labels-idx1-ubyte": labels[:60],
        "t10k-images-idx3-ubyte": images[60:],
        "t10k-labels-idx1-ubyte": labels[60:],
    }
    monkeypatch.setattr(mnist_files, "read_idx", files.get)
    data = covary.load_dataset("noisy_mnist", flat=False)
    for split_index, (split, n_rows) in enumerate(
        [(data.train, 50), (data.tune, 10), (data.test, 10)]
    ):
        assert split["noisy"].shape == (n_rows, 1, 28, 28)
        assert np.flatnonzero((split["noisy"] == 1).any(axis=0)).tolist() == [split_index]
        assert split["noisy"][:, 0, 0, split_index].min() == 1


def test_real_mnist_reproduces_the_published_baseline(data_directory):
    data = covary.load_dataset("noisy_mnist")
    for split, n_rows in [(data.train, 50000), (data.tune, 10000), (data.test, 10000)]:
        for view in split.values():
            assert (view.shape, view.dtype) == ((n_rows, 784), np.float32)
            assert (view.min(), view.max()) == (0, 1)
    assert data.train.side["label"][:5].tolist() == [5, 0, 4, 1, 9]
    assert data.test.side["label"][:5].tolist() == [7, 2, 1, 0, 4]
    # Rotation preserves the total intensity, and MNIST's mean pixel is 0.1307.
    assert data.train["rotated"].mean() == pytest.approx(0.1307, abs=1e-3)
    # Table 1 of Wang et al., from other random angles and other k-means initialisations.
    expected = {"clustering_accuracy": 0.470, "nmi": 0.506}
    assert covary.evaluate(None, data, "clustering") == pytest.approx(expected, abs=0.04)
