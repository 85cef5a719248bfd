"""Views on disk give the result of the same rows in memory, and are never read whole."""

import h5py
import numpy as np
import pytest
import torch
import zarr
from cases import (
    METHODS,
    TRAINED,
    assert_same_codes,
    get_side_columns,
    make_fast_model,
    make_two_factor_data,
    parametrize_methods,
)
from numpy.testing import assert_allclose

import covary

X, Y, LABEL = make_two_factor_data(150)


class Items(torch.utils.data.Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return self.item(index)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stores")
    np.save(directory / "x.npy", X)
    with h5py.File(directory / "x.h5", "w") as file:
        yield {
            "memory-mapped": np.load(directory / "x.npy", mmap_mode="r"),
            "hdf5": file.create_dataset("x", data=X, chunks=(16, 5), compression="gzip"),
            "zarr": zarr.create_array(directory / "x.zarr", data=X, chunks=(64, 5)),
            "data set": Items(lambda index: X[index]),
        }


@parametrize_methods(METHODS)
def test_every_method_takes_every_store(name, stores):
    expected = make_fast_model(name).fit([X, Y], LABEL)
    for store in stores.values():
        assert_same_codes(
            expected, [X], make_fast_model(name).fit([store, Y], LABEL), [store], atol=1e-9
        )


class Watched:
    shape, dtype, tallest = (3000, 5), np.dtype(float), 0

    def __init__(self, rows):
        self.rows = rows

    def __getitem__(self, rows):
        self.tallest = max(self.tallest, len(block := self.rows[rows]))
        return block


@parametrize_methods(
    [name for name in METHODS if name not in ("kcca", "hmtml")]
)  # exact kernels; all pairs
def test_rows_beyond_the_caches_are_read_in_chunks(name, monkeypatch):
    for constant, value in {
        "data.arrays._MAX_CHUNK_ROWS": 500,
        "utils.memory._MAX_HOST_CACHE_BYTES": 0,
        "network.features.MAX_CACHED_ENTRIES": 0,
        "training.sampling._WINDOW_ENTRIES": 9000,
    }.items():
        monkeypatch.setattr(f"covary.{constant}", value)
    x, y, label = make_two_factor_data(3000)
    label = label if "label" in get_side_columns(name) else None
    options = {"optimizer__epochs": 6} if name in TRAINED else {}
    options |= {"rank": 40} if name in ("ktcca", "kgcca") else {}
    model = make_fast_model(name, **options).fit([view := Watched(x), y], label)
    assert view.tallest <= 1100
    assert np.corrcoef(model.predict(x, "view1").ravel(), y.ravel())[0, 1] > 0.5


@pytest.mark.parametrize(
    ("data", "names"),
    [
        (torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y)), ["view0", "view1"]),
        (Items(lambda n: (X[n], Y[n])), ["view0", "view1"]),
        (Items(lambda n: {"x": X[n], "y": Y[n], "label": LABEL[n]}), ["x", "y"]),
    ],
)
def test_a_data_set_may_hold_all_the_views(data, names):
    model = covary.CCA(2).fit(data)
    assert model.views_ == names
    assert_allclose(model.correlations_, covary.CCA(2).fit(X, Y).correlations_)


def test_the_views_of_a_row_come_from_one_call():
    rng = np.random.default_rng(0)
    augmented = Items(lambda _: (row := rng.normal(size=3), 2 * row))
    assert_allclose(covary.CCA(2).fit(augmented).correlations_, 1)


def test_an_ambiguous_data_set_is_refused():
    with pytest.raises(ValueError, match="several parts"):
        covary.CCA().fit([Items(lambda n: (X[n], LABEL[n])), Y])
