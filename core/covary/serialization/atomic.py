"""Atomic file writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from shutil import copymode


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Resolve an output path, raising `ValueError` now if writing it would fail later."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise ValueError(f"Cannot write {path}: the directory {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write {path}: it is not a plain file. Give a file name.")
    if not os.access(target.parent, os.W_OK):
        raise ValueError(f"Cannot write {path}: the directory {target.parent} is read-only.")
    return target


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    target = check_writable(path)
    temporary = target.with_name(f".{token_hex(6)}.partial{target.suffix}")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
