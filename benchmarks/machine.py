"""The machine's description, its peak FLOP/s, and the memory use of the current process."""

import platform
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path
from timeit import repeat
from typing import Any

import psutil
import torch

_MATRIX_SIZE = 2048  # the FLOP/s of a square matrix product stops rising at this size
_LIBRARIES = ("covary", "cca-zoo", "ikpls", "mofapy2", "torch", "numpy", "scikit-learn")


def describe_environment() -> dict[str, Any]:
    """Return the date, the CPU, the thread count, the load average and the library versions."""
    return {
        "date": datetime.now(UTC).isoformat(timespec="minutes"),
        "cpu": _read_proc_field("/proc/cpuinfo", "model name") or platform.processor(),
        "threads": torch.get_num_threads(),
        "load": round(psutil.getloadavg()[0], 2),
        **get_library_versions(),
    }


def get_library_versions() -> dict[str, str]:
    """Return the version of each installed library that affects the timings."""
    return {name: package.version for name in _LIBRARIES for package in distributions(name=name)}


def has_native_bfloat16() -> bool:
    """Return whether the CPU has the AVX-512 bfloat16 instructions."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def get_fastest_dtype() -> str:
    """Return the name of the type in which this CPU trains networks fastest."""
    return "bfloat16" if has_native_bfloat16() else "float32"


def measure_peak_flops(dtype: str) -> float:
    """Measure the best FLOP/s of a matrix product in torch and NumPy, whose BLAS differ."""
    matrix = torch.randn(_MATRIX_SIZE, _MATRIX_SIZE).to(getattr(torch, dtype))
    operands = [matrix] if dtype == "bfloat16" else [matrix, matrix.numpy()]
    best_seconds = min(min(repeat("a @ a", number=1, globals={"a": a})) for a in operands)
    return 2 * _MATRIX_SIZE**3 / best_seconds


def get_resident_mb() -> float:
    """Return the resident set size in MB."""
    return psutil.Process().memory_info().rss / 2**20


def get_peak_resident_mb() -> float | None:
    """Return the peak resident set size in MB, or `None` outside Linux."""
    # Not `getrusage`: a child process inherits its parent's peak there.
    value = _read_proc_field("/proc/self/status", "VmHWM")
    return int(value.split()[0]) / 2**10 if value else None


def reset_peak_resident_mb() -> float:
    """Restart the measurement of the peak on Linux, and return the resident set size in MB."""
    if (control := Path("/proc/self/clear_refs")).exists():
        control.write_text("5")
    return get_resident_mb()


def _read_proc_field(path: str, name: str) -> str | None:
    lines = Path(path).read_text().splitlines() if Path(path).exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), None)
