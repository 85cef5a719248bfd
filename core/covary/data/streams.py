"""Iterable data sets. Each pass is spooled to a temporary file, which is then read by index."""

import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Iterator
from functools import cached_property
from hashlib import blake2b
from itertools import islice
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from covary.data.items import (
    derive_seed,
    fork_global_generators,
    return_unchanged,
    serialize_item,
)

_PROBE_ITEMS = 64


class Stream:
    """An iterable data set, with the worker options of its `DataLoader`."""

    def __init__(self, dataset: IterableDataset[Any], worker_options: dict[str, Any]) -> None:
        self.loader = DataLoader(
            dataset, batch_size=None, collate_fn=return_unchanged, **worker_options
        )

    def __iter__(self) -> Iterator[bytes]:
        return map(serialize_item, self.loader)


class SpooledPass:
    """One pass over a stream, as a sequence whose items are in a temporary file.

    Attributes:
        stream: The stream.
        seed: That of the global generators during the pass.
        digest: A hash of all the items, in order.
    """

    def __init__(self, stream: Stream, seed: int) -> None:
        self.stream, self.seed = stream, seed
        self._file, self._offsets = tempfile.TemporaryFile(), array("q", [0])  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        digest = blake2b()
        with fork_global_generators(seed):
            for data in stream:
                self._offsets.append(self._offsets[-1] + self._file.write(data))
                digest.update(data)
        self.digest = digest.digest()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Any:
        return pickle.loads(self._read_bytes(index))  # this process wrote them

    @cached_property
    def varies(self) -> bool:
        """Whether another pass starts with other items, because it shuffles or augments them."""
        with fork_global_generators(derive_seed(self.seed)):
            leading = list(islice(self.stream, min(_PROBE_ITEMS, len(self))))
        return any(data != self._read_bytes(index) for index, data in enumerate(leading))

    def read_again(self, seed: int) -> "SpooledPass":
        """Make another pass.

        Raises:
            ValueError: If it has another length, or differs although it starts in the same way.
        """
        other = SpooledPass(self.stream, seed)
        if len(other) != len(self):
            raise ValueError(
                f"The IterableDataset gave {len(self)} items in its first pass and {len(other)} in "
                "a later one. Its __iter__ must start again each time, and give equally many."
            )
        if other.digest != self.digest and not self.varies:
            raise ValueError(
                f"The IterableDataset repeats its first {_PROBE_ITEMS} items in each pass but not "
                "the later ones, so rows cannot be identified. Shuffle all of them, or none."
            )
        other.varies = self.varies
        return other

    def _read_bytes(self, index: int) -> bytes:
        self._file.seek(self._offsets[index], os.SEEK_SET)
        return self._file.read(self._offsets[index + 1] - self._offsets[index])
