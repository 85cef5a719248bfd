"""What the encoders of pretrained models share."""

from abc import abstractmethod
from collections import OrderedDict
from typing import Any, Self

from pydantic import Field, PositiveInt
from torch import nn

from covary import Encoder, Scaling, ViewInfo
from covary.specs import Auto
from covary_plugins.encoders.auto_options import resolve_auto_options


class Pretrained(Encoder):
    """The base class of a named model's backbone, followed by an optional linear projection.

    `settle` copies the model's architecture into `config`, `build` reads only that, and
    `initialize` loads the weights. So a saved model opens without the hub or the directory.
    """

    accepts_raw = True

    model: str = Field(min_length=1)
    frozen: bool = True
    width: PositiveInt | Auto | None = "auto"
    config: dict[str, Any] | None = Field(None, repr=False)

    @abstractmethod
    def read_config(self) -> dict[str, Any]:
        """Read the description of `model` from the hub or its directory, as JSON data."""

    @abstractmethod
    def build_backbone(self, config: dict[str, Any], view: ViewInfo) -> Any:
        """Build the backbone, with random weights and an attribute `out_features`."""

    def scaling(self, view: ViewInfo) -> Scaling:
        """Leave the rows unchanged: the backbone does its own preprocessing."""
        return "none"

    def settle(self, view: ViewInfo) -> Self:
        """Resolve `width` and `config`."""
        settled = resolve_auto_options(self, width=view.n_components if view.trained else None)
        try:
            return settled.replace(config=self.config or self.read_config())
        except (OSError, RuntimeError) as error:
            raise ValueError(
                f"The encoder {self.label()} cannot read model={self.model!r}. Check the name or "
                f"the directory, and the connection to the hub: {error}"
            ) from error

    def build(self, view: ViewInfo) -> nn.Module:
        """Build the submodules `backbone` and, unless `width` is `None`, `projection`."""
        assert self.config is not None
        backbone = self.build_backbone(self.config, view).requires_grad_(not self.frozen)
        backbone.is_pretrained = True  # selects the lower default learning rate
        module: Any = nn.Sequential(OrderedDict(backbone=backbone))
        if isinstance(self.width, int):
            module.projection = nn.Linear(backbone.out_features, self.width)
        module.out_features = module[-1].out_features
        return module
