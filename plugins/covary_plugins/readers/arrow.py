"""Parquet and Feather files, through pyarrow."""

import re
from typing import Any

import numpy as np
import pandas as pd
from pyarrow import ipc, parquet

from covary import InputFile, Reader


class ParquetReader(Reader):
    """Reads a `.parquet` file, or a directory of parts with the same columns."""

    def read(self, file: InputFile) -> pd.DataFrame:
        """Return the table. Partition keys such as `site=a/` become columns."""
        if not file.path.is_dir():
            return _expand_list_columns(parquet.ParquetFile(file.path).read().to_pandas(), file)
        dataset = parquet.ParquetDataset(file.path)
        if len({tuple(part.physical_schema.names) for part in dataset.fragments}) > 1:
            raise ValueError(f"The files in {file.path} have different columns. Name each file.")
        parts = sorted(dataset.files, key=_get_natural_sort_key)
        return _expand_list_columns(parquet.read_table(parts).to_pandas(), file)


class FeatherReader(Reader):
    """Reads `.feather` and `.arrow` files."""

    def read(self, file: InputFile) -> pd.DataFrame:
        """Return the table."""
        with file.path.open("rb") as raw:
            return _expand_list_columns(ipc.open_file(raw).read_pandas(), file)


def _get_natural_sort_key(path: str) -> list[Any]:
    """Order `part-2` before `part-10`, so that rows keep the order in which they were written."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path)]


def _expand_list_columns(frame: pd.DataFrame, file: InputFile) -> pd.DataFrame:
    """Replace each column of numeric lists, `name`, by the columns `name[0]`, `name[1]`, …."""
    parts, start = [], 0
    for index in np.flatnonzero(frame.dtypes == np.dtype(object)).tolist():
        name, column = frame.columns[index], frame.iloc[:, index]
        lists = column.dropna()
        if lists.empty or not _is_numeric_list(lists.iloc[0]):
            continue
        if len(lengths := sorted(set(map(len, lists)))) > 1:
            raise ValueError(
                f"{file.path}, column {name!r} holds lists of {lengths[0]} to {lengths[-1]} "
                "numbers. A view needs the same number in every row."
            )
        missing_row = np.full(lengths[0], np.nan, np.float32)
        values = np.stack([missing_row if row is None else row for row in column])
        names = [f"{name}[{position}]" for position in range(lengths[0])]
        parts += [frame.iloc[:, start:index], pd.DataFrame(values, frame.index, names)]
        start = index + 1
    return pd.concat([*parts, frame.iloc[:, start:]], axis=1)


def _is_numeric_list(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fiub"
