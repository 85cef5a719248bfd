"""R's `.rds` files, through rdata, which runs no R code."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from covary import AnnotatedMatrix, InputFile, Reader, import_optional


class RdsReader(Reader):
    """Reads a data frame, a matrix, a vector, a factor, a `dgCMatrix` or a named list of them."""

    def read(self, file: InputFile) -> Any:
        """Return the object. Row names become IDs, unless they are R's default 1, 2, …."""
        rdata = import_optional("rdata", "files", "Reading .rds files")
        constructors = {**rdata.conversion.DEFAULT_CLASS_MAP, "dgCMatrix": _convert_sparse_matrix}
        value = rdata.read_rds(file.path, constructor_dict=constructors)
        if isinstance(value, dict):
            return {str(name): _convert_value(entry, name) for name, entry in value.items()}
        return _convert_value(value, file.stem)


def _convert_value(value: Any, name: str) -> Any:
    if hasattr(value, "to_pandas"):  # an xarray, for an array with names
        value = value.to_pandas()
        value = value.to_frame(name) if value.ndim == 1 else value.rename_axis(None, axis=1)
        value = value.rename_axis(None)
    if isinstance(value, pd.DataFrame) and value.index.equals(pd.RangeIndex(1, len(value) + 1)):
        return value.reset_index(drop=True)
    return np.asarray(value) if isinstance(value, pd.Categorical) else value


def _convert_sparse_matrix(slots: Any, _attributes: Any) -> Any:
    values = sparse.csc_array((slots.x, slots.i, slots.p), shape=tuple(slots.Dim))
    values.check_format()
    row_names, column_names = slots.Dimnames
    annotations = None if row_names is None else pd.DataFrame(index=row_names)
    return AnnotatedMatrix(values, column_names, annotations)
