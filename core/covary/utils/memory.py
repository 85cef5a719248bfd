"""Available memory, and a check that refuses work before it would run out."""

import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil
import torch

NEGLIGIBLE_BYTES = 2**26
"""Allocations up to this size go unchecked: querying the system takes longer than a small fit."""

# Fixed, so that host memory stops growing with the number of rows.
_MAX_HOST_CACHE_BYTES = 2**29
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# By controller name (empty in v2): the limit file, the usage file, and the prefix in memory.stat.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def get_available_memory(device: torch.device | None = None) -> int:
    """Return the bytes that this process can still allocate on `device`. `None` is the host."""
    if device is not None and device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return max(0, min([psutil.virtual_memory().available, *_iter_process_headroom()]))


def can_cache(size: float, device: torch.device) -> bool:
    """Return whether a cache of `size` bytes on `device` leaves enough memory for the fit."""
    if device.type == "cpu":
        return size <= _MAX_HOST_CACHE_BYTES
    return size <= get_available_memory(device) / 3


def require_memory(
    size: float, work: str, instead: str, device: torch.device | None = None
) -> None:
    """Refuse an operation that needs more memory than is available.

    On the host this accounts for cgroup limits, `RLIMIT_DATA` and `RLIMIT_AS`. On a GPU, blocks
    that torch has cached count as available.

    Args:
        size: The bytes that the operation allocates.
        work: What allocates them. It begins the error message.
        instead: A sentence that says how to need less. It ends the error message.
        device: Where they are allocated. `None` is the host.

    Raises:
        ValueError: If fewer than `size` bytes are available.
    """
    if size > NEGLIGIBLE_BYTES and size > (available := get_available_memory(device)):
        location = f" on {device}" if device is not None and device.type == "cuda" else ""
        raise ValueError(
            f"{work} would need about {size / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} "
            f"GB is available{location}. {instead}"
        )


def _iter_process_headroom() -> Iterator[int]:
    """Yield the bytes left under each of Linux's limits on this process."""
    if sys.platform != "linux":
        return
    process = psutil.Process()
    usage = process.memory_info()
    for resource, used in ((psutil.RLIMIT_DATA, usage.data), (psutil.RLIMIT_AS, usage.vms)):
        if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
            yield limit - used
    for line in _read_if_present(_CGROUP_MEMBERSHIP).splitlines():
        _, controller, group = line.split(":", 2)
        if controller in _CGROUP_FILES:
            # In a container the group's own directory may be mounted as the root.
            relative_path = PurePosixPath(group.lstrip("/"))
            for ancestor in (relative_path, *relative_path.parents):
                directory = _CGROUP_ROOT / controller / ancestor
                yield from _iter_cgroup_headroom(directory, *_CGROUP_FILES[controller])


def _iter_cgroup_headroom(
    directory: Path, limit_file: str, usage_file: str, prefix: str
) -> Iterator[int]:
    """Yield the bytes left in one cgroup, if it has a limit. The page cache is reclaimable."""
    if (limit := _read_if_present(directory / limit_file)).isdigit():
        counters = dict(map(str.split, _read_if_present(directory / "memory.stat").splitlines()))
        page_cache = sum(int(counters.get(f"{prefix}{s}_file", 0)) for s in ("active", "inactive"))
        yield int(limit) - int(_read_if_present(directory / usage_file) or 0) + page_cache


def _read_if_present(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
