"""One process's rows, as a part of all the processes' rows."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch

from covary.data.arrays import RowIndex, get_row_shape, is_raw, read
from covary.data.views import Schema, Views
from covary.distributed import collectives
from covary.linalg.moments import Moments


@dataclass(frozen=True)
class Shard:
    """This process's rows. Global row indices run through the processes in order of rank.

    Attributes:
        local_views: The rows that this process holds.
        start: The global index of its first row.
        n_rows: The number of rows of all processes.
        device: The device through which rows are exchanged.
    """

    local_views: Views
    start: int
    n_rows: int
    device: torch.device

    @classmethod
    def from_views(cls, views: Views, schema: Schema, device: torch.device) -> "Shard":
        """Exchange row counts with the other processes, and check that their views match."""
        local_views = schema.align_to_schema(views, "the first process")
        description = (len(local_views), (local_views.names, sorted(local_views.side)))
        row_counts, names = zip(*collectives.all_gather_objects(description), strict=True)
        if any(other != names[0] for other in names):
            raise ValueError(f"The processes must have the same views and side columns: {names}.")
        if not all(row_counts) and any(map(is_raw, local_views.values())):
            raise ValueError(f"With a raw view, every process needs rows. They have {row_counts}.")
        return cls(local_views, sum(row_counts[: collectives.get_rank()]), sum(row_counts), device)

    def get_global_views(self) -> Views:
        """Return all processes' rows. Reading them is a collective operation."""
        local_views = self.local_views
        views = self.replace_arrays(local_views)
        views.index = None
        views.side = {n: all_gather_array(local_views.side[n]) for n in sorted(local_views.side)}
        return views

    def replace_arrays(self, views: Views) -> Views:
        """Return `views` with arrays that read every process's rows through this shard."""
        return views.with_arrays({name: _GlobalView(self, name) for name in views.names})

    def find_local_rows(self, indices: np.ndarray) -> np.ndarray:
        """Return the positions in `indices` of the rows that this process holds."""
        stop = self.start + len(self.local_views)
        return np.flatnonzero((indices >= self.start) & (indices < stop))


def all_gather_array(local_values: np.ndarray) -> np.ndarray:
    """Concatenate every process's array, in order of rank."""
    return np.concatenate(collectives.all_gather_objects(local_values))


def all_reduce_moments(
    local: Moments | None, widths: dict[str, int], device: torch.device
) -> Moments:
    """Pool the moments of all processes' rows. `local` is `None` in a process that has none."""
    summary = None if local is None else (local.joint_mean.cpu(), local.count)
    means = collectives.all_gather_objects(summary)
    zeros = torch.zeros(sum(widths.values()), dtype=torch.float64).diag()
    parts = (Moments(widths, mean, zeros, count) for mean, count in filter(None, means))
    between = reduce(Moments.__add__, parts)
    within = zeros.to(device) if local is None else local.joint * (local.count / between.count)
    joint = collectives.all_reduce_sum(within) + between.joint.to(device)
    return Moments(widths, between.joint_mean.to(device), joint, between.count)


class _GlobalView:
    dtype = np.dtype(np.float64)

    def __init__(self, shard: Shard, view: str) -> None:
        self.shard, self.view = shard, shard.local_views[view]
        self.shape: tuple[int, ...] = (shard.n_rows, *get_row_shape(self.view))

    def __getitem__(self, rows: RowIndex) -> Any:
        shard = self.shard
        indices = np.arange(*rows.indices(shard.n_rows)) if isinstance(rows, slice) else rows
        block = torch.zeros(len(indices), *self.shape[1:], dtype=torch.float64)
        if len(positions := shard.find_local_rows(indices)):
            block[positions] = read(self.view, indices[positions] - shard.start).cpu()
        return collectives.all_reduce_sum(block.to(shard.device))
