"""Errors and warnings as single lines, with each `Argument` spelled as a command-line flag."""

import json
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from covary.utils.errors import Argument, ArgumentError, ArgumentWarning

# Arguments that have a flag of the same name. Other arguments are given with `--set`.
_FLAG_ARGUMENTS = {
    *("id", "label", "group", "side", "drop", "sep", "decimal", "encoding", "header"),
    *("skip_rows", "skip_footer", "empty_rows", "transpose", "confounds", "sample_weight"),
    *("missing", "n_components", "device", "checkpoint", "validation"),
    *("test", "n_permutations", "n_splits", "exchange", "n_resamples", "level", "cv"),
}
_RENAMED_FLAGS = {"random_state": "--seed", "views": "--view", "view": "--target"}


def format_flag(argument: Argument) -> str:
    """Spell an argument as it is typed in a shell: `missing="drop"` is `--missing drop`."""
    name, value = argument.name, argument.value
    if name == "paths":
        return shlex.quote(_format_flag_value(value))
    if name in ("unseen", "unadjusted"):
        return f"--{name}"
    if name in _FLAG_ARGUMENTS or name in _RENAMED_FLAGS:
        flag = _RENAMED_FLAGS.get(name, f"--{name.replace('_', '-')}")
        return f"{flag} {shlex.quote(_format_flag_value(value))}"
    text = str(value) if value is None or isinstance(value, str) else _format_toml(value)
    return f"--set {shlex.quote(f'{name}={text}')}"


def format_error(error: Exception) -> str:
    """Describe an exception in one line. An unexpected type is named."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, ValueError | OSError | ImportError | MemoryError) and str(error):
        return _format_line(error)
    return f"{type(error).__name__}: {_format_line(error)} (--traceback shows where it arose)"


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    """Print a warning to standard error. This replaces `warnings.showwarning`."""
    print(f"covary: note: {_format_line(message)}", file=sys.stderr)


def _format_line(message: Exception | str) -> str:
    if isinstance(message, ArgumentError | ArgumentWarning):
        message = message.format_message(format_flag)
    return " ".join(str(message).splitlines())


def _format_flag_value(value: Any) -> str:
    if isinstance(value, Mapping):
        ((key, item),) = value.items()
        return f"{key}={_format_flag_value(item)}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return {"\t": "tab", " ": "space"}.get(str(value), str(value))


def _format_toml(value: Any) -> str:
    return json.dumps(value, separators=(", ", " = "), default=str)
