"""Splitting a batch into chunks whose weighted statistics sum to those of the batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from covary.base.loss import Batch, Term
from covary.data.rows import Rows
from covary.distributed import collectives
from covary.network.network import Network
from covary.training.gradient import WeightedStatistics


@dataclass(frozen=True)
class Chunker:
    """Evaluates `terms` on `batch` in chunks, under autocast if `bfloat16` is set."""

    network: Network
    terms: Sequence[Term]
    batch: Rows
    bfloat16: bool

    def split_batch(self, chunk_size: int) -> list[Callable[[], WeightedStatistics]]:
        """Return a function computing the statistics of each chunk of this process's rows."""
        if self.batch.shard is None:
            local_rows, indices = self.batch, np.arange(len(self.batch))
        else:
            local_rows, indices = self.batch.get_local_rows(), self.batch.local_indices
            if not len(local_rows):  # a row of weight 0 keeps this process in the collective calls
                local_rows, indices = self.batch.make_dummy_row(), np.array([len(self.batch)])
        row_slices = (
            slice(start, start + chunk_size) for start in range(0, len(local_rows), chunk_size)
        )
        return [
            partial(self._compute_statistics, local_rows, row_slice, indices[row_slice])
            for row_slice in row_slices
        ]

    def _compute_statistics(
        self, local_rows: Rows, row_slice: slice, indices: np.ndarray
    ) -> WeightedStatistics:
        """Compute one chunk's statistics. `indices` has the batch index of each of its rows."""
        inputs, encoder_inputs = self._read_inputs(local_rows, row_slice)
        side = {name: column[row_slice] for name, column in local_rows.side.items()}
        observed = {view: mask[row_slice] for view, mask in local_rows.observed.items()}
        total, statistics = len(self.batch), {}
        with torch.autocast(local_rows.device.type, torch.bfloat16, enabled=self.bfloat16):
            with self._synchronize_batch_norms(self.network.encoder_list, indices[0] < total):
                outputs = {
                    v: self._encode_observed(v, encoder_inputs[v], observed.get(v))
                    for v in self.network.encoders
                }
            chunk = Batch(outputs, inputs, side, observed)
            for term in self.terms:
                row_count = min(term.batch_size or total, total)
                count = int(indices.searchsorted(row_count))
                if self.batch.shard and not term.loss.splittable:
                    stats = term.loss.statistics(self._gather_batch(outputs, indices, row_count))
                    fraction = 1 / collectives.get_world_size()
                elif count or (self.batch.shard and not row_slice.start):
                    prefix = chunk.first(max(count, 1))
                    prefix.whole = row_count  # in place, so that terms reuse the float64 codes
                    with self._synchronize_batch_norms(term.loss, count > 0):
                        stats = term.loss.statistics(prefix)
                    fraction = count / row_count
                else:
                    continue
                statistics[term.name] = {key: mean * fraction for key, mean in stats.items()}
        return statistics

    def _read_inputs(
        self, rows: Rows, row_slice: slice
    ) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Read the scaled rows of the numeric views, for the losses; and each encoder's input."""
        network, inputs = self.network, {}
        for view in (view for view in rows.views.names if view not in network.raw_views):
            block = rows.read(view, row_slice)
            is_exact = view in rows.cache or view in network.index_views
            inputs[view] = block if is_exact else block.to(network.dtype)
        special_views = network.raw_views | rows.frozen_features.keys()
        return inputs, inputs | {view: rows.read_inputs(view, row_slice) for view in special_views}

    def _encode_observed(self, view: str, rows: Any, mask: Tensor | None) -> Tensor:
        """Encode the rows that have `view`, so that batch norm sees no others; those get zeros."""
        if mask is None or mask.sum() < 2:  # batch norm needs two rows
            return self.network.encode(view, rows)
        codes = self.network.encode(view, rows[mask])
        return codes.new_zeros(len(mask), codes.shape[1]).index_put((mask,), codes)

    def _gather_batch(
        self, outputs: dict[str, Tensor], indices: np.ndarray, row_count: int
    ) -> Batch:
        """Gather every process's outputs for the first `row_count` rows of the batch."""
        rows, index = (
            self.batch.take(np.arange(row_count)),
            torch.from_numpy(indices).to(self.batch.device),
        )
        gathered = {}
        for view, codes in outputs.items():
            padded = codes.new_zeros(len(self.batch) + 1, codes.shape[1]).index_copy(
                0, index, codes
            )
            gathered[view] = collectives.all_reduce_sum(padded[:row_count])
        return Batch(gathered, _LazyInputs(rows), rows.side, rows.observed)

    @contextmanager
    def _synchronize_batch_norms(self, module: nn.Module, contributes: bool) -> Iterator[None]:
        """Pool batch-norm statistics over processes. torch's SyncBatchNorm needs GPUs."""
        norms = get_training_batch_norms(module) if self.batch.shard else []
        for norm in norms:
            vars(norm)["forward"] = partial(_apply_synchronized_norm, norm, float(contributes))
        try:
            yield
        finally:
            for norm in norms:
                del norm.forward


def get_training_batch_norms(module: nn.Module) -> list[_BatchNorm]:
    """Return the batch norms in training mode, which make a row's output depend on other rows."""
    return [m for m in module.modules() if isinstance(m, _BatchNorm) and m.training]


def _apply_synchronized_norm(norm: _BatchNorm, weight: float, rows: Tensor) -> Tensor:
    channels = rows.movedim(1, -1)
    flat = channels.flatten(0, -2).double()
    sums = torch.stack([torch.full_like(flat[0], len(flat)), flat.sum(0), flat.square().sum(0)])
    count, total, total_squares = collectives.all_reduce_sum(weight * sums)
    mean = total / count
    variance = total_squares / count - mean**2
    if norm.running_mean is not None and norm.running_var is not None:
        assert norm.num_batches_tracked is not None
        momentum = norm.momentum or 1 / (float(norm.num_batches_tracked) + 1)
        norm.num_batches_tracked.add_(1)
        norm.running_mean.lerp_(mean.detach().float(), momentum)
        norm.running_var.lerp_((variance * count / (count - 1)).detach().float(), momentum)
    normalized = (channels - mean.float()) * (variance + norm.eps).rsqrt().float()
    normalized = normalized * norm.weight + norm.bias if norm.affine else normalized
    return normalized.to(rows.dtype).movedim(-1, 1)


class _LazyInputs(Mapping[str, Tensor]):
    """Scaled rows by view, which are sent between processes only if a loss reads them."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    def __getitem__(self, view: str) -> Tensor:
        return self.rows.read(view).float()

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows.views.names)

    def __len__(self) -> int:
        return len(self.rows.views.names)
