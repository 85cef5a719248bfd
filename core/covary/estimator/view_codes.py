"""Codes that record which view they came from, so that `inverse_transform` reads them correctly."""

from typing import Any

import numpy as np
import pandas as pd

_ATTRIBUTE = "covary_view"


class _ViewCodes(np.ndarray):
    """An array with the name of its view. Slices, copies and same-shaped results inherit it."""

    def __array_finalize__(self, source: Any) -> None:
        setattr(self, _ATTRIBUTE, getattr(source, _ATTRIBUTE, None))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array.shape == self.shape:
            return super().__array_wrap__(array, context, return_scalar)
        return np.asarray(array)[()]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)  # a pickle must open without covary

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def tag_source_view(codes: Any, view: str) -> Any:
    """Return an array or DataFrame of codes, marked as those of `view`."""
    if isinstance(codes, np.ndarray):
        codes = codes.view(_ViewCodes)
        setattr(codes, _ATTRIBUTE, view)
    elif isinstance(codes, pd.DataFrame):
        codes.attrs[_ATTRIBUTE] = view
    return codes


def get_source_view(codes: Any) -> str | None:
    """Return the view that `tag_source_view` recorded, if any."""
    attributes = codes.attrs if isinstance(codes, pd.DataFrame) else getattr(codes, "__dict__", {})
    return attributes.get(_ATTRIBUTE)
