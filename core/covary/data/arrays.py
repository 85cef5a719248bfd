"""Reading rows from any object that has a shape, a dtype and row indexing."""

from collections.abc import Iterator
from math import prod
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from covary.data.raw_view import RAW_SHAPE, ItemView

type RowIndex = slice | np.ndarray

# A chunk of this many float64 entries (16 MB) is large enough for matrix products to run at
# full speed, and small enough for the allocator to reuse its memory.
_CHUNK_ENTRIES = 2**21
_MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS = 256, 16384
_GPU_CHUNK_FACTOR = 16  # so that a kernel takes longer than its launch
# Rows on disk at most this far apart are read as one slice, if slices average this many rows.
_MAX_RUN_GAP, _MIN_RUN_LENGTH = 16, 8
_UPLOAD_DTYPES = ("uint8", "int16", "float16", "float32")  # from the smallest


@runtime_checkable
class View(Protocol):
    """A source of rows. It is read in chunks, by slice or by increasing row indices."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows, followed by the shape of one row."""

    @property
    def dtype(self) -> Any:
        """A NumPy or torch dtype."""

    def __getitem__(self, rows: Any) -> Any: ...


def is_in_memory(view: View) -> bool:
    """Tell whether random access to the view's rows is cheap."""
    is_resident = isinstance(view, np.ndarray | Tensor) and not isinstance(view, np.memmap)
    return is_resident or sparse.issparse(view)


def is_raw(view: View) -> bool:
    """Tell whether the view has items for its encoder, in place of numeric columns."""
    return view.shape[1:] == RAW_SHAPE


def is_integer(view: View) -> bool:
    """Tell whether the view's dtype is an integer type."""
    if isinstance(view.dtype, torch.dtype):
        return not view.dtype.is_floating_point and view.dtype != torch.bool
    return getattr(view.dtype, "kind", "f") in "iu"


def get_row_shape(view: View) -> tuple[int, ...]:
    """Return the shape of one row. A 1-D view is one column."""
    return tuple(view.shape[1:]) or (1,)


