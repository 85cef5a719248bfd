"""An epoch's minibatches."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from covary.data.arrays import is_in_memory
from covary.data.redraw import iter_loaded_batches, redraw_rows
from covary.data.rows import Rows

# Rows on disk are read in contiguous blocks, and several blocks are shuffled together in a window
# of this many entries (64 MB). Reading single rows would decompress a whole chunk for each.
_WINDOW_ENTRIES = 2**23
_BLOCKS_PER_WINDOW = 64


def split_rows(indices: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """Split `indices` into batches of at least `batch_size`, distributing the remainder."""
    return np.array_split(indices, max(1, len(indices) // batch_size))


def iter_shuffled_batches(rows: Rows, batch_size: int, chunk_size: int) -> Iterator[Rows]:
    """Yield one epoch's minibatches, in an order drawn from torch's CPU generator.

    Data sets and raw views are read again, in chunks of the `chunk_size` that is encoded at once.
    """
    if rows.local_views.has_items:
        indices = split_rows(torch.randperm(len(rows)).numpy(), batch_size)
        yield from iter_loaded_batches(redraw_rows(rows, rereads_streams=True), indices, chunk_size)
        return
    rows = replace(rows, is_checked=True)  # fitting the scalers has read every row
    if rows.cache or rows.shard or all(map(is_in_memory, rows.views.values())):
        yield from _iter_random_batches(rows, max(1, len(rows) // batch_size))
        return
    batches_per_window = max(1, _WINDOW_ENTRIES // (rows.n_columns * batch_size))
    block_size = max(1, batches_per_window * batch_size // _BLOCKS_PER_WINDOW)
    blocks = split_rows(np.arange(len(rows)), block_size)
    order = np.concatenate([blocks[index] for index in torch.randperm(len(blocks))])
    batches = split_rows(order, batch_size)
    for start in range(0, len(batches), batches_per_window):
        group = batches[start : start + batches_per_window]
        window = rows.take(np.sort(np.concatenate(group))).loaded()
        yield from _iter_random_batches(window, len(group))


def _iter_random_batches(rows: Rows, batch_count: int) -> Iterator[Rows]:
    order = torch.randperm(len(rows))
    device_batches = order.to(rows.device).tensor_split(batch_count)  # one transfer for all steps
    return map(rows.take, np.array_split(order.numpy(), batch_count), device_batches)
