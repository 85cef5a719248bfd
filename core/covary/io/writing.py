"""Writing codes, with their IDs and column names, to a file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, TextIO
from warnings import warn

import numpy as np
import pandas as pd
from scipy.io import savemat

from covary.io.formula_escaping import escape_formula
from covary.io.input_file import PathLike, Paths
from covary.io.output_path import check_output_path
from covary.io.text import to_text
from covary.serialization.atomic import write_atomically
from covary.utils.optional import import_optional

_MAX_SHEET_ROWS, _MAX_SHEET_COLUMNS = 2**20, 2**14


def write_table(
    path: PathLike,
    codes: Any,
    *,
    index: Sequence[Any] | pd.Index | None = None,
    columns: Sequence[str] | None = None,
    inputs: Paths = (),
) -> None:
    """Write codes atomically, in the format that the path's suffix names.

    Args:
        path: Ends in .csv, .tsv, .xlsx, .parquet, .npy, .npz, .h5, .hdf5, .h5ad or .mat.
        codes: A matrix, a DataFrame, or a dict of view name → matrix as `encode` returns it.
        index: The rows' IDs, such as `views.index`. A DataFrame brings its own.
        columns: The columns' names. The default is `component0`, …, after the view's name.
        inputs: The files that the codes were made from, which must not be overwritten.

    Raises:
        ValueError: If the path is not writable or is among `inputs`, or if `index` or `columns`
            does not fit the codes.
    """
    target = check_output_path(path, WRITERS, inputs)
    frame = to_frame(codes, index, columns)
    with write_atomically(target) as temporary:
        WRITERS[target.suffix.lower()](frame, temporary)


def to_frame(
    codes: Any, index: Any = None, columns: Sequence[str | int] | None = None
) -> pd.DataFrame:
    """Return the codes with text labels. The index has a name only if the rows have IDs."""
    if isinstance(codes, Mapping):
        frames = [
            pd.DataFrame(block).add_prefix(f"{view}_component") for view, block in codes.items()
        ]
        if len({len(frame) for frame in frames}) != 1:
            raise ValueError("The views' codes must have the same number of rows.")
        frame = pd.concat([frame.set_axis(frames[0].index) for frame in frames], axis=1)
    else:
        frame = (
            codes
            if isinstance(codes, pd.DataFrame)
            else pd.DataFrame(codes).add_prefix("component")
        )
    names = [str(name) for name in (frame.columns if columns is None else columns)]
    if index is None and (frame.index.name or not frame.index.equals(pd.RangeIndex(len(frame)))):
        index = frame.index
    if len(names) != frame.shape[1] or (index is not None and len(index) != len(frame)):
        raise ValueError(f"The IDs or column names do not fit codes of shape {frame.shape}.")
    if index is not None:
        index = pd.Index(to_text(index), name=str(getattr(index, "name", None) or "id"))
    return pd.DataFrame(frame.to_numpy(), index, names)


def write_text(frame: pd.DataFrame, target: Path | TextIO, sep: str = ",") -> None:
    """Write the result of `to_frame` as delimited text, with formulas escaped."""
    escaped = frame.rename(columns=escape_formula)
    if name := frame.index.name:
        escaped = escaped.rename(index=escape_formula).rename_axis(escape_formula(name))
    escaped.to_csv(target, sep=sep, index=bool(name), na_rep="NaN", lineterminator="\n")


def _write_xlsx(frame: pd.DataFrame, path: Path) -> None:
    openpyxl = import_optional("openpyxl", "files", "Writing .xlsx files")
    table = frame.reset_index(allow_duplicates=True) if frame.index.name else frame
    if len(table) >= _MAX_SHEET_ROWS or table.shape[1] > _MAX_SHEET_COLUMNS:
        raise ValueError(f"A table of shape {table.shape} is too large for a sheet. Use .parquet.")
    for text in [*table.columns, *(frame.index if frame.index.name else ())]:
        if openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.search(text):
            raise ValueError(f"A sheet cannot hold the control character in {text!r}. Use .csv.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("codes")

    def create_cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value if np.isfinite(value) else str(value)
        text = openpyxl.cell.WriteOnlyCell(sheet, value)
        text.data_type, text.quotePrefix = "s", True  # else "=…" would be a formula
        return text

    sheet.append([create_cell(name) for name in table.columns])
    for row in table.itertuples(index=False, name=None):
        sheet.append([create_cell(value) for value in row])
    book.save(path)


def _write_parquet(frame: pd.DataFrame, path: Path) -> None:
    frame.to_parquet(path, index=bool(frame.index.name))


def _write_npy(frame: pd.DataFrame, path: Path) -> None:
    if frame.index.name:
        warn("An .npy file cannot store the rows' IDs. An .npz file keeps them.", stacklevel=3)
    with path.open("wb") as file:  # given a name, NumPy would add .npy to .NPY
        np.save(file, frame.to_numpy(), allow_pickle=False)


def _to_arrays(frame: pd.DataFrame, text_dtype: Any) -> dict[str, Any]:
    ids = {"id": frame.index.to_numpy(text_dtype)} if frame.index.name else {}
    return {"codes": frame.to_numpy(), "columns": frame.columns.to_numpy(text_dtype), **ids}


def _write_npz(frame: pd.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        np.savez(file, **_to_arrays(frame, str))


@contextmanager
def _create_hdf5_file(path: Path) -> Iterator[Any]:
    """Build the file in memory: the HDF5 library crashes the process after a failed write."""
    buffer = BytesIO()
    with import_optional("h5py", "hdf5", "Writing HDF5 files").File(buffer, "w") as file:
        yield file
    path.write_bytes(buffer.getbuffer())


def _write_hdf5(frame: pd.DataFrame, path: Path) -> None:
    h5py = import_optional("h5py", "hdf5", "Writing .h5 files")
    with _create_hdf5_file(path) as file:
        for name, array in _to_arrays(frame, object).items():
            dtype = h5py.string_dtype() if array.dtype == object else None
            file.create_dataset(name, data=array, dtype=dtype)


def _write_h5ad(frame: pd.DataFrame, path: Path) -> None:
    anndata = import_optional("anndata", "hdf5", "Writing .h5ad files")
    obs = pd.DataFrame(index=frame.index.astype(str).astype(object))
    var = pd.DataFrame(index=frame.columns.astype(object))
    with _create_hdf5_file(path) as file:
        anndata.io.write_elem(file, "/", anndata.AnnData(frame.to_numpy(), obs, var))


def _write_mat(frame: pd.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        savemat(file, _to_arrays(frame, object), oned_as="column")


WRITERS: dict[str, Callable[[pd.DataFrame, Path], None]] = {
    ".csv": write_text,
    ".tsv": partial(write_text, sep="\t"),
    ".xlsx": _write_xlsx,
    ".parquet": _write_parquet,
    ".npy": _write_npy,
    ".npz": _write_npz,
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".h5ad": _write_h5ad,
    ".mat": _write_mat,
}
