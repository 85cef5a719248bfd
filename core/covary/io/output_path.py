"""Refusing a path that cannot or should not be written, before any work is done."""

from collections.abc import Collection
from pathlib import Path

from covary.io.input_file import PathLike, Paths, parse_paths
from covary.serialization.atomic import check_writable


def check_output_path(path: PathLike, suffixes: Collection[str], inputs: Paths = ()) -> Path:
    """Return `path` if it is writable, is none of `inputs` and has one of `suffixes`, if any."""
    target = check_writable(path)
    if target.exists() and any(target.samefile(file.path) for file in parse_paths(inputs)):
        raise ValueError(f"{path} is one of the inputs. Write to another file.")
    if suffixes and Path(path).suffix.lower() not in suffixes:
        raise ValueError(f"Cannot write {path}: its name must end in {', '.join(suffixes)}.")
    return Path(path).expanduser()
