"""NumPy's `.npy` and `.npz` files. Pickled objects are refused."""

from typing import Any

import numpy as np
from scipy import sparse

from covary import InputFile, Reader


class NpyReader(Reader):
    """Reads `.npy` files, memory-mapped."""

    def read(self, file: InputFile) -> np.ndarray:
        """Return the array."""
        return np.lib.format.open_memmap(file.path, mode="r")  # which cannot unpickle


class NpzReader(Reader):
    """Reads `.npz` files."""

    def read(self, file: InputFile) -> Any:
        """Return the arrays by name, or the matrix that `scipy.sparse.save_npz` wrote."""
        with file.path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as archive:
            if {"format", "shape", "data"} <= set(archive):
                return sparse.csr_array(sparse.load_npz(file.path))
            return {name: archive[name] for name in file.select_members(list(archive))}
