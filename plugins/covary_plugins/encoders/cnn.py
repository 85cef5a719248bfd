"""A convolutional network for images and signals."""

from itertools import pairwise
from math import isqrt, prod
from typing import Any, Literal, Self

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from covary import Encoder, ViewInfo
from covary.specs import Auto, Share
from covary_plugins.encoders.auto_options import MAX_IMAGE_CHANNELS, resolve_auto_options
from covary_plugins.encoders.dropout import Dropout

_LAYER_TYPES: dict[int, Any] = {
    1: (nn.Conv1d, nn.BatchNorm1d, nn.MaxPool1d),
    2: (nn.Conv2d, nn.BatchNorm2d, nn.MaxPool2d),
    3: (nn.Conv3d, nn.BatchNorm3d, nn.MaxPool3d),
}
type Halving = Literal["stride", "pool", "none"]


class CNN(Encoder):
    """Convolutions with batch norm, then a dense layer.

    Args:
        shape: Shape of one row: (channels, length), (channels, height, width) or (channels, depth,
            height, width). With `"auto"`, a flat row is a square image if its length is a perfect
            square, and otherwise a signal. A matrix is a greyscale image. Three axes are an image
            with channels first, or with channels last if the last axis has at most four entries
            and the first has more.
        channels: Number of output channels of each convolution.
        kernel_size: Kernel size, as one value or one for each convolution.
        halving: Downsampling by a factor of 2, as one value or one for each convolution:
            `"stride"`, `"pool"` (max pooling) or `"none"`. Pooling costs four times as much on an
            image, and is less sensitive to shifts.
        hidden: Number of units in the dense layer.
        width: Number of outputs. `"auto"` is `n_components`.
        dropout: Dropout probability for the inputs of the dense layer.
    """

    shape: list[PositiveInt] | Auto = "auto"
    channels: list[PositiveInt] = [32, 64, 128]  # noqa: RUF012  pydantic copies defaults
    kernel_size: PositiveInt | list[PositiveInt] = 3
    halving: Halving | list[Halving] = "stride"
    hidden: PositiveInt = 256
    width: PositiveInt | Auto = "auto"
    dropout: Share = 0.0

    def scaling(self, view: ViewInfo) -> Literal["pooled"]:
        """Use one mean and one scale for all pixels."""
        return "pooled"

    def settle(self, view: ViewInfo) -> Self:
        """Check `shape` against the view, and resolve `width`."""
        if self.shape != "auto" and prod(self.shape) != view.n_columns:
            raise ValueError(
                f"shape={self.shape} does not fit the view {view.name!r}: {view.shape}."
            )
        if len(self._infer_layout(view)[0]) - 1 not in _LAYER_TYPES:
            raise ValueError(
                f"cnn needs channels and one to three more axes for the view {view.name!r}. Give "
                "it a shape, such as [1, 28, 28]."
            )
        return resolve_auto_options(self, width=view.n_components)

    def build(self, view: ViewInfo) -> nn.Module:
        """Build the convolutions and the two dense layers."""
        shape, channels_last = self._infer_layout(view)
        convolution, norm, pool = _LAYER_TYPES[len(shape) - 1]
        layers: list[nn.Module] = [_ToChannelsFirst(shape, channels_last)]
        feature_shapes = self._compute_feature_shapes(view)
        for ((in_channels, *_), (out_channels, *_)), (kernel_size, halving) in zip(
            pairwise(feature_shapes), self._list_stages(), strict=True
        ):
            stride = 2 if halving == "stride" else 1
            layers.append(
                convolution(
                    in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False
                )
            )
            if halving == "pool":  # before the norm, which then processes fewer values
                layers.append(pool(2, ceil_mode=True))
            layers += [norm(out_channels), nn.ReLU(inplace=True)]
        return nn.Sequential(
            *layers,
            nn.Flatten(),
            *([Dropout(self.dropout)] if self.dropout else []),
            *self._build_dense_layers(prod(feature_shapes[-1]), int(self.width)),
        )

    def mirror(self, module: nn.Sequential, view: ViewInfo, width: int) -> nn.Module:
        """Build a decoder that upsamples where `module` downsamples.

        For a view of another size than the input of `module`, it has only the dense layers.
        """
        reshaping = module[0]
        assert isinstance(reshaping, _ToChannelsFirst)
        if (
            prod(reshaping.shape) != view.n_columns
            or self._infer_layout(view)[0] != reshaping.shape
        ):
            return nn.Sequential(*self._build_dense_layers(width, view.n_columns))
        feature_shapes = self._compute_feature_shapes(view)[::-1]
        convolution, norm, _ = _LAYER_TYPES[len(reshaping.shape) - 1]
        layers = self._build_dense_layers(width, prod(feature_shapes[0]))
        layers.append(nn.Unflatten(1, feature_shapes[0]))
        for ((in_channels, *_), (out_channels, *size)), (kernel_size, _) in zip(
            pairwise(feature_shapes), reversed(self._list_stages()), strict=True
        ):
            layers += [norm(in_channels), nn.ReLU(inplace=True), nn.Upsample(tuple(size))]
            odd_size = kernel_size | 1  # so that the padding keeps the spatial shape
            layers.append(convolution(in_channels, out_channels, odd_size, padding=odd_size // 2))
        return nn.Sequential(*layers, *[_ToChannelsLast()] * reshaping.channels_last)

    def _build_dense_layers(self, in_features: int, out_features: int) -> list[nn.Module]:
        return [
            nn.Linear(in_features, self.hidden, bias=False),
            nn.BatchNorm1d(self.hidden),
            nn.ReLU(inplace=True),
            nn.Linear(self.hidden, out_features),
        ]

    def _list_stages(self) -> list[tuple[int, Halving]]:
        """Return each convolution's kernel size and halving."""
        return list(zip(*map(self._broadcast_option, ("kernel_size", "halving")), strict=True))

    def _compute_feature_shapes(self, view: ViewInfo) -> list[list[int]]:
        """Compute the shape, channels first, of a row and of each stage's output."""
        shape, channels_last = self._infer_layout(view)
        shapes = [shape[-1:] + shape[:-1] if channels_last else shape]
        for channels, (kernel_size, halving) in zip(
            self.channels, self._list_stages(), strict=True
        ):
            stride = 2 if halving == "stride" else 1
            lengths = [(length - kernel_size % 2) // stride + 1 for length in shapes[-1][1:]]
            if halving == "pool":
                lengths = [(length + 1) // 2 for length in lengths]
            shapes.append([channels, *lengths])
        return shapes

    def _broadcast_option(self, option: str) -> list[Any]:
        """Return the option's value for each convolution."""
        value, layer_count = getattr(self, option), len(self.channels)
        if isinstance(value, list) and len(value) != layer_count:
            raise ValueError(f"{option} has {len(value)} entries for {layer_count} convolutions.")
        return value if isinstance(value, list) else [value] * layer_count

    def _infer_layout(self, view: ViewInfo) -> tuple[list[int], bool]:
        """Return the shape of a row, and whether its channels come last."""
        shape = list(view.shape)
        if self.shape != "auto":
            return self.shape, False
        if len(shape) == 1 and isqrt(shape[0]) ** 2 == shape[0]:
            shape = [isqrt(shape[0])] * 2
        if len(shape) < 3:
            return [1, *shape], False
        return shape, shape[-1] <= MAX_IMAGE_CHANNELS < shape[0]


class _ToChannelsFirst(nn.Module):
    """Reshapes rows to (n_rows, channels, *spatial_shape)."""

    capturable = True

    def __init__(self, shape: list[int], channels_last: bool) -> None:
        super().__init__()
        self.shape, self.channels_last = shape, channels_last

    def forward(self, rows: Tensor) -> Tensor:
        images = rows.reshape(-1, *self.shape)
        images = images.movedim(-1, 1) if self.channels_last else images
        # Image convolutions are fastest with a pixel's channels adjacent in memory.
        return images.to(memory_format=torch.channels_last) if images.ndim == 4 else images


class _ToChannelsLast(nn.Module):
    """Moves the channels of each row to its last axis."""

    capturable = True

    def forward(self, images: Tensor) -> Tensor:
        return images.movedim(1, -1)
