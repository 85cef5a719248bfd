"""The settings of one fit and its evaluation."""

import json
from collections.abc import Mapping
from functools import reduce
from hashlib import sha256
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt

from covary import __version__, registry
from covary.base.dataset import Dataset, DataSource
from covary.base.spec import Spec, validate_options
from covary.estimator.method import Method
from covary.estimator.model import Model


class Trial(Spec):
    """The settings that determine one fit and its scores.

    Args:
        data: The data set, as a name or a dict with a `name` and options.
        views: The names of the views to use. The default is all views.
        limit: The maximum row count of the splits `train`, `tune` and `test`.
        method: A registered method, `"model"` for `covary.Model`, or `None` to score raw columns.
        options: The method's arguments.
        evaluations: As for `covary.evaluate`.
        details: Settings that the experiment's class reads.
        seed: The method's `random_state`.
    """

    data: str | dict[str, Any]
    views: list[str] | None = None
    limit: dict[Literal["train", "tune", "test"], PositiveInt] = Field(default_factory=dict)
    method: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    evaluations: Any = None
    details: dict[str, Any] = Field(default_factory=dict)
    seed: NonNegativeInt = 0

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Copy the trial with some settings replaced.

        Args:
            settings: New values by dotted path, such as `options.optimizer.epochs`.

        Returns:
            The validated copy.

        Raises:
            ValueError: If a path does not start with a field of `Trial`, or a value is invalid.
        """
        nested_settings = (
            reduce(lambda inner, key: {key: inner}, reversed(path.split(".")), value)
            for path, value in settings.items()
        )
        fields = self.model_dump()
        if isinstance(self.data, str) and any(path.startswith("data.") for path in settings):
            fields["data"] = {"name": self.data}
        return validate_options(type(self), reduce(merge_nested, nested_settings, fields))

    def key(self, *context: str) -> str:
        """Hash the trial, for use as a file name.

        Args:
            *context: Additional strings to include in the hash.

        Returns:
            20 hexadecimal digits that depend on the settings, `context` and covary's version.
        """
        text = json.dumps([self.model_dump(), context, __version__], sort_keys=True, default=str)
        return sha256(text.encode()).hexdigest()[:20]

    def model(self) -> Method | None:
        """Construct the trial's model.

        Returns:
            The unfitted model, or `None` if `method` is `None`.

        Raises:
            ValueError: If `method` is not registered, or `options` has an unknown key.
        """
        if self.method is None:
            return None
        cls = Model if self.method == "model" else registry.find("methods", self.method)
        valid_names = cls().get_params(deep=False).keys() - {"random_state", "checkpoint"}
        if unknown_names := sorted(self.options.keys() - valid_names):
            raise ValueError(
                f"{unknown_names[0]!r} is not among the options of {self.method} "
                f"({', '.join(sorted(valid_names))})."
            )
        return cls(**self.options, random_state=self.seed)

    def source(self) -> DataSource:
        """Parse `data`, without loading any rows.

        Returns:
            The data set plugin with its options.

        Raises:
            ValueError: If the data set is not registered, or an option is invalid.
        """
        return DataSource.parse(self.data)

    def restrict_dataset(self, data: Dataset) -> Dataset:
        """Restrict a data set to the trial's `views` and `limit`.

        Args:
            data: The full data set.

        Returns:
            The restricted splits, without `lookup`.

        Raises:
            ValueError: If `views` names a view that `data` does not have.
        """
        if unknown_views := [name for name in self.views or () if name not in data.train]:
            raise ValueError(
                f"There is no view {unknown_views[0]!r}; the views are {data.train.names}."
            )
        splits = {"train": data.train, "tune": data.tune, "test": data.test}
        if data.evaluation_train is not None:
            splits["evaluation_train"] = data.evaluation_train
        if self.views:
            splits = {name: split.only(*self.views) for name, split in splits.items()}
        for name, row_count in self.limit.items():
            splits[name] = splits[name][:row_count]
        return Dataset(**splits, n_components=data.n_components, evaluations=data.evaluations)


def merge_nested(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `overrides` into a copy of `base`, recursing where both values are mappings."""
    merged = dict(base)
    for key, value in overrides.items():
        is_nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge_nested(base[key], value) if is_nested else value
    return merged
