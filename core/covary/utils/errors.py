"""Exceptions whose messages refer to arguments, so each interface can spell them its own way."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Argument:
    """An argument and value that a message refers to.

    Attributes:
        name: The keyword, such as `"missing"`.
        value: Its value, such as `"drop"`.
        python_text: The text for Python callers, where `name=value` is not how they would pass it.
    """

    name: str
    value: Any
    python_text: str | None = None

    def __str__(self) -> str:
        return self.python_text or f"{self.name}={self.value!r}"


class _MessageWithArguments(Exception):  # noqa: N818  also the base of a warning
    @property
    def arguments(self) -> list[Argument]:
        """The arguments that the message refers to."""
        return [part for part in self.args if isinstance(part, Argument)]

    def format_message(self, format_argument: Callable[[Argument], str] = str) -> str:
        """Join the message's parts, spelling each `Argument` with `format_argument`."""
        return "".join(
            format_argument(part) if isinstance(part, Argument) else str(part) for part in self.args
        )

    def __str__(self) -> str:
        return self.format_message()


class ArgumentError(_MessageWithArguments, ValueError):
    """A `ValueError` whose message is a sequence of strings and `Argument` objects.

    Example:
        >>> error = ArgumentError("Row 3 has NaN. Use ", Argument("missing", "drop"), ".")
        >>> print(error)
        Row 3 has NaN. Use missing='drop'.
        >>> error.format_message(lambda argument: f"--{argument.name} {argument.value}")
        'Row 3 has NaN. Use --missing drop.'
    """


class ArgumentWarning(_MessageWithArguments, UserWarning):
    """A `UserWarning` whose message is built like that of `ArgumentError`."""
