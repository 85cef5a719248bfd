"""MATLAB files of every version, through pymatreader."""

from collections.abc import Iterator
from string import digits
from typing import Any

import numpy as np
from scipy import sparse

from covary import InputFile, Reader, import_optional


class MatlabReader(Reader):
    """Reads `.mat` files. A cell `X` gives `X1`, `X2`, …, and a struct `s` gives `s.field`."""

    has_ambiguous_orientation = True

    def read(self, file: InputFile) -> dict[str, Any]:
        """Return the arrays in order of name. For one member, only its variable is loaded."""
        read_mat = import_optional("pymatreader", "hdf5", "Reading .mat files").read_mat
        if file.member:
            variable = file.member.partition(".")[0]
            if arrays := _flatten_variables(
                read_mat(file.path, [variable, variable.rstrip(digits)]), file
            ):
                return arrays
        return _flatten_variables(read_mat(file.path), file)


def _flatten_variables(variables: dict[str, Any], file: InputFile) -> dict[str, Any]:
    arrays = {}
    # Version 7.3 keeps no order, and pymatreader's changes from run to run.
    for variable in sorted(name for name in variables if not name.startswith("__")):
        for name, array in _iter_arrays(variable, variables[variable]):
            if name in arrays:
                raise ValueError(f"{file.path} has both a variable and a cell entry called {name}.")
            arrays[name] = array
    return arrays


def _iter_arrays(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for field in sorted(value):
            yield from _iter_arrays(f"{name}.{field}", value[field])
    elif isinstance(value, list) and all(map(np.isscalar, value)):
        yield name, np.array(value)
    elif isinstance(value, list):
        for position, entry in enumerate(value, 1):
            yield from _iter_arrays(f"{name}{position}", entry)
    elif sparse.issparse(value) and 1 in value.shape:
        yield name, value.toarray().ravel()
    elif sparse.issparse(value) or isinstance(value, np.ndarray):
        yield name, value
