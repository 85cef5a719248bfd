"""Image models from timm."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from covary import Rows, ViewInfo, import_optional
from covary.specs import Auto, Positive
from covary_plugins.encoders.pretrained import Pretrained

_SAMPLE_SIZE = 64  # images from which the range of the pixels is inferred
_MAX_OVERSHOOT = (
    0.5  # of the range: noise or interpolation goes this far, and normalization further
)


class Timm(Pretrained):
    """A pretrained image model from timm, without its classifier. It needs the extra `pretrained`.

    The view is an array of images, or a `RawView` of paths, PIL images, arrays or tensors of any
    sizes. An image has the shape (height, width), or 1 or 3 channels on its first or last axis.
    Its shorter side is resized to `image_size`, its centre is cropped, and it is normalized as in
    pretraining. A saved model contains the weights.

    Args:
        model: A timm name such as `"resnet18.a1_in1k"`, a name on the Hugging Face Hub such as
            `"timm/resnet18.a1_in1k"`, or a directory with timm's `config.json` and weights.
        frozen: Keep the pretrained weights and batch-norm statistics fixed. `False` fine-tunes.
        width: The outputs of a new linear projection, or `None` for the pooled features
            themselves. `"auto"` is `n_components` if the optimizer trains, and otherwise `None`.
        config: The architecture. `fit` reads it from `model`, and a model file stores it.
        image_size: The side of the square that the model receives. `"auto"` is that of pretraining.
        max_value: The pixel value of white, or `None` if the images are already normalized.
            `"auto"` is 1 or 255: by the values of an array view, or by the dtype of a raw item.
    """

    image_size: PositiveInt | Auto = "auto"
    max_value: Positive | Auto | None = "auto"

    def read_config(self) -> dict[str, Any]:
        """Read the architecture's name and arguments, and the preprocessing of pretraining."""
        timm = _import_library("timm")
        with torch.device("meta"):
            model = timm.create_model(self._get_timm_name())
        config = model.pretrained_cfg
        size = config["input_size"][-1] if self.image_size == "auto" else self.image_size
        arguments = timm.models.get_model_args(model) | {"num_classes": 0}
        return {
            "architecture": config["architecture"],
            "arguments": arguments | ({"img_size": size} if config["fixed_input_size"] else {}),
            "image_size": size,
            **{key: config[key] for key in ("mean", "std", "interpolation")},
        }

    def build_backbone(self, config: dict[str, Any], view: ViewInfo) -> nn.Module:
        """Build the architecture from timm's registry, which downloads nothing."""
        if not view.is_raw:
            _find_channel_axis(view.shape)
        create_model = _import_library("timm").model_entrypoint(config["architecture"])
        model = create_model(pretrained=False, **config["arguments"])
        return _ImageBackbone(model, config, self.max_value)

    def initialize(self, module: Any, view: ViewInfo, rows: Rows) -> None:
        """Load the pretrained weights, and infer the range of an array view."""
        assert self.config is not None
        model = _import_library("timm").create_model(
            self._get_timm_name(), pretrained=True, **self.config["arguments"]
        )
        module.backbone.model.load_state_dict(model.state_dict())
        if not view.is_raw and self.max_value == "auto":
            sample = rows.sample(view.name, _SAMPLE_SIZE)
            is_byte_range = sample.min() >= 0 and sample.max() > 1 + _MAX_OVERSHOOT
            module.backbone.float_max_value.fill_(255 if is_byte_range else 1)

    def _get_timm_name(self) -> str:
        if Path(self.model, "config.json").is_file():
            return f"local-dir:{self.model}"
        return f"hf-hub:{self.model}" if "/" in self.model and ":" not in self.model else self.model


class _ImageBackbone(nn.Module):
    """Decodes, resizes and normalizes a batch of images, and runs the model."""

    mean: Tensor
    std: Tensor
    float_max_value: Tensor

    def __init__(self, model: Any, config: dict[str, Any], max_value: float | str | None) -> None:
        super().__init__()
        self.model, self.max_value = model, max_value
        self.image_size, self.interpolation = config["image_size"], config["interpolation"]
        self.register_buffer("mean", torch.tensor(config["mean"])[:, None, None])
        self.register_buffer("std", torch.tensor(config["std"])[:, None, None])
        self.register_buffer("float_max_value", torch.tensor(1.0))
        with torch.no_grad():  # the width is not always `num_features`
            image = torch.zeros(1, len(self.mean), self.image_size, self.image_size)
            self.out_features = model.eval()(image).shape[1]

    def forward(self, batch: Any) -> Tensor:
        if isinstance(batch, Tensor):
            return self.model(self._preprocess_images(batch))
        return self.model(torch.cat([self._preprocess_item(item) for item in batch]))

    def _preprocess_item(self, item: Any) -> Tensor:
        image_module = _import_library("PIL.Image")
        if isinstance(item, str | PathLike):
            with image_module.open(item) as image:
                return self._preprocess_item(image)
        if isinstance(item, image_module.Image):
            if self.max_value not in ("auto", 255):
                raise ValueError(
                    f"Image files and PIL images have values up to 255, not max_value="
                    f"{self.max_value}. Leave max_value='auto'."
                )
            item = _import_library("PIL.ImageOps").exif_transpose(item).convert("RGB")
        pixels = item if isinstance(item, Tensor) else torch.from_numpy(np.array(item))
        return self._preprocess_images(pixels[None])

    def _preprocess_images(self, images: Tensor) -> Tensor:
        """Convert a batch of equally sized images to the shape (n_rows, channels, size, size)."""
        axis = _find_channel_axis(images.shape[1:])
        pixels = (images[:, None] if axis is None else images.movedim(axis, 1)).to(self.mean)
        if self.max_value == "auto":
            pixels = pixels / (self.float_max_value if images.is_floating_point() else 255)
            if ((pixels - 0.5).abs() > 0.5 + _MAX_OVERSHOOT).any():
                raise ValueError(
                    f"The images have values from {images.min():g} to {images.max():g}, outside "
                    "the range that the encoder timm inferred. Give it max_value: the value of "
                    "white, or None if the images are already normalized."
                )
        elif self.max_value is not None:
            pixels = pixels / float(self.max_value)
        if pixels.shape[2:] != (self.image_size, self.image_size):
            transforms = _import_library("torchvision.transforms.v2.functional")
            mode = transforms.InterpolationMode(self.interpolation)
            pixels = transforms.resize(pixels, self.image_size, mode)
            pixels = transforms.center_crop(pixels, self.image_size)
        pixels = pixels.expand(-1, len(self.mean), -1, -1)
        return pixels if self.max_value is None else (pixels - self.mean) / self.std


def _find_channel_axis(shape: tuple[int, ...]) -> int | None:
    """Return the channel axis in a batch of images of this shape; `None` if they have none."""
    if len(shape) == 2:
        return None
    if len(shape) == 3 and {shape[0], shape[2]} & {1, 3}:
        return 1 if shape[0] in (1, 3) else 3
    raise ValueError(
        "The encoder timm needs images of shape (height, width), or with 1 or 3 channels first or "
        f"last, not {tuple(shape)}. Reshape the rows, or use the encoder 'mlp'."
    )


def _import_library(name: str) -> Any:
    return import_optional(name, "pretrained", "The encoder timm")
