"""Typed, validated options, and the short forms in which users give them."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from covary import registry

type PerView[T] = T | list[T] | dict[str, T]
"""One value for all views, or a list or dict with one for each."""

type Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
type NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
type Share = Annotated[float, Field(ge=0, lt=1)]
type Auto = Literal["auto"]
type Ridge = NonNegative | Auto


class Spec(BaseModel):
    """Immutable options. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)
    kind: ClassVar[str]

    @model_validator(mode="before")
    @classmethod
    def _convert_options(cls, options: Any) -> Any:
        return (
            {k: to_builtin(v) for k, v in options.items()} if isinstance(options, dict) else options
        )

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with some options changed."""
        explicit = {name: getattr(self, name) for name in self.model_fields_set}
        return validate_options(type(self), explicit | changes)

    @classmethod
    def label(cls) -> str:
        """Return the registered name or, without one, the name of the class."""
        entry = registry.get_entry(cls.kind, cls) if hasattr(cls, "kind") else None
        return entry.name if entry else cls.__name__

    @classmethod
    def parse(cls, part: Any) -> Self:
        """Create a part of this kind from a name, a dict with a `name`, a class or an instance.

        Raises:
            ValueError: If the name is unknown or an option is invalid.
        """
        if isinstance(part, cls):
            return part
        if isinstance(part, str):
            part = registry.find(cls.kind, part)
        if isinstance(part, type) and issubclass(part, cls):
            return validate_options(part, {})
        if is_named(part):
            options = dict(part)
            return validate_options(registry.find(cls.kind, options.pop("name")), options)
        raise ValueError(
            f"Cannot use {part!r} among the {cls.kind}: give a name, a dict with a 'name', or a "
            f"covary.{cls.__name__}. Known: {', '.join(registry.names(cls.kind))}."
        )


def to_builtin(value: Any) -> Any:
    """Convert a pandas Series to a dict, which keeps its labels, and an array to a list."""
    if isinstance(value, set | frozenset):
        raise ValueError(f"The set {value} has no order. Give a list, or a dict by view.")
    if not hasattr(value, "__array__") or isinstance(value, type):
        return value
    return value.to_dict() if hasattr(value, "to_dict") else value.tolist()


def is_named(part: Any) -> bool:
    """Tell whether this is the dict form of a single part."""
    return isinstance(part, Mapping) and isinstance(part.get("name"), str)


def validate_options[S: Spec](cls: type[S], options: Mapping[str, Any]) -> S:
    """Call `cls(**options)`, converting pydantic's report to a one-line `ValueError`."""
    try:
        return cls(**options)
    except ValidationError as error:
        messages: dict[str, str] = {}
        for detail in error.errors():
            key = str(detail["loc"][0]) if detail["loc"] else ""
            if detail["type"] == "extra_forbidden" and len(detail["loc"]) == 1:
                text = f"{key!r} is not among its options ({', '.join(cls.model_fields)})"
            elif key in options:
                text = f"{key}={options[key]!r}: {detail['msg']}"
            else:
                text = f"{key} {detail['msg']}".strip()
            messages.setdefault(key, text)
        raise ValueError(
            f"Bad options for {cls.label()}: {'; '.join(messages.values())}."
        ) from None


def per_view(value: Any, views: Sequence[str], option: str) -> dict[str, Any]:
    """Expand an option to one value for each view.

    Args:
        value: One value for all views, a list in the views' order, or a dict by name.
        views: The names of the views.
        option: The option's name, for error messages.

    Returns:
        The values by view.

    Raises:
        ValueError: If a list or dict does not match the views.
    """
    value = to_builtin(value)
    if isinstance(value, Mapping) and not (is_named(value) and set(value) != set(views)):
        if unknown := [key for key in value if key not in views]:
            raise ValueError(
                f"{option} names the view {unknown[0]!r}; the views are {list(views)}."
            )
        if missing_views := [view for view in views if view not in value]:
            raise ValueError(
                f"{option} has no entry for the view {missing_views[0]!r}. Give one each."
            )
        return {view: value[view] for view in views}
    if isinstance(value, list | tuple):
        if len(value) != len(views):
            raise ValueError(f"{option} has {len(value)} entries for the views {list(views)}.")
        return dict(zip(views, value, strict=True))
    return dict.fromkeys(views, value)
