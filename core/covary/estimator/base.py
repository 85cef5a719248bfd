"""scikit-learn's conventions for parameters, fitted state and output containers."""

from dataclasses import dataclass, field
from typing import Any, Self, dataclass_transform

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, TransformerTags

from covary.estimator.fitted_state import FittedState
from covary.estimator.incremental import IncrementalState
from covary.estimator.params import flatten_options, replace_nested_option
from covary.utils.optional import import_optional

_CONTAINERS = ("default", "pandas", "polars")


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
class Estimator(BaseEstimator):
    """A subclass's annotated attributes become its keyword arguments."""

    _state: FittedState | IncrementalState | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        dataclass(cls, kw_only=True, eq=False, repr=False)

    @property
    def fitted_(self) -> FittedState:
        """The fitted state. It raises `NotFittedError` before `fit`."""
        if self._state is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._state.fitted if isinstance(self._state, IncrementalState) else self._state

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the arguments and, if `deep`, their options, as `objective__cca__ridge`."""
        params = super().get_params(deep=False)
        nested = (pair for name, value in params.items() for pair in flatten_options(name, value))
        return params | dict(nested) if deep else params

    def set_params(self, **params: Any) -> Self:
        """Set arguments, or options inside them. The objects given earlier are not modified."""
        super().set_params(**{key: value for key, value in params.items() if "__" not in key})
        for key in sorted(key for key in params if "__" in key):
            name, *path = key.split("__")
            super().set_params(
                **{name: replace_nested_option(getattr(self, name, None), path, params[key])}
            )
        return self

    def set_output(self, *, transform: str | None = None) -> Self:
        """Make `transform` return a `"pandas"` or `"polars"` frame, or a `"default"` array."""
        if transform is not None:
            if transform not in _CONTAINERS:
                raise ValueError(f"transform must be one of {_CONTAINERS}, not {transform!r}.")
            self._sklearn_output_config = {"transform": transform}  # `clone` copies this name
        return self

    @property
    def _container(self) -> str | None:
        return getattr(self, "_sklearn_output_config", {}).get("transform")

    def _wrap_output(self, values: np.ndarray, columns: list[str], index: pd.Index | None) -> Any:
        container = self._container or get_config()["transform_output"]
        if container == "pandas":
            return pd.DataFrame(values, index=index, columns=pd.Index(columns, dtype=object))
        if container == "polars":
            return import_optional("polars", "files", "A polars output").DataFrame(
                values, schema=columns, orient="row"
            )
        return values

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags()
        tags.target_tags.required = tags.target_tags.multi_output = True  # beside one matrix
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = getattr(self, "missing", "error") != "error"
        return tags
