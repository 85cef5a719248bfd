"""Python values as JSON plus tensors. Unpacking runs no code but that of registered plugins."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from os import PathLike, fspath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from covary import registry
from covary.base.parts import Custom, SharedEncoder
from covary.base.spec import Spec, validate_options
from covary.serialization import modules

_TAG = "$"
# Options that only `fit` calls, so that a model loads without the user's code for them.
_TRAINING_CALLABLES = ("algorithm", "monitor")


class Packer:
    """Converts values to JSON, and collects the tensors that the JSON refers to."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._modules: dict[int, Any] = {}
        self._shared_indices: dict[int, int] = {}

    def pack(self, value: Any, complete: bool = False) -> Any:
        """Convert a value. With `complete`, parts list every option, not only those set."""
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.pack(item, complete) for item in value]
        if isinstance(value, tuple):
            return {_TAG: "tuple", "items": self.pack(list(value), complete)}
        if isinstance(value, Mapping):
            if all(isinstance(key, str) for key in value) and _TAG not in value:
                return {key: self.pack(item, complete) for key, item in value.items()}
            return {_TAG: "dict", "items": self.pack([list(i) for i in value.items()], complete)}
        if isinstance(value, Tensor):
            name = str(len(self.tensors))
            self.tensors[name] = value.detach().to("cpu", copy=True).contiguous()
            return {_TAG: "tensor", "name": name}
        if isinstance(value, SharedEncoder):
            index = self._shared_indices.setdefault(value.key, len(self._shared_indices))
            return {_TAG: "shared", "index": index, "module": self.pack(value.module, complete)}
        if isinstance(value, Custom | nn.Module):
            return self._pack_module(value.module if isinstance(value, Custom) else value)
        if isinstance(value, Spec):
            names = [n for n in type(value).model_fields if complete or n in value.model_fields_set]
            options = self.pack({name: getattr(value, name) for name in names}, complete)
            if not hasattr(value, "kind"):  # its owner validates it from a dict
                return options
            return {_TAG: "part", "class": self.pack(type(value)), "options": options}
        return self._pack_other(value)

    def _pack_other(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | range):
            return self.pack(list(value))
        if isinstance(value, PathLike | torch.device):
            return fspath(value) if isinstance(value, PathLike) else str(value)
        if isinstance(value, np.random.RandomState | np.random.Generator):
            return None  # its state has moved on since the fit
        kind = getattr(value, "kind", None)
        if isinstance(value, type) and kind and (entry := registry.get_entry(kind, value)):
            return {_TAG: "plugin", "kind": kind, "name": entry.name, "package": entry.provider}
        if isinstance(value, type) and getattr(torch.optim, name := value.__name__, None) is value:
            return {_TAG: "algorithm", "name": name}
        if callable(value):
            return {_TAG: "custom", "name": _get_name(value)}
        raise ValueError(f"Cannot save the option {value!r}. Use numbers, text, lists or dicts.")

    def _pack_module(self, module: nn.Module) -> Any:
        if id(module) not in self._modules:
            state = module.state_dict()
            self._modules[id(module)] = {
                _TAG: "module",
                "name": _get_name(module),
                "description": modules.describe_module(module),
                "state": self.pack(
                    {name: state[name] for name in modules.get_state_shapes(module)}
                ),
                "frozen": [n for n, p in module.named_parameters() if not p.requires_grad],
            }
        return self._modules[id(module)]


class Unpacker:
    """Restores packed values. `custom` has the user's own objects, which a file only names."""

    def __init__(self, tensors: Mapping[str, Tensor], custom: Iterable[Any] = ()) -> None:
        self.tensors, self.custom = tensors, list(custom)
        self._shared: dict[int, SharedEncoder] = {}

    def unpack(self, packed: Any) -> Any:
        """Restore a value."""
        if isinstance(packed, list):
            return [self.unpack(item) for item in packed]
        if not isinstance(packed, dict):
            return packed
        match packed.get(_TAG):
            case None:
                return {key: self._unpack_option(key, item) for key, item in packed.items()}
            case "tuple":
                return tuple(self.unpack(packed["items"]))
            case "dict":
                return dict(self.unpack(packed["items"]))
            case "tensor":
                return self.tensors[packed["name"]]
            case "part":
                return validate_options(
                    self.unpack(packed["class"]), self.unpack(packed["options"])
                )
            case "plugin":
                return _find_plugin(packed["kind"], packed["name"], packed["package"])
            case "algorithm":
                classes = {name: c for name, c in vars(torch.optim).items() if isinstance(c, type)}
                return classes[packed["name"]]
            case "shared":
                if packed["index"] not in self._shared:
                    self._shared[packed["index"]] = SharedEncoder(self.unpack(packed["module"]))
                return self._shared[packed["index"]]
            case "module":
                return self._unpack_module(packed)
            case _:
                return self._find_custom(packed["name"], self.custom, "…")

    def _unpack_option(self, key: str, packed: Any) -> Any:
        is_custom = isinstance(packed, dict) and packed.get(_TAG) == "custom"
        is_optional = is_custom and key in _TRAINING_CALLABLES
        if is_optional and packed["name"] not in map(_get_name, self.custom):
            return _MissingCallable(packed["name"])
        return self.unpack(packed)

    def _unpack_module(self, packed: dict[str, Any]) -> nn.Module:
        state = self.unpack(packed["state"])
        if packed["description"] is not None:
            module = modules.rebuild_module(packed["description"])
        else:
            expected_shapes = {name: list(value.shape) for name, value in state.items()}
            matching = [
                item
                for item in self.custom
                if isinstance(item, nn.Module) and modules.get_state_shapes(item) == expected_shapes
            ]
            module = deepcopy(self._find_custom(packed["name"], matching, "(…)"))
        module.load_state_dict(state, strict=False)
        for name in packed["frozen"]:
            module.get_parameter(name).requires_grad_(False)
        return module

    @staticmethod
    def _find_custom(name: str, candidates: list[Any], call: str) -> Any:
        for item in candidates:
            if _get_name(item) == name:
                return type(item) if isinstance(item, Spec) else item
        example = name + call if call != "…" else name
        raise ValueError(
            f"The model uses your own {name}, and a model file holds no code. Supply it as it was "
            f"when fitting: covary.load(path, custom=[{example}])."
        )


class _MissingCallable:
    """Replaces a user's callable that `load` was not given, and raises an error if it is called."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *arguments: Any) -> Any:
        raise ValueError(
            f"Fitting this model again needs your own {self.__name__}, and a model file holds no "
            f"code. Supply it: covary.load(path, custom=[{self.__name__}])."
        )


def _get_name(value: Any) -> str:
    return str(getattr(value, "__name__", type(value).__name__))


def _find_plugin(kind: str, name: str, package: str) -> Any:
    if kind in registry.KINDS and name in registry.names(kind):
        return registry.find(kind, name)
    suggestion = f"Install the package {package}."
    if package == registry.IN_PROCESS:
        suggestion = f"Call covary.register({name!r}, …) before loading."
    raise ValueError(
        f"The model needs the {kind[:-1]} {name!r}, which is not available. {suggestion}"
    )
