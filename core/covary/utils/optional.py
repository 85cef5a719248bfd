"""Imports of the libraries that only an extra installs."""

from importlib import import_module
from types import ModuleType


class MissingExtraError(ImportError):
    """A feature needs a library from one of covary's extras, and it is not installed."""


def import_optional(module_name: str, extra: str, feature: str) -> ModuleType:
    """Import a module that an extra provides.

    Args:
        module_name: The module's dotted name.
        extra: The extra that installs it, such as `"plots"`.
        feature: What needs the module. It begins the error message.

    Returns:
        The module.

    Raises:
        MissingExtraError: If the import fails. The message has the install command.
    """
    try:
        return import_module(module_name)
    except ImportError as error:
        raise MissingExtraError(
            f"{feature} needs {module_name} ({error}). Run: pip install 'covary[{extra}]'",
            name=module_name,
        ) from error
