"""IDs, names and labels as text that compares equal across formats and operating systems."""

from collections.abc import Callable
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd


def normalize_text[T](value: T) -> T | str:
    """Compose a string's accents (NFC), which macOS stores as separate characters."""
    return normalize("NFC", value) if isinstance(value, str) else value


def to_text(values: Any) -> np.ndarray:
    """Flatten values to an object array of the strings that a text file would hold."""
    return np.array([_format_value(value) for value in np.asarray(values, object).ravel()], object)


def create_index(ids: np.ndarray, name: str, format_location: Callable[[int], str]) -> pd.Index:
    """Create the index of row IDs, or raise `ValueError` for the first row that has none."""
    if (is_empty := ids == "").any():
        raise ValueError(
            f"{format_location(int(is_empty.argmax()))} has no ID. Give it one, or delete it if "
            "it is not a sample, such as a row of units."
        )
    return pd.Index(ids, dtype=object, name=name or None)


def _format_value(value: object) -> str:
    if isinstance(value, bytes | str):
        return normalize_text(value.decode() if isinstance(value, bytes) else str(value))
    if pd.isna(value) is True:
        return ""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
