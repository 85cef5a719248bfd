"""The file: safetensors, with a versioned JSON header and a checksum."""

import json
from collections.abc import Mapping
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from covary import __version__
from covary.serialization.atomic import write_atomically

FORMAT_VERSION = 2
_READABLE_VERSIONS = ("1", "2")


def write(path: str | PathLike[str], kind: str, header: Any, tensors: Mapping[str, Tensor]) -> None:
    """Write a file of this `kind`, such as `"model"`, atomically."""
    metadata = {
        "format": f"covary {kind}",
        "format_version": str(FORMAT_VERSION),
        "covary_version": __version__,
        "header": json.dumps(header),
    }
    metadata["sha256"] = _compute_checksum(metadata, tensors)
    with write_atomically(path) as temporary:
        temporary.write_bytes(save(dict(tensors), metadata))


def read(path: str | PathLike[str], kind: str) -> tuple[Any, dict[str, Tensor]]:
    """Read and verify a file of this `kind`, and return its header and tensors."""
    if Path(path).is_dir():
        raise ValueError(f"{path} is a directory, not a covary {kind}.")
    try:
        with safe_open(Path(path).expanduser(), framework="pt") as file:
            metadata = file.metadata() or {}
            _check_format(path, kind, metadata)
            # Copied, so that the model outlives any later change to the mapped file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(
            f"{path} is truncated, damaged or not a covary {kind} ({error})."
        ) from None
    if metadata.pop("sha256", None) != _compute_checksum(metadata, tensors):
        raise ValueError(
            f"{path} was altered or damaged after saving: its checksum does not match."
        )
    return json.loads(metadata["header"]), tensors


def _check_format(path: str | PathLike[str], kind: str, metadata: dict[str, str]) -> None:
    if metadata.get("format") != f"covary {kind}":
        raise ValueError(f"{path} is not a covary {kind}.")
    if (version := metadata.get("format_version")) not in _READABLE_VERSIONS:
        raise ValueError(
            f"{path} has format version {version}, newer than the version {FORMAT_VERSION} that "
            f"covary {__version__} reads. Upgrade covary."
        )


def _compute_checksum(metadata: Mapping[str, str], tensors: Mapping[str, Tensor]) -> str:
    digest = sha256(json.dumps(metadata, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
