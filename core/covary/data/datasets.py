"""Splitting a torch `Dataset` or `DataLoader` into views and side columns."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils import data as torch_data
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from covary.data.items import (
    BatchReader,
    ItemSource,
    WorkerPool,
    collate_items,
    get_worker_options,
    peek_seed,
)
from covary.data.raw_view import RAW_SHAPE, ItemView
from covary.data.streams import SpooledPass, Stream

type TorchInput = Dataset[Any] | DataLoader[Any]
type Path = tuple[Any, ...]

TORCH_INPUTS = (Dataset, DataLoader)
# By key of a dict item: the side column that it is.
_SIDE_NAMES = {
    "label": "label",
    "labels": "label",
    "group": "group",
    "groups": "group",
    "confounds": "confounds",
}
_SIDE_CHUNK_ROWS = 256


def has_several_parts(data: TorchInput) -> bool:
    """Tell whether each item holds several views. A stream is assumed to, and is not read."""
    if isinstance(data.dataset if isinstance(data, DataLoader) else data, IterableDataset):
        return True
    source = _create_source(data)
    return isinstance(source.load_batch([0]), Mapping) or len(_find_paths(source)) > 1


def split_dataset(data: TorchInput) -> tuple[Any, dict[str, Any]]:
    """Split a data set into a list or dict of its views, and its side columns."""
    source = _create_source(data)
    batches = [source.load_batch([index]) for index in source.get_probe_indices()]
    entries = {p: [reduce(getitem, p, b) for b in batches] for p in _find_paths(source)}
    is_named = isinstance(batches[0], Mapping)
    side_paths = _find_side_paths({path: each[0] for path, each in entries.items()}, is_named)
    source = replace(source, side_paths=side_paths, batches={})
    paths = [path for path in entries if path not in side_paths.values()]
    if type(data) is TensorDataset:  # a subclass may augment
        side = {name: data.tensors[path[0]].flatten() for name, path in side_paths.items()}
        return [data.tensors[path[0]] for path in paths], side
    views = [_create_view(source, path, entries[path]) for path in paths]
    named_views = {path[0]: view for path, view in zip(paths, views, strict=True) if is_named}
    _check_side_is_fixed(source)
    return named_views if is_named else views, read_side_columns(source)


def read_side_columns(source: ItemSource, indices: Any = None) -> dict[str, np.ndarray]:
    """Read the side columns of some items; by default, of all."""
    indices = range(len(source)) if indices is None else indices
    chunks: dict[str, list[np.ndarray]] = {name: [] for name in source.side_paths}
    for start in range(0, len(indices) if chunks else 0, _SIDE_CHUNK_ROWS):
        batch = source.load_batch(list(indices[start : start + _SIDE_CHUNK_ROWS]))
        for name, path in source.side_paths.items():
            values = reduce(getitem, path, batch)
            chunks[name].append(np.asarray(values.cpu() if isinstance(values, Tensor) else values))
    return {name: np.concatenate(parts) for name, parts in chunks.items()}


def _create_source(data: TorchInput) -> ItemSource:
    loader = data if isinstance(data, DataLoader) else None
    items: Any = data if loader is None else loader.dataset
    collate_fn: Any = collate_items
    seed = peek_seed()
    if loader is not None:
        if loader.batch_size is None:
            raise ValueError(
                "The DataLoader has batch_size=None or a batch_sampler, but the optimizer forms "
                "the batches. Give it a data set of single rows, and a batch_size."
            )
        if loader.collate_fn is not torch_data.default_collate:
            collate_fn = loader.collate_fn
    if isinstance(items, IterableDataset):
        items = SpooledPass(Stream(items, get_worker_options(loader)), seed)
    elif loader is not None:
        items = _apply_sampler(loader)
    if not hasattr(items, "__len__") or not len(items):
        raise ValueError(f"The data set {type(data).__name__} has no rows, or no __len__.")
    reader, workers = BatchReader(items, collate_fn), None
    if loader is not None and loader.num_workers and not isinstance(items, SpooledPass):
        workers = WorkerPool(reader, loader)
    return ItemSource(reader, seed, workers, None if loader is None else loader.batch_size)


def _apply_sampler(loader: DataLoader[Any]) -> Any:
    """Return the rows that the loader's sampler selects, in the data set's order."""
    sampler: Any = loader.sampler
    dataset: Any = loader.dataset
    if isinstance(sampler, torch_data.SubsetRandomSampler):
        return torch_data.Subset(dataset, sorted(map(int, sampler.indices)))
    if isinstance(sampler, torch_data.DistributedSampler):  # without its padding by repeated rows
        return torch_data.Subset(dataset, range(sampler.rank, len(dataset), sampler.num_replicas))
    is_permutation = type(sampler) is torch_data.SequentialSampler or (
        type(sampler) is torch_data.RandomSampler and not sampler.replacement
    )
    if not is_permutation or len(sampler) != len(dataset):
        raise ValueError(
            f"The DataLoader's sampler {type(sampler).__name__} cannot be used, since each epoch "
            "visits every row once. Remove it, and select rows with torch.utils.data.Subset."
        )
    return dataset


def _find_paths(source: ItemSource) -> list[Path]:
    """Return the keys that lead to each entry of a collated batch."""
    batch = source.load_batch([0])
    if isinstance(batch, Mapping):
        return [(key,) for key in batch]
    if not _is_tuple_of_entries(batch):
        is_tuple_item = isinstance(batch, list) and isinstance(batch[0], Tensor | list | dict)
        return [(0,)] if is_tuple_item and source.reader.collate_fn is collate_items else [()]
    # ((x1, x2), y) is what a torchvision data set gives with a transform that makes two crops.
    if len(batch) == 2 and _is_tuple_of_entries(batch[0]) and _is_class_index(batch[1]):
        return [*((0, index) for index in range(len(batch[0]))), (1,)]
    return [(index,) for index in range(len(batch))]


def _is_tuple_of_entries(batch: Any) -> bool:
    """Tell a tuple of entries from a list of one item, or an object such as a PackedSequence."""
    return isinstance(batch, list | tuple) and len(batch) > 1 and not hasattr(batch, "to")


def _is_scalar(entry: Any) -> bool:
    return isinstance(entry, Tensor) and entry.numel() == 1


def _is_class_index(entry: Any) -> bool:
    return _is_scalar(entry) and not entry.is_floating_point()


def _find_side_paths(entries: Mapping[Path, Any], is_named: bool) -> dict[str, Path]:
    """Find the side columns, and refuse a scalar that may be a label and would become a view."""
    named = [path for path in entries if is_named and path[0] in _SIDE_NAMES]
    side_paths = {_SIDE_NAMES[path[0]]: path for path in named}
    if len(side_paths) < len(named):
        raise ValueError(f"The data set's entries {[p[0] for p in named]} repeat a side column.")
    paths = [path for path in entries if path not in named]
    is_suspect = _is_class_index if is_named else _is_scalar
    scalars = [path for path in paths if is_suspect(entries[path])]
    if len(paths) < 3 or len(scalars) in (0, len(paths)):
        return side_paths
    if not is_named and len(scalars) == 1 and _is_class_index(entries[scalars[0]]):
        return {"label": scalars[0]}
    raise ValueError(
        f"The entry {scalars[0][-1]!r} of the data set's items is one number for each row. If it "
        "is a label or an index, it would leak into the codes as a view. Return a dict, with a "
        "label under the key 'label', and a view of one column as a float."
    )


def _create_view(source: ItemSource, path: Path, entries: list[Any]) -> ItemView:
    first = entries[0]
    if all(isinstance(e, Tensor) and e.shape == first.shape and len(e) == 1 for e in entries):
        return ItemView(source, path, tuple(first.shape[1:]), first.dtype)
    return ItemView(source, path, RAW_SHAPE, np.dtype(np.float64)).to_raw_view()


def _check_side_is_fixed(source: ItemSource) -> None:
    indices = source.get_probe_indices()
    redrawn = read_side_columns(source.with_seed(source.seed + 1), indices)
    for name, values in read_side_columns(source, indices).items():
        if repr(values.tolist()) != repr(redrawn[name].tolist()):  # as text, so NaN equals NaN
            raise ValueError(
                f"The data set's side column {name!r} changes when an item is read again. It must "
                "depend on the index alone; for generated rows, use an IterableDataset."
            )
