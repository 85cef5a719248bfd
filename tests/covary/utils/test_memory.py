import sys
from types import SimpleNamespace

import psutil
import pytest
import torch

from covary.utils import memory

GB = 10**9
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's process limits")
CGROUP_TREES = {
    "v2, limit on an ancestor": {
        "membership": "0::/job/step",
        "job/step/memory.max": "max",
        "job/memory.max": 8 * GB,
        "job/memory.current": 7 * GB,
        "job/memory.stat": f"anon {5 * GB}\nactive_file {GB}\ninactive_file {GB}",
    },
    "v2, own group mounted as the root": {
        "membership": "0::/docker/abc",
        "memory.max": 4 * GB,
        "memory.current": GB,
    },
    "v1, own group below a larger one": {
        "membership": "5:cpu,cpuacct:/other\n4:memory:/job\n0::/",
        "memory/memory.limit_in_bytes": 2**63 - 4096,
        "memory/job/memory.limit_in_bytes": 6 * GB,
        "memory/job/memory.usage_in_bytes": 4 * GB,
        "memory/job/memory.stat": f"inactive_file 0\ntotal_inactive_file {GB}",
    },
}


@pytest.fixture
def cgroup_root(tmp_path, monkeypatch):
    """Replace the host by one with 100 GB available and an empty cgroup tree."""
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GB))
    return tmp_path


@linux_only
@pytest.mark.parametrize("files", CGROUP_TREES.values(), ids=CGROUP_TREES)
def test_cgroup_limit_less_usage_bounds_host_memory(files, cgroup_root):
    for name, content in files.items():
        (cgroup_root / name).parent.mkdir(parents=True, exist_ok=True)
        (cgroup_root / name).write_text(f"{content}\n")
    assert memory.get_available_memory() == 3 * GB


@linux_only
@pytest.mark.parametrize(("name", "counter"), [("RLIMIT_DATA", "data"), ("RLIMIT_AS", "vms")])
def test_resource_limit_less_usage_bounds_host_memory(name, counter, cgroup_root):
    process, resource = psutil.Process(), getattr(psutil, name)
    original = process.rlimit(resource)
    process.rlimit(resource, (getattr(process.memory_info(), counter) + GB, original[1]))
    try:
        memory.require_memory(0.5 * GB, "The kernel", "Use fewer rows.")
        with pytest.raises(ValueError, match=r"2\.0 GB of memory, and 1\.0 GB is available"):
            memory.require_memory(2 * GB, "The kernel", "Use fewer rows.")
    finally:
        process.rlimit(resource, original)


def test_gpu_memory_counts_cached_blocks_and_ignores_the_host(cgroup_root, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2 * GB, 16 * GB))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 14 * GB)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 4 * GB)
    gpu = torch.device("cuda", 1)
    memory.require_memory(11 * GB, "The kernel", "Use fewer rows.", gpu)
    with pytest.raises(ValueError, match=r"12\.0 GB is available on cuda:1\. Use fewer rows"):
        memory.require_memory(13 * GB, "The kernel", "Use fewer rows.", gpu)
