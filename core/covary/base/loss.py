"""A loss is a function of means over rows: `statistics` takes the means, `value` combines them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn

from covary.base.spec import Auto, Ridge
from covary.data.rows import Rows
from covary.linalg.decompositions import compute_component_limit

type Stats = dict[str, Tensor]


@dataclass
class Batch:
    """The rows that a loss receives. Every dict but `side` is keyed by view.

    Attributes:
        outputs: The encoders' outputs, shape (n_rows, width), in their own precision.
        inputs: The scaled rows, including those of views without an encoder.
        side: The side columns. `label` and `group` are class indices, with −1 where unknown.
        present: For each view that some rows lack, a boolean mask of the rows that have it.
        whole: If these rows are one chunk of a batch, the batch's row count. Read `n_pooled`.
    """

    outputs: dict[str, Tensor]
    inputs: Mapping[str, Tensor] = field(default_factory=dict)
    side: dict[str, Tensor] = field(default_factory=dict)
    present: dict[str, Tensor] = field(default_factory=dict)
    whole: int | None = None

    @property
    def n_pooled(self) -> int:
        """The number of rows over which the statistics are pooled, for bias corrections."""
        return self.whole or len(self)

    @cached_property
    def codes(self) -> dict[str, Tensor]:
        """The outputs in float64."""
        return {view: output.to(torch.float64) for view, output in self.outputs.items()}

    def __len__(self) -> int:
        return len(next(iter(self.outputs.values())))

    def get_mask(self, view: str) -> Tensor:
        """Return whether each row has `view`, as booleans of shape (n_rows,)."""
        if view in self.present:
            return self.present[view]
        return next(iter(self.outputs.values())).new_ones(len(self), dtype=torch.bool)

    def first(self, count: int) -> "Batch":
        """Return the first `count` rows."""
        if count >= len(self):
            return self
        groups: Any = (self.outputs, self.inputs, self.side, self.present)
        sliced: Any = ({key: rows[:count] for key, rows in group.items()} for group in groups)
        return Batch(*sliced)


class Loss(nn.Module):
    """One term of the objective. It owns its parameters, such as decoders.

    Implement `statistics`, and `value` too unless the loss is the sum of its statistics. The
    protocols in `covary.capabilities` add closed forms, decoding and more.

    Attributes:
        splittable: False if a batch's statistics are not the weighted mean of its chunks'.
        pairwise: Whether the loss is a mean over pairs of views, and accepts a batch with only two
            of them. If rows lack views, each pair then uses the rows that have both. Otherwise
            only complete rows are used, unless it is a `MomentLoss`.
        min_rows: The smallest batch on which the loss is defined.
        ridges: For `solve` and `alternate`, each view's ridge. A view without one gets `"auto"`.
        needs_moments: For `project`, whether it reads `features.moments`, which are then computed
            in the same pass as the scaling.
        rotation_invariant: For `project`, whether rotating a view's columns only rotates its
            weights. A view with more columns than rows then arrives in its row space.
        n_candidates: For `project`, the number of settings to select from. With more than one,
            the loss also implements `candidates` and `choose`.
        unit_variance: Whether the codes of its head are rescaled to variance 1.
        fold_count: For `project`, on how many folds the loss runs its own `cross_validate`:
            `None` for none, a number, or `"auto"` for as many as a search would use.
        connections: The pairs of views that the loss relates, on which held-out rows judge it;
            `None` is every pair. A supervised loss names `"label"` as a view.
        is_canonical_correlation: Whether its closed form for two views is ridge CCA of all their
            rows. Inference then tests it stepwise, and refits it in batches.
        capturable: Whether a CUDA graph may replay it: it keeps no changing state in Python, and
            never reads a tensor's value on the host. A subclass must set it again.
    """

    splittable = True
    pairwise = False
    min_rows = 1
    ridges: Mapping[str, Ridge] = MappingProxyType({})
    needs_moments = False
    rotation_invariant = False
    n_candidates = 1
    unit_variance = True
    fold_count: int | Auto | None = None
    connections: Sequence[tuple[str, str]] | None = None
    is_canonical_correlation = False
    capturable = False

    @property
    def has_gradient(self) -> bool:
        """Whether it implements `statistics`, which a loss with `project` need not."""
        return type(self).statistics is not Loss.statistics

    def initialize(self, rows: Rows) -> None:
        """Set any state that depends on the training rows, in parameters or buffers.

        A fit that trains calls it without gradients, before the encoders' `initialize`.
        `as_loss` has no rows, and does not call it.
        """

    def statistics(self, batch: Batch) -> Stats:
        """Compute means over the batch's rows, as tensors of any shape keyed by name."""
        raise NotImplementedError

    def value(self, stats: Stats) -> Tensor:
        """Compute the scalar loss from statistics pooled over any number of chunks."""
        return torch.stack(list(stats.values())).sum()

    def forward(self, batch: Batch) -> Tensor:
        """Compute the scalar loss of one batch."""
        return self.value(self.statistics(batch))

    def alignment(self) -> dict[str, Tensor] | None:
        """Return, by view, a learned linear map to a common space, to serve as the head."""
        return None

    def get_max_components(self, ranks: Mapping[str, int]) -> int:
        """Return how many components `project` can find in views of these ranks."""
        return compute_component_limit(ranks.values())

    def align_components(self, order: Tensor, signs: Tensor) -> None:
        """Update any state by component: final component k is `signs[k]` times `order[k]`."""

    def get_selection_weights(self, view: str) -> Tensor | None:
        """Return sparse weights on the deflated view, if they differ from those of the codes."""
        return None

    def get_code_scales(self) -> dict[str, Tensor]:
        """Return, for views whose codes are parts of one score, each part's factor in that sum."""
        return {}

    def summarize(self) -> list[Any]:
        """Return paragraphs (`str`) and tables (DataFrames of `str`) to add to the summary."""
        return []


@dataclass(frozen=True)
class Term:
    """A loss with its name, its weight in the sum and any limit on its batch size.

    Unless `reads_present` is set, the loss never receives a row without one of its views.
    """

    name: str
    loss: Loss
    weight: float = 1.0
    batch_size: int | None = None
    reads_present: bool = False
