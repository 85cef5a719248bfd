"""What a user's module needs: unchanged token IDs, and frozen parts in evaluation mode."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from covary.base.parts import ViewInfo

_LOOKUP_FUNCTIONS = (nn.functional.embedding, nn.functional.embedding_bag, nn.functional.one_hot)
_PROBE_ERRORS = (RuntimeError, AttributeError, IndexError, TypeError, ValueError, AssertionError)


class _LookupRecorder(TorchFunctionMode):
    """Records the indices that are passed to embedding lookups."""

    def __init__(self) -> None:
        super().__init__()
        self.indices: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _LOOKUP_FUNCTIONS and args:
            self.indices.append(args[0].detach().double())
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def find_index_dtype(module: nn.Module, view: ViewInfo, dtype: torch.dtype) -> torch.dtype | None:
    """Return the dtype for a module that looks its input up in an embedding; otherwise `None`.

    The input is such an index if adding 1 to it adds 1 to the indices of a lookup. That is not so
    for the embedding of positions in an image. `dtype` is the module's floating-point type.
    """
    candidates = (torch.int64, dtype) if view.is_integer else (dtype, torch.int64)
    for candidate in candidates:
        with suppress(*_PROBE_ERRORS):
            recorders = _LookupRecorder(), _LookupRecorder()
            for value, recorder in enumerate(recorders):
                with recorder:
                    module(torch.full((2, *view.shape), value, dtype=candidate))
            pairs = zip(recorders[0].indices, recorders[1].indices, strict=False)
            is_index = any(_is_incremented(before, after) for before, after in pairs)
            return candidate if is_index else None
    return None


def _is_incremented(before: Tensor, after: Tensor) -> bool:
    if before.shape != after.shape:  # padding, with the ID 0, was removed
        return bool((after == 1).all())
    return set((after - before).unique().tolist()) in ({1}, {0, 1})


@torch.no_grad()
def has_frozen_input_layer(module: nn.Module, view: ViewInfo, dtype: torch.dtype) -> bool:
    """Tell whether the first layer with parameters that the module runs is frozen."""
    if all(parameter.requires_grad for parameter in module.parameters()):
        return False
    called: list[nn.Module] = []
    layers = [m for m in module.modules() if list(m.parameters()) and not list(m.children())]
    with suppress(*_PROBE_ERRORS), ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(lambda m, _: called.append(m)))
        module(torch.zeros(2, *view.shape, dtype=dtype))
    return is_frozen(called[0] if called else module)


def is_frozen(module: nn.Module) -> bool:
    """Tell whether the module has parameters, none of which requires a gradient."""
    flags = [parameter.requires_grad for parameter in module.parameters()]
    return bool(flags) and not any(flags)


def iter_frozen_modules(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the outermost frozen submodules."""
    if is_frozen(module):
        yield module
    else:
        for child in module.children():
            yield from iter_frozen_modules(child)


def set_frozen_modules_to_eval(module: nn.Module) -> None:
    """Turn off the dropout of frozen submodules, and the updates of their batch statistics."""
    for frozen in iter_frozen_modules(module):
        for part in frozen.eval().modules():
            if isinstance(part, nn.RNNBase) and not part.dropout:
                part.train()  # the same outputs; cuDNN cannot backpropagate in evaluation mode


def flatten_layers(module: nn.Module) -> list[nn.Module]:
    """Return modules that equal `module` when run in order, opening nested `nn.Sequential`s."""
    if type(module) is not nn.Sequential or module._forward_hooks or module._forward_pre_hooks:
        return [module]
    return [layer for child in module for layer in flatten_layers(child)]
