"""A fully connected network, and the default encoder, which is one except for images."""

from itertools import pairwise
from math import ceil, log2
from typing import Any, Literal, Self

import torch
from pydantic import PositiveInt, field_validator
from torch import nn

from covary import Encoder, Rows, ViewInfo, require_memory
from covary.specs import Auto, Share
from covary_plugins.encoders.auto_options import MAX_IMAGE_CHANNELS, resolve_auto_options
from covary_plugins.encoders.dropout import Dropout
from covary_plugins.encoders.rbm import RBM, UnrolledDecoder, get_linear_layers

_ACTIVATIONS = {"gelu": nn.GELU, "relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}
_NORMS = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm}
# With this many columns, the information in one column is usually also present in others.
_MIN_COLUMNS_FOR_DROPOUT = 100
_BYTES_PER_WEIGHT = 4
# Training adds four float32 copies: the gradient, Adam's two moments and the best epoch's value.
_TRAINING_BYTES_PER_WEIGHT = 16
# The only kind of layer that computes the same function as an RBM's hidden units.
_RBM_LAYER_OPTIONS = {"activation": "sigmoid", "norm": "none"}
_MIN_IMAGE_SIDE = 12  # three halvings leave under two pixels of a smaller image
_MAX_BASE_SIDE = 48  # each doubling beyond it adds a strided convolution


class MLP(Encoder):
    """Fully connected layers, with a linear output layer.

    Args:
        hidden: Widths of the hidden layers. `"auto"` is three layers of 64 to 512 units,
            growing with the number of rows.
        width: Number of outputs. `"auto"` is `n_components`.
        activation: `"gelu"`, `"relu"`, `"sigmoid"` or `"tanh"`.
        norm: `"batch"`, `"layer"` or `"none"`, applied before each activation.
        input_dropout: Dropout probability for the inputs. `"auto"` is 0.3 for views of 100
            columns or more, and 0 for narrower ones.
        dropout: Dropout probability after each hidden layer.
        pretraining: `"rbm"`, or a dict of its options, initialises the hidden layers from
            restricted Boltzmann machines. The activation is then `"sigmoid"` and the norm `"none"`.
            A `"mirror"` decoder starts from the same machines.
    """

    hidden: list[PositiveInt] | Auto = "auto"
    width: PositiveInt | Auto = "auto"
    activation: Literal["gelu", "relu", "sigmoid", "tanh"] = "gelu"
    norm: Literal["batch", "layer", "none"] = "batch"
    input_dropout: Share | Auto = "auto"
    dropout: Share = 0.0
    pretraining: RBM | None = None

    @field_validator("pretraining", mode="before")
    @classmethod
    def _parse_pretraining_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    def settle(self, view: ViewInfo) -> Self:
        """Resolve the `"auto"` options, and those that `pretraining` determines."""
        unit_count = max(64, min(512, 32 * round(view.n_rows**0.5 / 12)), 4 * view.n_components)
        return resolve_auto_options(
            self.replace(**self._get_pretraining_options()),
            hidden=[unit_count] * 3,
            width=view.n_components,
            input_dropout=0.3 if view.n_columns >= _MIN_COLUMNS_FOR_DROPOUT else 0.0,
        )

    def build(self, view: ViewInfo) -> nn.Module:
        """Build the network, after checking that its weights fit in host memory."""
        assert self.hidden != "auto"
        self._check_memory(view, _BYTES_PER_WEIGHT)
        input_dropout = [Dropout(float(self.input_dropout))] if self.input_dropout else []
        layers = self._build_layers([view.n_columns, *self.hidden, int(self.width)])
        return nn.Sequential(nn.Flatten(), *input_dropout, *layers)

    def initialize(self, module: nn.Sequential, view: ViewInfo, rows: Rows) -> None:
        """Check that training fits in the device's memory, and run `pretraining` if it is set."""
        self._check_memory(view, _TRAINING_BYTES_PER_WEIGHT, rows.device)
        if self.pretraining and not getattr(module, "is_unrolled", False):
            self.pretraining.pretrain(get_linear_layers(module)[:-1], rows, view.name)

    def mirror(self, module: nn.Module, view: ViewInfo, width: int) -> nn.Module:
        """Build a decoder with the hidden layers in reverse order."""
        assert self.hidden != "auto"
        layers = self._build_layers([width, *reversed(self.hidden), view.n_columns])
        if self.pretraining and self.pretraining.unroll:
            return UnrolledDecoder(layers, self.pretraining)
        return nn.Sequential(*layers)

    def _check_memory(
        self, view: ViewInfo, bytes_per_weight: int, device: torch.device | None = None
    ) -> None:
        """Raise a `ValueError` if `device` lacks `bytes_per_weight` for each hidden weight."""
        assert self.hidden != "auto"
        weight_count = sum(a * b for a, b in pairwise([view.n_columns, *self.hidden]))
        require_memory(
            bytes_per_weight * weight_count,
            f"An mlp of {weight_count:,} weights",
            "Use smaller layers.",
            device=device,
        )

    def _get_pretraining_options(self) -> dict[str, str]:
        """Return the options that pretraining requires, and reject conflicting explicit values."""
        required_options = _RBM_LAYER_OPTIONS if self.pretraining else {}
        for option, required in required_options.items():
            if option in self.model_fields_set and getattr(self, option) != required:
                raise ValueError(
                    f"RBM pretraining needs {option}={required!r}, not {getattr(self, option)!r}. "
                    f"Omit either {option} or pretraining."
                )
        return required_options

    def _build_layers(self, widths: list[int]) -> list[nn.Module]:
        """Build the layers from `widths[0]` inputs to `widths[-1]` outputs."""
        layers: list[nn.Module] = []
        for in_features, out_features in pairwise(widths[:-1]):
            layers.append(nn.Linear(in_features, out_features, bias=self.norm != "batch"))
            if self.norm != "none":
                layers.append(_NORMS[self.norm](out_features))
            layers.append(_ACTIVATIONS[self.activation]())
            if self.dropout:
                layers.append(Dropout(self.dropout))
        return [*layers, nn.Linear(widths[-2], widths[-1])]


class Automatic(MLP):
    """A `cnn` for a view of images, and an `mlp` for any other view.

    A row is an image if its shape is (channels, height, width) or (height, width, channels), with
    at most 4 channels and at least 12 pixels on each side. Its `cnn` has four convolutions of 32 to
    96 channels, with one more for each doubling of the shorter side beyond 48, and `dropout=0.3`.

    It takes the options of `mlp`, and giving any of them selects `mlp` for every view.
    """

    def settle(self, view: ViewInfo) -> Any:
        """Return the settled `cnn` or `mlp`."""
        options = {name: getattr(self, name) for name in self.model_fields_set}
        if options or (side := _get_shorter_image_side(view.shape)) < _MIN_IMAGE_SIDE:
            return MLP(**options).settle(view)
        extra_count = max(0, ceil(log2(side / _MAX_BASE_SIDE)))
        convolutional = {
            "name": "cnn",
            "channels": [32] * extra_count + [32, 48, 64, 96],
            "kernel_size": [5, 3, 3, 3] + [3] * extra_count,
            "halving": [*["stride"] * extra_count, "stride", "pool", "none", "pool"],
            "dropout": 0.3,
        }
        return Encoder.parse(convolutional).settle(view)


def _get_shorter_image_side(shape: tuple[int, ...]) -> int:
    """Return the smaller of an image's height and width, or 0 if `shape` is not an image's."""
    if len(shape) != 3 or min(shape[0], shape[2]) > MAX_IMAGE_CHANNELS:
        return 0
    return min(shape[1], max(shape[0], shape[2]))
