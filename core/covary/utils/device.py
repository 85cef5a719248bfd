"""Device selection, floating-point precision and seeded random state."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_CUDNN_SETTINGS = tuple(getattr(torch.backends.cudnn, operation) for operation in ("conv", "rnn"))
# Parents come first, since a setting of "none" reports its parent's value.
_PRECISION_SETTINGS: tuple[Any, ...] = (
    torch.backends,
    torch.backends.cudnn,
    torch.backends.cuda.matmul,
    *_CUDNN_SETTINGS,
    *(getattr(torch.backends.mkldnn, operation) for operation in ("matmul", "conv", "rnn")),
)

# torch's generators and precision settings belong to the process, not to a thread.
_rng_lock = threading.RLock()
_precision_lock = threading.Lock()
_precision_restorer = ExitStack()
_open_precision_blocks = 0


def select_device(name: str | torch.device) -> torch.device:
    """Resolve a `device` option. `"auto"` is a CUDA GPU if there is one, else the CPU.

    Raises:
        ValueError: If the device is unavailable. Accelerators other than CUDA lack float64.
    """
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device_type = str(name).partition(":")[0]
    if device_type != "cpu" and not (device_type == "cuda" and torch.cuda.is_available()):
        raise ValueError(f"The device {name!r} is not available. Use 'auto', 'cpu' or a CUDA GPU.")
    return torch.device(name)


def has_bfloat16_units(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    has_instructions = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return has_instructions and torch.backends.mkldnn.is_available()


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Run float32 matrix products, convolutions and RNNs in full float32 precision.

    Blocks may nest, and may overlap in several threads. The caller's settings are restored when
    the last block exits. Autocast is not affected. It also works as a decorator: `@disable_tf32()`.
    """
    global _open_precision_blocks
    with _precision_lock:
        if not _open_precision_blocks:
            _set_full_precision(_precision_restorer)
        _open_precision_blocks += 1
    try:
        yield
    finally:
        with _precision_lock:
            _open_precision_blocks -= 1
            if not _open_precision_blocks:
                _precision_restorer.close()


def _set_full_precision(restorer: ExitStack) -> None:
    """Reset both of torch's precision APIs, which raise errors when they disagree."""
    for setting in _PRECISION_SETTINGS:
        restorer.callback(setattr, setting, "fp32_precision", setting.fp32_precision)
        setting.fp32_precision = "none"
    if (matmul_precision := torch.get_float32_matmul_precision()) != "highest":
        restorer.callback(torch.set_float32_matmul_precision, matmul_precision)
        torch.set_float32_matmul_precision("highest")
    # The older cuDNN flag can be read only while the newer settings agree with it.
    for setting in _CUDNN_SETTINGS:
        setting.fp32_precision = "tf32"
    try:
        allow_tf32 = torch.backends.cudnn.allow_tf32
    except RuntimeError:
        allow_tf32 = False
    restorer.callback(setattr, torch.backends.cudnn, "allow_tf32", allow_tf32)
    torch.backends.cudnn.allow_tf32 = False


@contextmanager
def fork_seeded_rng(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators for the CPU and `device`, and restore their state on exit.

    One thread at a time is inside such a block, so a block must not wait for another thread that
    enters one.
    """
    gpus = [device] if device.type == "cuda" else []
    with _rng_lock, torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def draw_seed() -> int:
    """Draw a seed from torch's CPU generator. It is below 2**31, so offsets can be added to it."""
    return int(torch.randint(2**31, ()))
