"""Checkpoints, from which a killed fit resumes to the result of an uninterrupted one."""

import json
import time
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from covary.base.codec import Packer, Unpacker
from covary.base.parts import Optimizer
from covary.data.arrays import is_raw
from covary.distributed import collectives
from covary.registry import hookimpl
from covary.serialization import container
from covary.serialization.atomic import check_writable
from covary.training.problem import Problem
from covary.training.run import Run

_MAX_WRITE_FRACTION = 0.05  # of the fit's time
# By key of a fit's identity: how the error message describes a mismatch.
_MISMATCHES = {
    "options": "other options or modules",
    "data": "other data",
    "seed": "other seed (random_state)",
    "weights": (
        "other initial weights in your own modules (if they are random, call torch.manual_seed "
        "before creating the modules)"
    ),
}


class Checkpoint:
    """An observer that saves a run to one file, and resumes the run that the file holds.

    Args:
        path: The file, which is read at once if it exists.
        distributed: Whether the fit is distributed. Only rank 0 then reads and writes the file.
    """

    def __init__(self, path: Path, distributed: bool) -> None:
        self.is_writer = not distributed or collectives.get_rank() == 0
        self.path = check_writable(path) if self.is_writer else path
        self.saved: dict[str, Any] | None = None
        if self.is_writer and self.path.exists():
            header, tensors = container.read(self.path, "checkpoint")
            self.saved = Unpacker(tensors).unpack(header)
        if distributed:
            self.saved = collectives.broadcast_object(self.saved)
        self.next_write_time = 0.0

    def get_saved_seed(self, default: int) -> int:
        """Return the seed of the saved fit, or `default` if there is none."""
        return default if self.saved is None else self.saved["seed"]

    def attach(self, problem: Problem, optimizer: Optimizer) -> None:
        """Observe `problem`, and set its resume state if the file exists.

        Raises:
            ValueError: If `optimizer` does not train, or the file belongs to another fit.
        """
        if not optimizer.trains:
            raise ValueError(f"The optimizer {optimizer.label()} has no epochs to checkpoint.")
        self.identity = _compute_identity(problem, optimizer)
        if self.saved is not None:
            for key, mismatch in _MISMATCHES.items():
                if self.saved.get(key) != self.identity[key]:
                    raise ValueError(
                        f"The checkpoint {self.path} belongs to a fit with {mismatch}. Give "
                        "another path, or delete the file to start again."
                    )
            problem.resume = self.saved["state"]
        if self.is_writer:
            problem.observers.append(self)

    @hookimpl
    def covary_epoch(self, run: Run) -> None:
        """Write the file after the first and last epochs, and between them as time allows."""
        if (start_time := time.monotonic()) < self.next_write_time and run.check_stopping() is None:
            return
        packer = Packer()
        header = packer.pack(self.identity | {"state": run.state()})
        container.write(self.path, "checkpoint", header, packer.tensors)
        self.next_write_time = start_time + (time.monotonic() - start_time) / _MAX_WRITE_FRACTION


def _compute_identity(problem: Problem, optimizer: Optimizer) -> dict[str, Any]:
    """Compute the seed and the digests that a resumed fit must share with the saved one."""
    network, packer = problem.network, Packer()
    # These decide only when training stops, so that a finished run can be extended.
    optimizer = optimizer.model_copy(
        update=dict.fromkeys({"epochs", "patience"} & {*vars(optimizer)})
    )
    options = packer.pack([network.layout.encoders, network.objectives, optimizer], complete=True)
    module_types = [type(module).__name__ for module in problem.network.modules()]
    description = json.dumps([options, problem.layout.n_components, module_types, network.shared])
    data_digest = _hash_tensors(_iter_local_data(problem))
    weights_digest = _hash_tensors(packer.tensors.values())
    if problem.rows.shard:
        data_digest = " ".join(collectives.all_gather_objects(data_digest))
        weights_digest = collectives.broadcast_object(weights_digest)  # training starts from rank 0
    return {
        "options": sha256(description.encode()).hexdigest(),
        "data": data_digest,
        "seed": problem.seed,
        "weights": weights_digest,
    }


def _iter_local_data(problem: Problem) -> Iterator[Tensor]:
    """Yield this process's rows in their original units, and their side columns."""
    for rows in filter(None, (problem.rows, problem.validation)):
        local_rows = rows.get_local_rows()
        for row_slice in local_rows.iter_chunk_slices():
            yield from (local_rows.read_unscaled(v, row_slice) for v in rows.views.names)
        if any(map(is_raw, rows.views.values())):
            yield torch.from_numpy(local_rows.compute_hashes().view("i8"))
        yield from local_rows.side.values()


def _hash_tensors(tensors: Iterable[Tensor]) -> str:
    digest = sha256()
    for tensor in filter(Tensor.numel, tensors):
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().flatten())
        digest.update(flat.view(torch.uint8).numpy().data)  # as bytes: NumPy has no bfloat16
    return digest.hexdigest()
