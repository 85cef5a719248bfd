"""Loading and collating items by index, with random augmentation that a seed determines."""

import pickle
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from io import BytesIO
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

from covary.utils.device import fork_seeded_rng

type Collate = Callable[[list[Any]], Any]
type LoadRequest = tuple[int, list[int]]
"""A seed, and the indices of the items to load with it."""

_PROBE_ITEMS = 16
_ITEMS_PER_TASK = 32  # of a worker, when one batch is divided among the workers
_WORKER_OPTIONS = (
    *("num_workers", "worker_init_fn", "multiprocessing_context", "prefetch_factor"),
    *("persistent_workers", "pin_memory", "timeout"),
)


def collate_items(items: list[Any]) -> Any:
    """Collate as torch's `default_collate` does, but return paths and ragged arrays as lists."""
    first = items[0]
    if isinstance(first, str | bytes | PathLike):
        return list(items)
    if isinstance(first, Tensor | np.ndarray):
        tensors = [item if isinstance(item, Tensor) else torch.tensor(item) for item in items]
        is_ragged = any(tensor.shape != tensors[0].shape for tensor in tensors)
        return tensors if is_ragged else torch.stack(tensors)
    if isinstance(first, Mapping):
        return {key: collate_items([item[key] for item in items]) for key in first}
    if type(first) in (tuple, list):
        if any(len(item) != len(first) for item in items):
            raise ValueError(
                "The items are lists of different lengths, which cannot be collated. Make them "
                "arrays, or give a collate_fn."
            )
        return [collate_items(list(parts)) for parts in zip(*items, strict=True)]
    return default_collate(items)


def copy_to_device(batch: Any, device: torch.device) -> Any:
    """Copy a collated batch's tensors to `device`, so that an encoder may overwrite them."""
    if isinstance(batch, Tensor):
        return batch.to(device, copy=True)
    if callable(getattr(batch, "to", None)):  # PackedSequence, BatchEncoding, a graph batch
        return batch.to(device)
    if isinstance(batch, Mapping):
        return {key: copy_to_device(part, device) for key, part in batch.items()}
    if isinstance(batch, list | tuple):
        parts = [copy_to_device(part, device) for part in batch]
        return getattr(type(batch), "_make", type(batch))(parts)
    return batch


class _ItemPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A tensor would be pickled with its whole storage, and with that storage's address.
        if type(value) is Tensor and value.layout == torch.strided:
            data = value.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
            return _restore_tensor, (data.view(torch.uint8).numpy(), value.dtype, (*value.shape,))
        return NotImplemented


def _restore_tensor(data: np.ndarray, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    return torch.tensor(data).view(dtype).view(shape)


def serialize_item(item: Any) -> bytes:
    """Pickle an item, so that equal items give equal bytes."""
    pickler = _ItemPickler(buffer := BytesIO(), protocol=5)
    pickler.fast = True  # no memo, which would depend on the identity of objects
    pickler.dump(item)
    return buffer.getvalue()


def hash_item(item: Any) -> int:
    """Hash an item to 64 bits. One that cannot be pickled is identified by its `repr`."""
    try:
        data = str(item).encode() if isinstance(item, str | PathLike) else serialize_item(item)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, RecursionError):
        data = repr(item).encode()
    return int.from_bytes(blake2b(data, digest_size=8).digest())


def derive_seed(*keys: Any) -> int:
    """Derive a 32-bit seed from integers and strings."""
    return int.from_bytes(blake2b(repr(keys).encode(), digest_size=4).digest())


def peek_seed(*keys: Any) -> int:
    """Derive a seed from the state of torch's CPU generator, without advancing it."""
    return derive_seed(torch.get_rng_state().numpy().tobytes(), *keys)


