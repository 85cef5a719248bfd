"""HDF5 files: plain data sets, and the feature-barcode matrices of 10x Genomics."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from covary import AnnotatedMatrix, InputFile, Reader, import_optional

_TENX_MEMBERS = {"barcodes", "data", "indices", "indptr", "shape"}


class HDF5Reader(Reader):
    """Reads `.h5` and `.hdf5` files."""

    def read(self, file: InputFile) -> dict[str, Any]:
        """Return each data set unread or, for 10x, a sparse matrix for each feature type."""
        h5py = import_optional("h5py", "hdf5", f"Reading {file.suffix} files")
        root = h5py.File(file.path, "r")  # stays open while one of its data sets is referenced
        nodes: dict[str, Any] = {}
        root.visititems(nodes.__setitem__)
        if any("pandas_type" in node.attrs for node in nodes.values()):
            raise ValueError(f"{file.path} is in pandas' own layout. Save it as Parquet instead.")
        matrices: dict[str, Any] = {}
        for name, node in nodes.items():
            if isinstance(node, h5py.Group) and set(node) >= _TENX_MEMBERS:
                matrices |= _read_tenx_group(name, node)
        return matrices or {n: node for n, node in nodes.items() if isinstance(node, h5py.Dataset)}


def _read_tenx_group(name: str, group: Any) -> dict[str, AnnotatedMatrix]:
    def read_strings(path: str) -> np.ndarray:
        return group[path].asstr("utf-8")[:]

    # The file holds features × cells in CSC form, which is cells × features in CSR form.
    arrays = tuple(group[part][:] for part in ("data", "indices", "indptr"))
    counts = sparse.csr_array(arrays, shape=tuple(group["shape"][:][::-1]))
    counts.check_format()
    barcodes = pd.DataFrame(index=pd.Index(read_strings("barcodes"), name="barcode"))
    if "features" in group:
        ids, names = read_strings("features/id"), read_strings("features/name")
        types = read_strings("features/feature_type")
    else:  # Cell Ranger 2 has a group for each genome
        ids, names = read_strings("genes"), read_strings("gene_names")
        types = np.full(len(ids), name, object)
    matrices = {}
    for feature_type in pd.unique(types):
        mask = types == feature_type
        unique_names = np.where(
            pd.Index(names[mask]).duplicated(keep=False), ids[mask], names[mask]
        )
        matrices[feature_type] = AnnotatedMatrix(counts[:, mask], list(unique_names), barcodes)
    return matrices
