"""What the contrastive objectives share: their positives and their temperature."""

import math
from abc import abstractmethod
from typing import Any, Literal

import torch
from torch import Tensor, nn

from covary import Batch, BatchObjective, Layout, Loss, Stats
from covary.specs import Positive

_MIN_TEMPERATURE = 0.01  # CLIP's bound: a learned temperature below it makes training unstable
_MAX_ROWS_PER_GROUP = 50  # a larger group is more likely a site or a speaker than one item


class Contrastive(BatchObjective):
    """The base class of losses on the cosines between all rows of two views in a batch."""

    equal_widths = True
    default_head = None  # the loss has aligned the codes, and whitening would change their cosines

    temperature: Positive = 0.2
    learn_temperature: bool = False
    positives: Literal["auto", "group", "row"] = "auto"

    def side_columns(self) -> tuple[str, ...]:
        """Require `group` if `positives="group"`."""
        return ("group",) if self.positives == "group" else ()

    def check(self, layout: Layout) -> None:
        """Raise `ValueError` unless the codes have equal widths of at least 2."""
        super().check(layout)
        if min(layout.widths.values()) < 2:
            raise ValueError(
                f"{self.label()} needs codes of width 2 or more for cosines. Use 'cca'."
            )

    def should_use_groups(self, layout: Layout) -> bool:
        """Tell whether the rows of a group are positives of each other."""
        if self.positives != "auto" or "group" not in layout.side:
            return self.positives == "group"
        return layout.n_rows <= _MAX_ROWS_PER_GROUP * layout.side["group"]

    @abstractmethod
    def loss(self, *codes: Tensor, **arguments: Any) -> Tensor:
        """Compute the scalar loss. `arguments` has any `positive_mask` and learned values."""

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return ContrastiveLoss(self, layout)


class ContrastiveLoss(Loss):
    """Calls an objective's `loss` with the batch's positives and the learned values."""

    splittable = False
    pairwise = True
    min_rows = 2

    def __init__(self, objective: Contrastive, layout: Layout) -> None:
        super().__init__()
        self.objective = objective
        self.capturable = vars(type(objective)).get("capturable", False)
        self.uses_groups = objective.should_use_groups(layout)
        # The bound is added, because a clamp would stop the gradient for good once it is reached.
        self.min_temperature = min(_MIN_TEMPERATURE, objective.temperature / 2)
        if objective.learn_temperature:
            excess = objective.temperature - self.min_temperature
            self.log_temperature = nn.Parameter(torch.tensor(math.log(excess)))

    @property
    def temperature(self) -> float:
        """The current temperature."""
        with torch.no_grad():
            return float(self.get_learned_values().get("temperature", self.objective.temperature))

    def get_learned_values(self) -> dict[str, Tensor]:
        """Return the arguments of the objective's `loss` that are functions of parameters."""
        if not self.objective.learn_temperature:
            return {}
        return {"temperature": self.min_temperature + self.log_temperature.double().exp()}

    def statistics(self, batch: Batch) -> Stats:
        """Compute the loss of a whole batch."""
        arguments = self.get_learned_values()
        if self.uses_groups and (groups := batch.side.get("group")) is not None:
            mask = (groups[:, None] == groups) & (groups >= 0)  # −1 is an unknown group
            arguments["positive_mask"] = mask.fill_diagonal_(True)
        return {"loss": self.objective.loss(*batch.codes.values(), **arguments)}
