"""Finds plugins by kind and name, and declares the hooks. Nothing is imported until requested."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any
from warnings import warn

import pluggy

KINDS = (
    "methods",
    "encoders",
    "objectives",
    "optimizers",
    "datasets",
    "evaluations",
    "experiments",
    "functions",
    "readers",
)
IN_PROCESS = "this process"

hookspec = pluggy.HookspecMarker("covary")
hookimpl = pluggy.HookimplMarker("covary")
"""The decorator that marks a method as the implementation of a hook."""

_registered: dict[str, dict[str, type]] = {kind: {} for kind in KINDS}


class Hooks:
    """The hooks that an object or module can implement, each marked with `covary.hookimpl`."""

    @hookspec
    def covary_plugins(self) -> dict[str, dict[str, Any]] | None:
        """Return plugins as `{kind: {name: class}}`."""

    @hookspec
    def covary_train_start(self, run: Any) -> None:
        """Observe a `covary.Run` before its first step."""

    @hookspec
    def covary_epoch(self, run: Any, record: dict[str, Any]) -> None:
        """Observe the end of an epoch. `record` is its row of the history."""

    @hookspec
    def covary_train_end(self, run: Any) -> None:
        """Observe the end of training, for any reason, including an error."""


def create_plugin_manager(*plugins: object) -> pluggy.PluginManager:
    """Create a manager that calls the hooks of these objects."""
    manager = pluggy.PluginManager("covary")
    manager.add_hookspecs(Hooks)
    for plugin in plugins:
        manager.register(plugin)
    return manager


@cache
def plugin_manager() -> pluggy.PluginManager:
    """Return the process's pluggy manager, which holds the entry-point group `covary`.

    `covary.plugin_manager().register(observer)` adds an observer to every later fit.
    """
    manager = create_plugin_manager()
    for entry in entry_points(group="covary"):
        try:
            manager.register(entry.load())
        except Exception as error:  # one broken package must not make covary unusable
            warn(f"The covary hooks in {entry.value} failed to load: {error!r}", stacklevel=2)
    return manager


@dataclass(frozen=True)
class Entry:
    """One registration of a name.

    Attributes:
        name: The registered name.
        provider: The package that registers it.
        target: The class, or the entry point that leads to it.
    """

    name: str
    provider: str
    target: type | EntryPoint

    @cached_property
    def path(self) -> tuple[str, str]:
        """The module and the name of the class."""
        if isinstance(self.target, EntryPoint):
            return self.target.module, self.target.attr
        return self.target.__module__, self.target.__name__

    def load(self) -> Any:
        """Import the plugin. A failure is a `ValueError` that names its package."""
        return self._plugin

    @cached_property
    def _plugin(self) -> Any:
        if not isinstance(self.target, EntryPoint):
            return self.target
        try:
            return self.target.load()
        except Exception as error:
            raise ValueError(
                f"The plugin {self.name!r} of the package {self.provider} failed to import "
                f"({error!r}). Repair or reinstall that package."
            ) from error


@cache
def _find_installed() -> dict[str, list[Entry]]:
    all_points = entry_points()
    providers: dict[Any, str] = {}  # a distribution parses its metadata on every access
    installed: dict[str, list[Entry]] = {kind: [] for kind in KINDS}
    for kind in KINDS:
        for point in all_points.select(group=f"covary.{kind}"):
            if point.dist and point.dist not in providers:
                providers[point.dist] = point.dist.name
            installed[kind].append(Entry(point.name, providers.get(point.dist, "?"), point))
    return installed


def entries(kind: str) -> Iterator[Entry]:
    """Yield every plugin of one kind, installed or registered in this process."""
    yield from _find_installed()[kind]
    hook = plugin_manager().hook.covary_plugins
    for plugins in [_registered, *(hook() if hook.get_hookimpls() else ())]:
        for name, target in plugins.get(kind, {}).items():
            yield Entry(name, IN_PROCESS, target)


def names(kind: str) -> list[str]:
    """Return the sorted names of one kind of plugin, such as `"objectives"`."""
    return sorted({entry.name for entry in entries(kind)})


def find(kind: str, name: str) -> Any:
    """Return the class registered under `name`.

    Raises:
        ValueError: If no package or several packages register the name, or its import fails.
    """
    matches = [entry for entry in entries(kind) if entry.name == name]
    if len(matches) > 1:
        providers = " and ".join(entry.provider for entry in matches)
        raise ValueError(f"The {kind[:-1]} {name!r} is claimed by {providers}. Remove one.")
    if not matches:
        similar = get_close_matches(name, names(kind), n=1)
        hint = f" Did you mean {similar[0]!r}?" if similar else ""
        raise ValueError(
            f"No {kind[:-1]} is named {name!r}.{hint} Known: {', '.join(names(kind))}."
        )
    return matches[0].load()


def find_class(kind: str, class_name: str) -> Any:
    """Return the plugin whose class has this name, as a module's `__getattr__` must."""
    matches = [entry for entry in entries(kind) if entry.path[1] == class_name]
    if not matches:
        raise AttributeError(f"covary has no {class_name!r} among its {kind}")
    if len({entry.path for entry in matches}) > 1:
        owners = " and ".join(f"{entry.name!r} of {entry.provider}" for entry in matches)
        raise ValueError(f"The class name {class_name} belongs to {owners}. Ask for it by name.")
    return find(kind, matches[0].name)


def get_entry(kind: str, cls: type) -> Entry | None:
    """Return the entry that leads to this class, if there is one."""
    for entry in entries(kind):
        if entry.path[1] == cls.__name__ and entry.load() is cls:
            return entry
    return None


def register(name: str, plugin: Any) -> None:
    """Make a class available by name in this process, without a package.

    Registering a name again replaces the class, so a notebook cell can be run twice.

    Args:
        name: The name.
        plugin: A subclass of `Objective`, `Encoder` or another plugin base.

    Raises:
        ValueError: If an installed package has registered the name.
    """
    for entry in _find_installed()[plugin.kind]:
        if entry.name == name:
            raise ValueError(f"The name {name!r} is taken by the package {entry.provider}.")
    _registered[plugin.kind][name] = plugin


def unregister(kind: str, name: str) -> None:
    """Undo `register`."""
    del _registered[kind][name]
