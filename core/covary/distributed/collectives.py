"""Collective operations. Every process must make the same calls in the same order."""

import atexit
import os
import sys
import weakref
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

# A process that exits is detected at once. This timeout applies when a host becomes unreachable.
_PROCESS_GROUP_TIMEOUT = timedelta(minutes=10)


def init_process_group(device: torch.device) -> torch.device:
    """Use the default process group, creating it from torchrun's environment if there is none.

    A group created here lasts until the interpreter exits, and is then destroyed.

    Args:
        device: The requested device. A CUDA device with no index means the current one in an
            existing group, and `LOCAL_RANK` in a new group.

    Returns:
        This process's device.

    Raises:
        ValueError: If there is no group, and the environment does not describe one.
    """
    creates_group = not dist.is_initialized()
    if creates_group and "RANK" not in os.environ:
        raise ValueError(
            "distributed=True needs a process group. Start the script with torchrun, or call "
            "torch.distributed.init_process_group first."
        )
    if device.type == "cuda":
        if device.index is None:
            local_rank = os.environ.get("LOCAL_RANK") if creates_group else None
            device = torch.device("cuda", int(local_rank or torch.cuda.current_device()))
        if device.index != torch.cuda.current_device():
            torch.cuda.set_device(device)  # NCCL sends Python objects from the current device
    if creates_group:
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, timeout=_PROCESS_GROUP_TIMEOUT)
        atexit.register(_destroy_process_group, weakref.ref(dist.group.WORLD))
    return device


def _destroy_process_group(group: weakref.ref[Any]) -> None:
    """Destroy `group` if it is still the default group."""
    # After an uncaught exception, NCCL's shutdown could wait for processes that wait for this one.
    if dist.is_initialized() and dist.group.WORLD is group() and not hasattr(sys, "last_exc"):
        dist.destroy_process_group()


def get_rank() -> int:
    """Return this process's rank in the default group."""
    return dist.get_rank()


def get_world_size() -> int:
    """Return the number of processes in the default group."""
    return dist.get_world_size()


def all_gather_objects[T](value: T) -> list[T]:
    """Return every process's `value`, in order of rank."""
    values: list[Any] = [None] * get_world_size()
    dist.all_gather_object(values, value)
    return values


def broadcast_object[T](value: T) -> T:
    """Return the `value` of rank 0."""
    objects = [value]
    dist.broadcast_object_list(objects, 0)
    return objects[0]


def broadcast_state(module: nn.Module) -> None:
    """Overwrite the parameters and buffers of `module` with those of rank 0."""
    for tensor in module.state_dict().values():
        if tensor.numel():
            contiguous = tensor.contiguous()
            dist.broadcast(contiguous, 0)
            tensor.copy_(contiguous)


def all_reduce_sum_(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its sum over the processes, in one message."""
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    dist.all_reduce(flat)
    for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(part.view(tensor.shape))


class _AllReduceSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _AllReduceSum.forward(ctx, gradient)


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """Sum `tensor` over the processes. Its gradient is that of the sum of all their losses."""
    return _AllReduceSum.apply(tensor)
