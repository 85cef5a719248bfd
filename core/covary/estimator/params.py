"""Nested options under scikit-learn's flat names, such as `objective__cca__ridge`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from covary.base.spec import Spec, is_named


def flatten_options(prefix: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the flat name and value of every option inside `value`."""
    if isinstance(value, Spec):
        value = {name: getattr(value, name) for name in type(value).model_fields}
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield f"{prefix}__{key}", item
            yield from flatten_options(f"{prefix}__{key}", item)


def replace_nested_option(value: Any, path: Sequence[str], new: Any) -> Any:
    """Copy `value`, in whichever form it has, with the option at `path` set to `new`."""
    if not path:
        return new
    key, rest = path[0], path[1:]
    if isinstance(value, list | tuple):
        names = [
            _get_part_name(item) or (next(iter(item), None) if isinstance(item, Mapping) else None)
            for item in value
        ]
        index = str(names.index(key)) if key in names else key.removeprefix("view")
        if not index.isdigit() or int(index) >= len(value):
            raise ValueError(f"{key!r} is neither a name nor a position in {value!r}.")
        item = value[int(index)]
        rest = path if isinstance(item, Mapping) and key in item else rest
        return [
            replace_nested_option(v, rest, new) if n == int(index) else v
            for n, v in enumerate(value)
        ]
    if rest and key == _get_part_name(value):  # the part's own name, as in objective__cca__ridge
        return (
            {key: replace_nested_option({}, rest, new)}
            if value == key
            else replace_nested_option(value, rest, new)
        )
    if isinstance(value, Spec):
        return value.replace(**{key: replace_nested_option(getattr(value, key, None), rest, new)})
    if isinstance(value, str | None):
        value = {} if value in (None, "auto") else {"name": value}
    if not isinstance(value, Mapping):
        raise ValueError(f"Cannot set the option {key!r} inside {value!r}.")
    return {**value, key: replace_nested_option(value.get(key), rest, new)}


def _get_part_name(part: Any) -> str | None:
    if isinstance(part, Spec):
        return part.label()
    return part["name"] if is_named(part) else part if isinstance(part, str) else None
