"""Finding pretrained parameters, which a learning rate meant for random ones would destroy."""

from collections.abc import Iterator

from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from covary.base.parts import Custom, Layout

_ROUNDING_FACTOR = 1.01  # a value at the initialization bound may round up in half precision


def find_pretrained_parameters(layout: Layout) -> set[nn.Parameter]:
    """Return the encoders' pretrained parameters.

    A module's attribute `is_pretrained` decides for it and its submodules. Without one, a user's
    module is pretrained if any of its layers has been trained, except for the layers that still
    have torch's default initialization, such as a new projection.
    """
    parameters: set[nn.Parameter] = set()
    for view, module in layout.modules.items():
        is_custom = isinstance(layout.encoders[view], Custom)
        is_detected = is_custom and any(map(_is_trained, module.modules()))
        parameters.update(_iter_pretrained_parameters(module, None, is_detected))
    return parameters


def _iter_pretrained_parameters(
    module: nn.Module, declared: bool | None, is_detected: bool
) -> Iterator[nn.Parameter]:
    if isinstance(attribute := getattr(module, "is_pretrained", None), bool):
        declared = attribute
    if declared or (declared is None and is_detected and not _has_default_weights(module)):
        yield from module.parameters(recurse=False)
    for child in module.children():
        yield from _iter_pretrained_parameters(child, declared, is_detected)


def _is_trained(layer: nn.Module) -> bool:
    """Tell whether a layer's vectors have values that no usual initialization gives them.

    Matrices are no evidence, since they are initialized in many ways. Biases start constant or
    within torch's default bound, and the scales and offsets of a normalization start constant.
    """
    if isinstance(layer, nn.Linear | _ConvNd):
        bias = layer.bias
        return bias is not None and _is_varying(bias) and not _is_within_bound(bias, layer.weight)
    vectors = list(layer.parameters(recurse=False))
    return "Norm" in type(layer).__name__ and bool(vectors) and all(map(_is_varying, vectors))


def _has_default_weights(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Linear | _ConvNd) and _is_within_bound(layer.weight, layer.weight)


def _is_within_bound(values: Tensor, weight: Tensor) -> bool:
    """Tell whether `values` lie within ±1/√fan_in, from which torch draws a layer's parameters."""
    return bool(values.abs().max() <= _ROUNDING_FACTOR * weight[0].numel() ** -0.5)


def _is_varying(values: Tensor) -> bool:
    return bool(values.max() > values.min())
