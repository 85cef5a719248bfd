"""Views that are read item by item: raw views, and the numeric entries of a data set's items."""

from collections.abc import Mapping
from copy import copy
from functools import reduce
from operator import getitem
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils.data import DataLoader, IterableDataset

from covary.data.items import BatchReader, Collate, ItemSource, collate_items, hash_item

RAW_SHAPE = (0,)
"""The row shape of a raw view: it has no numeric columns to scale, correlate or reconstruct."""


class ItemView:
    """One entry of the batches of an `ItemSource`.

    Attributes:
        source: The items.
        path: The keys that lead to this view's entry in a collated batch.
        indices: The item of each row.
        row_shape: The shape of one row.
        dtype: The dtype of the rows.
    """

    def __init__(
        self, source: ItemSource, path: tuple[Any, ...], row_shape: tuple[int, ...], dtype: Any
    ) -> None:
        self.source, self.path, self.row_shape, self.dtype = source, path, row_shape, dtype
        self.indices = np.arange(len(source))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows, followed by the shape of one row."""
        return len(self.indices), *self.row_shape

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Any) -> Any:
        batch = self.load_rows(rows)
        if not isinstance(batch, Tensor) or batch.shape[1:] != self.row_shape:
            raise ValueError(
                f"The entry {list(self.path)} of the data set's items has the shape "
                f"{self.row_shape} in some rows and another in others. Give that view as a RawView."
            )
        return batch

    def load_rows(self, rows: slice | np.ndarray) -> Any:
        """Return the collated batch of some rows."""
        return reduce(getitem, self.path, self.source.load_batch(self.indices[rows].tolist()))

    def select_rows(self, rows: slice | np.ndarray) -> Self:
        """Select rows, without reading them."""
        selection = copy(self)
        selection.indices = self.indices[rows]
        return selection

    def with_source(self, source: ItemSource) -> Self:
        """Return the same rows of another source of the same items."""
        view = copy(self)
        view.source = source
        return view

    def to_raw_view(self) -> "RawView":
        """Return the same rows as a raw view."""
        view = object.__new__(RawView)
        vars(view).update({"labels": None} | vars(self), row_shape=RAW_SHAPE)
        return view


class RawView(ItemView):
    """A view of items that only their encoder understands.

    The items are batched by `collate_fn`, and the batch's tensors are moved to the device. They
    are never scaled, cast or cached. Random augmentation, in the items' `__getitem__` or in
    `collate_fn`, is drawn again in each epoch, and independently for each view.

    Args:
        items: Anything with `len` and integer indexing: strings, paths, ragged arrays, dicts of
            tensors, a torch `Dataset`. The index of a pandas Series gives the row labels.
        collate_fn: Maps a list of items to the encoder's one argument. The default is torch's
            `default_collate`, except that paths, and arrays of different shapes, stay lists.

    Raises:
        ValueError: If `items` is not a sequence, or an item is `None` or NaN.

    Example:
        >>> view = RawView(["a cat", "two dogs", "a bird"])
        >>> view[1:], view[1]
        (RawView(2 items), 'two dogs')
    """

    def __init__(self, items: Any, collate_fn: Collate | None = None) -> None:
        self.labels = items.index if isinstance(items, pd.Series) else None
        items = items.tolist() if isinstance(items, pd.Series | pd.Index) else items
        _check_items(items)
        if collate_fn is not None and not callable(collate_fn):
            raise ValueError(f"collate_fn must be callable, not {collate_fn!r}.")
        source = ItemSource(BatchReader(items, collate_fn or collate_items))
        super().__init__(source, (), RAW_SHAPE, np.dtype(np.float64))

    def __getitem__(self, rows: Any) -> Any:
        rows = rows[0] if isinstance(rows, tuple) else rows  # scikit-learn indexes as X[rows, ...]
        if isinstance(rows, int | np.integer):
            return reduce(getitem, self.path, self.source.reader.items[int(self.indices[rows])])
        return self.select_rows(rows)

    def __repr__(self) -> str:
        return f"RawView({len(self)} items)"

    def select_rows(self, rows: slice | np.ndarray) -> Self:
        """Select rows, without reading them."""
        selection = super().select_rows(rows)
        selection.labels = None if self.labels is None else self.labels[rows]
        return selection

    def hash_rows(self, rows: slice | np.ndarray) -> np.ndarray:
        """Hash each row's item to 64 bits, without collating it if it identifies the row."""
        reader, seed, indices = self.source.reader, self.source.seed, self.indices[rows].tolist()
        items = self.source.read_items(indices)
        if self.path or isinstance(items[0], int | np.integer):  # an index into something else
            batches = (
                reader.collate((seed, [i]), [item]) for i, item in zip(indices, items, strict=True)
            )
            items = [reduce(getitem, self.path, batch) for batch in batches]
        return np.array([hash_item(item) for item in items], dtype=np.uint64)


def get_item_shape(batch: Any) -> tuple[int, ...] | None:
    """Return the shape of a collated batch's first array, or `None` if its items are not arrays."""
    if isinstance(batch, PackedSequence):
        return len(batch.batch_sizes), *batch.data.shape[1:]
    first = batch[0] if isinstance(batch, Tensor | list | tuple) else None
    return tuple(first.shape) if isinstance(first, Tensor | np.ndarray) else None


def _check_items(items: Any) -> None:
    is_sequence = hasattr(items, "__len__") and hasattr(items, "__getitem__")
    if isinstance(items, DataLoader | IterableDataset):
        raise ValueError(
            f"RawView reads items by index, which a {type(items).__name__} does not allow. Pass "
            "it to fit directly: its strings, dicts and ragged arrays become raw views."
        )
    if isinstance(items, str | bytes | Mapping | pd.DataFrame) or not is_sequence:
        raise ValueError(
            f"RawView needs a sequence with one item for each row, not a {type(items).__name__}."
        )
    for index, item in enumerate(items if isinstance(items, list | tuple) else ()):
        if item is None or item is pd.NA or (isinstance(item, float) and np.isnan(item)):
            raise ValueError(
                f"Item {index} of a RawView is {item}. A raw view cannot have missing items: "
                "leave that row out of every view."
            )
