"""AnnData's `.h5ad` and MuData's `.h5mu` files. Only the requested matrices are read."""

from typing import Any

import pandas as pd

from covary import AnnotatedMatrix, InputFile, Reader, import_optional

_MAX_LOADED_BYTES = 2**24  # a larger matrix stays on disk, and is read in chunks of rows


class AnnDataReader(Reader):
    """Reads `.h5ad` files."""

    def read(self, file: InputFile) -> dict[str, AnnotatedMatrix]:
        """Return `X`, or the requested layer or `obsm` entry, annotated by `obs`."""
        root = _open_file(file)
        nodes = {"X": root.get("X"), **root.get("layers", {}), **root.get("obsm", {})}
        names = [name for name, node in nodes.items() if _is_present(node)]
        if file.member is None and "X" not in names:
            raise ValueError(f"{file.path} has no X. Select one of {names} after a colon.")
        obs = _read_element(root["obs"])
        return {
            name: _annotate_matrix(
                nodes[name], obs, None if name in root.get("obsm", ()) else root["var"]
            )
            for name in (file.select_members(names) if file.member else ["X"])
        }


class MuDataReader(Reader):
    """Reads `.h5mu` files."""

    def read(self, file: InputFile) -> dict[str, AnnotatedMatrix]:
        """Return each modality's `X`, annotated by its own `obs` and by the global one."""
        root = _open_file(file)
        global_obs, modalities = _read_element(root["obs"]), root["mod"]
        matrices = {}
        for name in file.select_members(list(modalities.attrs.get("mod-order", modalities))):
            group = modalities[name]
            obs = _read_element(group["obs"])
            obs = obs.join(global_obs[global_obs.columns.difference(obs.columns)])
            matrices[name] = _annotate_matrix(group["X"], obs, group["var"])
        return matrices


def _open_file(file: InputFile) -> Any:
    """Open the file. It stays open while a matrix that is left on disk is referenced."""
    return import_optional("h5py", "hdf5", f"Reading {file.suffix} files").File(file.path, "r")


def _import_anndata_io() -> Any:
    return import_optional("anndata.io", "hdf5", "Reading AnnData and MuData files")


def _read_element(node: Any) -> Any:
    return _import_anndata_io().read_elem(node)


def _is_present(node: Any) -> bool:
    return node is not None and node.attrs.get("encoding-type") != "null"


def _annotate_matrix(node: Any, obs: pd.DataFrame, var_node: Any) -> AnnotatedMatrix:
    names = None if var_node is None else list(_read_element(var_node).index)
    encoding = node.attrs.get("encoding-type")
    if encoding == "array" and node.nbytes > _MAX_LOADED_BYTES:
        return AnnotatedMatrix(node, names, obs)
    # CSC has no fast access to rows, so it is loaded, and stays sparse.
    if encoding == "csr_matrix" and node["data"].nbytes > _MAX_LOADED_BYTES:
        return AnnotatedMatrix(_import_anndata_io().sparse_dataset(node), names, obs)
    values = _read_element(node)
    if isinstance(values, pd.DataFrame):
        values, names = values.to_numpy(), [str(name) for name in values.columns]
    return AnnotatedMatrix(values, names, obs)
