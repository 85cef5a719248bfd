"""The hook calls of one fit: to the process's observers, and to the fit's own callbacks."""

from collections.abc import Sequence
from typing import Any

import pluggy

from covary.base.parts import Optimizer
from covary.registry import Hooks, plugin_manager

_HOOK_NAMES = ("covary_train_start", "covary_epoch", "covary_train_end")


class _CallbackManager(pluggy.PluginManager):
    """A manager for which a method with a hook's name needs no `hookimpl` mark."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        options = super().parse_hookimpl_opts(plugin, name)
        return {} if options is None and name in _HOOK_NAMES else options


def create_hook_relay(observers: Sequence[object]) -> pluggy.HookRelay:
    """Create the hooks of `observers` and of the process. The last observer is called first."""
    manager = _CallbackManager("covary")
    manager.add_hookspecs(Hooks)
    for plugin in [*plugin_manager().get_plugins(), *observers]:
        if not manager.is_registered(plugin):
            manager.register(plugin)
    return manager.hook


def check_callbacks(callbacks: Sequence[object], optimizer: Optimizer) -> None:
    """Raise `ValueError` unless `callbacks` is a list of objects that `optimizer` will call."""
    if not isinstance(callbacks, list | tuple):
        raise ValueError(f"callbacks must be a list, such as [callback], not {callbacks!r}.")
    if callbacks and not optimizer.trains:
        raise ValueError(f"The optimizer {optimizer.label()} has no epochs to call callbacks in.")
    for callback in callbacks:
        if isinstance(callback, type) or not any(hasattr(callback, n) for n in _HOOK_NAMES):
            raise ValueError(
                f"The callback {callback!r} must be an instance with one or more of the methods "
                f"{', '.join(_HOOK_NAMES)}."
            )
