"""The side column `confounds` as numbers: each category becomes an indicator column."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from covary.data.tables import get_package_name

CONFOUNDS = "confounds"
CENTER_WITHIN = "center_within"
"""The side column of studies or subjects. It joins the confounds, as a field of the same name."""


def confounds_to_table(values: Any) -> Any:
    """Convert confounds to a pandas table if their rows have labels, and else to an array."""
    if get_package_name(values) == "polars":
        values = values.to_dict(as_series=False) if len(values.shape) > 1 else values.to_list()
    if isinstance(values, pd.Categorical | pd.Index):
        return confounds_to_array(pd.Series(values))
    if isinstance(values, Mapping):
        has_labels = any(isinstance(column, pd.Series) for column in values.values())
        return (
            pd.DataFrame(dict(values))
            if has_labels
            else confounds_to_array(pd.DataFrame(dict(values)))
        )
    if isinstance(values, list | tuple) and np.asarray(values).dtype.kind in "US":
        return np.asarray(values, dtype=object)  # or the numbers beside text would become text
    return values


def confounds_to_array(table: pd.Series | pd.DataFrame) -> np.ndarray:
    """Convert a table to an array that keeps its column names (as records) and categories."""
    frame = pd.DataFrame(table)
    columns = [
        np.asarray(_to_strings(column) if isinstance(column.dtype, pd.CategoricalDtype) else column)
        for _, column in frame.items()
    ]
    if isinstance(table, pd.Series):
        return columns[0]
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names) or "" in names:
        raise ValueError(f"The confounds need a distinct name each, not {names}. Rename them.")
    if isinstance(frame.columns, pd.RangeIndex):  # these are only positions
        return pd.DataFrame(dict(enumerate(columns)), frame.index).to_numpy()
    types = [(name, column.dtype) for name, column in zip(names, columns, strict=True)]
    return np.asarray(np.rec.fromarrays(columns, types))


def append_centering_classes(confounds: np.ndarray | None, classes: np.ndarray) -> np.ndarray:
    """Return the confounds as records, with the side column `center_within` as the last field."""
    if classes.size != len(classes):
        raise ValueError(
            f"The side column {CENTER_WITHIN!r} must have one class for each row, not the shape "
            f"{classes.shape}."
        )
    columns = {} if confounds is None else _split_columns(confounds)
    table = {str(name): column for name, column in columns.items() if name != CENTER_WITHIN}
    return confounds_to_array(pd.DataFrame(table | {CENTER_WITHIN: to_class_names(classes)}))


def to_class_names(classes: np.ndarray) -> pd.Series:
    """Convert values of the side column `center_within` to text, with NaN where unknown."""
    return _to_strings(pd.Series(classes.ravel()))


def has_varying_confounds(side: Mapping[str, np.ndarray]) -> bool:
    """Tell whether there are confounds to remove. Constant ones have no effect."""
    if CENTER_WITHIN in side:  # even with one class, later rows may bring others
        return True
    return CONFOUNDS in side and bool((side[CONFOUNDS] != side[CONFOUNDS][:1]).any())


@dataclass(frozen=True)
class ConfoundEncoder:
    """The names and categories of the training confounds, for encoding later ones alike."""

    names: list[str] | None
    categories: list[list[str] | None]  # for each column; `None` is a column of numbers

    @classmethod
    def of(cls, values: np.ndarray) -> "ConfoundEncoder":
        """Record the names and categories of the training confounds."""
        columns = _split_columns(values)
        if not columns:
            raise ValueError("The side column 'confounds' has no columns. Give one at least.")
        categories = [_find_categories(column, name) for name, column in columns.items()]
        return cls(list(values.dtype.names) if values.dtype.names else None, categories)

    @property
    def width(self) -> int:
        """The number of encoded columns."""
        return sum(1 if known is None else len(known) for known in self.categories)

    def apply(self, values: np.ndarray, index: pd.Index | None, allow_nan: bool) -> np.ndarray:
        """Encode confounds as rows × `width` floats; idempotent. With `allow_nan`, NaN passes."""
        fields = values.dtype.names or ()
        if fields == (*map(str, range(self.width)), CENTER_WITHIN):  # encoded, then appended to
            values = np.column_stack([values[field] for field in fields[:-1]])
        if values.dtype.kind in "fiub" and values.size == len(values) * self.width:
            encoded = values.astype(np.float64).reshape(len(values), self.width)
            names: list[Any] = list(range(self.width))
        else:
            columns = zip(self._match_columns(values).items(), self.categories, strict=True)
            blocks = {
                name: _encode_column(column, name, known) for (name, column), known in columns
            }
            encoded = np.hstack(list(blocks.values()))
            names = [name for name, block in blocks.items() for _ in block.T]
        if len(
            invalid_indices := np.argwhere(
                np.isinf(encoded) if allow_nan else ~np.isfinite(encoded)
            )
        ):
            row, column = invalid_indices[0].tolist()
            raise ValueError(
                f"The confound {names[column]!r} has NaN or infinity in row "
                f"{row if index is None else index[row : row + 1].tolist()[0]!r}. Imputing a "
                "mean would leave its effect in the views. Fill it in yourself, or leave the row "
                "out, as PartialCCA(missing='drop') does for NaN."
            )
        return encoded

    def _match_columns(self, values: np.ndarray) -> dict[Any, pd.Series]:
        columns = _split_columns(values)
        if (CENTER_WITHIN in columns) != (is_expected := CENTER_WITHIN in (self.names or ())):
            raise ValueError(
                f"The model was fitted {'with' if is_expected else 'without'} the side column "
                f"{CENTER_WITHIN!r}. Give these rows the same side columns."
            )
        if self.names and values.dtype.names:
            if missing_names := [name for name in self.names if name not in columns]:
                raise ValueError(
                    f"The confounds lack {missing_names[0]!r}. Give all of {self.names}."
                )
            return {name: columns[name] for name in self.names}
        if len(columns) != len(self.categories):
            raise ValueError(
                f"The confounds have {len(columns)} columns, and had {len(self.categories)} in "
                "training. Give the same ones."
            )
        return columns


def _split_columns(values: np.ndarray) -> dict[Any, pd.Series]:
    if values.dtype.names:
        return {name: pd.Series(values[name]) for name in values.dtype.names}
    return dict(enumerate(map(pd.Series, values.reshape(len(values), -1).T)))


def _find_categories(column: pd.Series, name: Any) -> list[str] | None:
    known = column.dropna()
    if name == CENTER_WITHIN:
        if (class_count := known.nunique()) == len(known):
            raise ValueError(
                f"The side column {name!r} has {class_count} classes in {len(known)} rows, so "
                "centering would leave nothing. A class is a study or subject with several rows."
            )
        return sorted(set(_to_strings(known)))
    if column.dtype.kind in "fiubmM":
        return None
    is_number = [isinstance(value, Real | np.bool_) for value in known]
    if all(is_number):
        return None
    if any(is_number):
        raise ValueError(
            f"The confound {name!r} has both numbers and text, such as "
            f"{known.iloc[is_number.index(False)]!r}. Make it all numbers, with NaN for missing "
            "values, or a pandas Categorical."
        )
    categories = sorted(set(_to_strings(known)))
    if len(categories) > max(len(known) / 2, 2):
        raise ValueError(
            f"The confound {name!r} has {len(categories)} categories in {len(known)} rows, such "
            f"as {categories[0]!r}. If it is a measurement, make it numbers; if an ID, drop it."
        )
    return categories


def _encode_column(column: pd.Series, name: Any, categories: list[str] | None) -> np.ndarray:
    missing_mask = column.isna().to_numpy()[:, None]
    if categories is None:
        if column.dtype.kind in "mM":  # times count in seconds, whatever unit they are held in
            column = (column - column.dtype.type(0, "s")).dt.total_seconds()
        try:
            return pd.to_numeric(column).to_numpy(np.float64, na_value=np.nan)[:, None]
        except (ValueError, TypeError) as error:
            raise ValueError(f"The confound {name!r} held numbers in training: {error}") from None
    texts = _to_strings(column)
    indices = pd.Index(categories).get_indexer(texts)[:, None]
    # A new class of `center_within` has no indicator. `ConfoundRegression` centers its rows.
    if name != CENTER_WITHIN and (is_unknown := ((indices < 0) & ~missing_mask)[:, 0]).any():
        raise ValueError(
            f"The confound {name!r} has the category {texts[is_unknown].iloc[0]!r}, whose "
            f"effect is unknown: training had only {categories[:10]}. Fit on rows of every "
            "category, merge it with one of those, or pass it as the side column 'center_within'."
        )
    return np.where(missing_mask, np.nan, indices == np.arange(len(categories)))


def _to_strings(column: pd.Series) -> pd.Series:
    """Convert categories to text, so that 3, 3.0 and "3" are the same one."""

    def to_string(value: Any) -> str:
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    return column.astype(object).map(to_string, na_action="ignore").astype(object)
