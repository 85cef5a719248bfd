"""torch's own modules, described by their constructors' arguments so that no code is saved."""

import inspect
import json
from collections import OrderedDict
from typing import Any

import torch
from torch import nn

Description = dict[str, Any]
# The last two give an embedding's initial weights, which are saved as its state.
_IGNORED_ARGUMENTS = ("device", "dtype", "_weight", "_freeze")


def describe_module(module: nn.Module) -> Description | None:
    """Describe a module; `None` if `rebuild_module` would not reproduce it."""
    try:
        description = json.loads(json.dumps(_build_description(module)))
        with torch.device("meta"):
            copy = rebuild_module(description)
    except (TypeError, AttributeError, ValueError):
        return None
    return (
        description
        if repr(copy) == repr(module) and get_state_shapes(copy) == get_state_shapes(module)
        else None
    )


def rebuild_module(description: Description) -> nn.Module:
    """Create a module from its description, with new weights."""
    if "layers" in description:
        return nn.Sequential(OrderedDict((n, rebuild_module(d)) for n, d in description["layers"]))
    cls = getattr(nn, description["class"], None)
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise ValueError(f"torch.nn has no module {description['class']!r}.")
    arguments = description["arguments"].items()
    return cls(**{name: tuple(v) if isinstance(v, list) else v for name, v in arguments})


def get_state_shapes(module: nn.Module) -> dict[str, list[int]]:
    """Return the shape of each parameter and buffer, but for those of lazy modules."""
    state = module.state_dict().items()
    return {name: list(value.shape) for name, value in state if not nn.parameter.is_lazy(value)}


def _build_description(module: nn.Module) -> Description:
    cls = type(module)
    if (
        getattr(nn, cls.__name__, None) is not cls
        or module._forward_hooks
        or module._forward_pre_hooks
    ):
        raise TypeError("not one of torch's plain modules")
    if isinstance(module, nn.Sequential):
        layers = list(module._modules.items())
        stateful = [id(layer) for _, layer in layers if layer is not None and layer.state_dict()]
        if len(set(stateful)) < len(stateful):
            raise TypeError("a rebuilt copy would not share its layers")
        return {
            "layers": [
                [name, _build_description(layer)] for name, layer in layers if layer is not None
            ]
        }
    arguments = {}
    for name, parameter in inspect.signature(cls).parameters.items():
        if name in _IGNORED_ARGUMENTS or parameter.kind in (
            parameter.VAR_KEYWORD,
            parameter.VAR_POSITIONAL,
        ):
            continue
        value = getattr(module, name)
        arguments[name] = value is not None if name == "bias" else value
    return {"class": cls.__name__, "arguments": arguments}