def iter_chunk_slices(
    n_rows: int, n_columns: int, products: bool = True, on_gpu: bool = False
) -> Iterator[slice]:
    """Yield consecutive row slices. Only work with matrix `products` has a minimum chunk size."""
    min_rows, factor = _MIN_CHUNK_ROWS if products else 1, _GPU_CHUNK_FACTOR if on_gpu else 1
    step = min(max(factor * _CHUNK_ENTRIES // (n_columns or 1), min_rows), factor * _MAX_CHUNK_ROWS)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def read(view: View, rows: RowIndex, device: torch.device | None = None) -> Tensor:
    """Copy rows into a float64 tensor, which the caller may overwrite.

    It is on `device` or, without one, on the view's own device.
    """
    if is_raw(view):
        row_count = len(range(view.shape[0])[rows] if isinstance(rows, slice) else rows)
        return torch.empty(row_count, *RAW_SHAPE, dtype=torch.float64, device=device)
    # Indexing with an array has copied the rows already.
    if type(view) is np.ndarray and isinstance(rows, np.ndarray) and str(device or "cpu") == "cpu":
        return read_rows_no_copy(view, rows, torch.float64).view(len(rows), *get_row_shape(view))
    if isinstance(rows, slice) or is_in_memory(view) or isinstance(view, ItemView):
        return _copy_rows(view[rows], view, device)
    unique, inverse = np.unique(rows, return_inverse=True)  # HDF5 needs increasing indices
    breaks = np.flatnonzero(np.diff(unique) > _MAX_RUN_GAP) + 1
    if len(breaks) * _MIN_RUN_LENGTH > len(unique) or not hasattr(view, "chunks"):
        return _copy_rows(view[unique], view, device)[torch.from_numpy(inverse)]
    # HDF5 and Zarr read a slice many times faster than the same rows by index.
    runs = np.split(unique, breaks)
    blocks = [_copy_rows(view[run[0] : run[-1] + 1][run - run[0]], view, device) for run in runs]
    return torch.cat(blocks)[torch.from_numpy(inverse)]


def read_in_chunks(view: View, rows: RowIndex) -> Tensor:
    """Call `read`, but request one chunk at a time from a view that is not in memory."""
    if is_in_memory(view):
        return read(view, rows)
    indices = np.arange(*rows.indices(view.shape[0])) if isinstance(rows, slice) else rows
    chunks = iter_chunk_slices(len(indices), prod(get_row_shape(view)))
    return torch.cat([read(view, indices[chunk]) for chunk in chunks])


def read_rows_no_copy(
    view: View, rows: RowIndex, dtype: torch.dtype, device: torch.device | None = None
) -> Tensor:
    """Read flattened rows, sharing the view's memory if possible. Do not overwrite them."""
    if isinstance(view, Tensor):
        block = view.detach()[rows]
        return block.reshape(len(block), -1).to(device, dtype)
    if isinstance(view, np.ndarray) and (device is None or device.type == "cpu"):
        numpy_dtype = np.float32 if dtype == torch.float32 else np.float64
        array = np.require(view[rows], numpy_dtype, ["C", "W"])
        return torch.from_numpy(array).view(len(array), prod(array.shape[1:]))
    return read(view, rows, device).flatten(1).to(dtype)


def fits_float32(view: View) -> bool:
    """Tell whether float32 represents every value of the view's dtype exactly."""
    if isinstance(view.dtype, torch.dtype):
        return view.dtype.itemsize < 4 or view.dtype == torch.float32
    return bool(np.can_cast(view.dtype, np.float32))


def _copy_rows(block: Any, view: View, device: torch.device | None) -> Tensor:
    if not isinstance(block, Tensor):
        array = np.asarray(block.toarray() if sparse.issparse(block) else block)
        if device is None or device.type == "cpu":
            copy = torch.from_numpy(array.astype(np.float64, order="C"))
            return copy.view(len(copy), *get_row_shape(view))
        block = _upload_array(array, device)
    copy = block.detach().to(device)  # first, so that the transfer has the view's own dtype
    copy = copy.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
    return copy.view(len(copy), *get_row_shape(view))


def _upload_array(array: np.ndarray, device: torch.device) -> Tensor:
    """Start a transfer from pinned memory, in the smallest dtype that holds the array's own."""
    name = next((name for name in _UPLOAD_DTYPES if np.can_cast(array.dtype, name)), "float64")
    staged = torch.empty(array.shape, dtype=getattr(torch, name), pin_memory=device.type == "cuda")
    np.copyto(staged.numpy(), array, casting="unsafe")
    return staged.to(device, non_blocking=True)


class RowSelection:
    """Rows of a view that are read on demand. The index −1 denotes a row of NaN."""

    dtype = np.dtype(np.float64)

    def __init__(self, view: View, indices: np.ndarray) -> None:
        self.view, self.indices = view, indices
        self.shape: tuple[int, ...] = (len(indices), *get_row_shape(view))

    def __getitem__(self, rows: RowIndex) -> np.ndarray:
        indices = self.indices[rows]
        block = read(self.view, indices.clip(0)).cpu().numpy()
        block[indices < 0] = np.nan
        return block

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype=dtype)


def select(view: View, indices: np.ndarray) -> View:
    """Select rows of a view. A view on disk stays on disk."""
    if is_in_memory(view) and (indices >= 0).all():
        return view[indices]
    if isinstance(view, ItemView) and (indices >= 0).all():
        return view.select_rows(indices)
    if is_raw(view):
        raise ValueError(
            f"A RawView lacks {(indices < 0).sum()} rows that other views have, and cannot have "
            "missing items. Keep the common rows with Views(views, join='inner')."
        )
    return RowSelection(view, indices)
