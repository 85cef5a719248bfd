"""Access to data set files under the directory `COVARY_DATA`."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.io import loadmat


def get_data_directory() -> Path | None:
    """Return the directory that `COVARY_DATA` names, or `None` if it is not set."""
    return Path(value).expanduser() if (value := os.environ.get("COVARY_DATA")) else None


def find_file(subdirectory: str, file_names: Sequence[str]) -> Path | None:
    """Return the first of `file_names` in `$COVARY_DATA/subdirectory` or else in `$COVARY_DATA`."""
    if (root := get_data_directory()) is None:
        return None
    paths = (directory / name for directory in (root / subdirectory, root) for name in file_names)
    return next((path for path in paths if path.is_file()), None)


def require_file(subdirectory: str, file_names: Sequence[str], source_hint: str) -> Path:
    """Return the result of `find_file`.

    Raises:
        FileNotFoundError: If there is no such file. The message includes `source_hint`.
    """
    if path := find_file(subdirectory, file_names):
        return path
    root = get_data_directory()
    cause = (
        f"is not under COVARY_DATA ({root})" if root else "is needed, and COVARY_DATA is not set"
    )
    raise FileNotFoundError(
        f"{file_names[0]} {cause}. {source_hint} Put it in a directory named {subdirectory}, and "
        "set COVARY_DATA to the parent of that directory."
    )


def read_variables(path: Path, names: Sequence[str]) -> list[np.ndarray]:
    """Read the named matrices of a MATLAB file of version 4 to 7.

    Raises:
        ValueError: If the file is unreadable, or lacks one of `names`.
    """
    # Not `covary.read_views`, which needs the optional h5py for every MATLAB file.
    try:
        variables = loadmat(path, variable_names=names)
        return [variables[name] for name in names]
    except Exception as error:  # SciPy raises many unrelated types for a corrupt file
        raise ValueError(
            f"Cannot read {', '.join(names)} from the MATLAB file {path}: {error!r}."
        ) from error


def read_optional_variable(path: Path, name: str) -> np.ndarray | None:
    """Read one matrix of a readable MATLAB file, or return `None` if the file lacks it."""
    return loadmat(path, variable_names=[name]).get(name)