def seed_global_generators(seed: int) -> None:
    """Seed the generators that augmentations use: torch's on the CPU, NumPy's and Python's."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)


@contextmanager
def fork_global_generators(seed: int) -> Iterator[None]:
    """Seed those three generators, and restore their states on exit."""
    with fork_seeded_rng(seed, torch.device("cpu")):
        numpy_state, python_state = np.random.get_state(), random.getstate()  # noqa: NPY002
        seed_global_generators(seed)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)  # noqa: NPY002
            random.setstate(python_state)


def call_detecting_draws[T](function: Callable[[], T]) -> tuple[T, bool]:
    """Call `function`, and also return whether it drew from a global generator."""

    def hash_states() -> int:
        gpu_state = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
        states = torch.get_rng_state(), gpu_state, np.random.get_state()  # noqa: NPY002
        return hash_item((states, random.getstate()))

    before = hash_states()
    return function(), hash_states() != before


def get_worker_options(loader: DataLoader[Any] | None) -> dict[str, Any]:
    """Return the arguments that give another `DataLoader` the workers of `loader`."""
    return {name: getattr(loader, name) for name in _WORKER_OPTIONS} if loader is not None else {}


def return_unchanged(batch: Any) -> Any:
    """Collate nothing, in a `DataLoader` whose data set already returns what is needed."""
    return batch


@dataclass(frozen=True)
class BatchReader(Dataset[Any]):
    """Maps a `LoadRequest` to a collated batch. It is sent to worker processes."""

    items: Any
    collate_fn: Collate

    def read_items(self, seed: int, indices: Sequence[int]) -> list[Any]:
        """Read items. Each has its own seed, so batches and workers do not affect its draw."""
        if isinstance(self.items, list | tuple | np.ndarray | Tensor):
            return [self.items[index] for index in indices]
        items = []
        with fork_global_generators(seed):
            for index in indices:
                seed_global_generators(derive_seed(seed, index))
                items.append(self.items[index])
        return items

    def collate(self, request: LoadRequest, items: list[Any]) -> Any:
        """Collate the items of a request, with the seed that it determines."""
        with fork_global_generators(derive_seed(*request)):
            return self.collate_fn(items)

    def __getitem__(self, request: LoadRequest) -> Any:
        return self.collate(request, self.read_items(*request))


@dataclass(frozen=True)
class _ItemSerializer(Dataset[Any]):
    """Maps a `LoadRequest` to pickled items. As tensors, each would need a file descriptor."""

    reader: BatchReader

    def __getitem__(self, request: LoadRequest) -> list[bytes]:
        return [serialize_item(item) for item in self.reader.read_items(*request)]


class _RequestLoader:
    """A `DataLoader` whose indices are requests, which change from one iteration to the next."""

    def __init__(self, dataset: Dataset[Any], options: dict[str, Any]) -> None:
        self.requests: list[LoadRequest] = []
        self.generator = torch.Generator()  # or iterating would advance the global one
        self.loader = DataLoader(
            dataset,
            batch_size=None,
            sampler=self.requests,
            collate_fn=return_unchanged,
            generator=self.generator,
            **options,
        )

    def iter_results(self, requests: list[LoadRequest]) -> Iterator[Any]:
        self.requests[:] = requests
        self.generator.manual_seed(requests[0][0] if requests else 0)
        return iter(self.loader)


class WorkerPool:
    """Loads items in other processes, with the worker options of the user's `DataLoader`."""

    def __init__(self, reader: BatchReader, loader: DataLoader[Any]) -> None:
        options = get_worker_options(loader)
        self._batch_loader = _RequestLoader(reader, options)
        # These are used for one chunk at a time, too briefly to start them each time.
        persistent_options = options | {"persistent_workers": True, "pin_memory": False}
        self._item_loader = _RequestLoader(_ItemSerializer(reader), persistent_options)

    def iter_batches(self, requests: list[LoadRequest]) -> Iterator[Any]:
        """Yield the collated batch of each request in order, loading the next ones meanwhile."""
        return self._batch_loader.iter_results(requests)

    def read_items(self, seed: int, indices: list[int]) -> list[Any]:
        """Read the items of one batch, dividing them among the workers."""
        starts = range(0, len(indices), _ITEMS_PER_TASK)
        requests = [(seed, indices[start : start + _ITEMS_PER_TASK]) for start in starts]
        results = self._item_loader.iter_results(requests)
        return [pickle.loads(data) for result in results for data in result]


@dataclass(frozen=True, eq=False)
class ItemSource:
    """Items and their collate function. The views that share a source share each item's draw.

    Attributes:
        reader: Reads and collates the items.
        seed: Determines every random augmentation.
        workers: The pool that loads items, if the user's `DataLoader` has workers.
        batch_size: That of the user's `DataLoader`, if there is one.
        side_paths: By side column, the keys that lead to it in a collated batch.
        keeps_batches: Whether every loaded batch is kept, as those of one training step are.
            Otherwise only the last is, for the other views.
        batches: The kept batches, by their indices.
    """

    reader: BatchReader
    seed: int = 0
    workers: WorkerPool | None = None
    batch_size: int | None = None
    side_paths: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    keeps_batches: bool = False
    batches: dict[tuple[int, ...], Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.reader.items)

    def load_batch(self, indices: list[int]) -> Any:
        """Return the collated batch of these items."""
        if (key := tuple(indices)) not in self.batches:
            if not self.keeps_batches:
                self.batches.clear()
            self.batches[key] = self.reader.collate((self.seed, indices), self.read_items(indices))
        return self.batches[key]

    def read_items(self, indices: list[int]) -> list[Any]:
        """Read items, with the workers if there are enough items to divide among them."""
        if self.workers is not None and len(indices) > _ITEMS_PER_TASK:
            return self.workers.read_items(self.seed, indices)
        return self.reader.read_items(self.seed, indices)

    def with_seed(self, seed: int) -> "ItemSource":
        """Return the same items with another draw of their augmentation."""
        return replace(self, seed=seed, batches={})

    def get_probe_indices(self) -> list[int]:
        """Return the indices of a few evenly spread items."""
        return np.unique(np.linspace(0, len(self) - 1, _PROBE_ITEMS).astype(int)).tolist()

    def is_repeatable(self) -> bool:
        """Tell whether the seed determines the batches, so that no private generator is used."""
        request = self.seed, self.get_probe_indices()
        return hash_item(self.reader[request]) == hash_item(self.reader[request])

    def is_augmented(self) -> bool:
        """Tell whether reading an item again may give another result."""
        items, indices = self.reader.items, self.get_probe_indices()
        with fork_global_generators(self.seed):
            _, has_drawn = call_detecting_draws(
                lambda: self.reader.collate_fn([items[index] for index in indices])
            )
        return has_drawn or not self.is_repeatable()
