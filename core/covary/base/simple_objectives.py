"""Bases for objectives that are one method and have no parameters to train."""

from abc import abstractmethod
from typing import ClassVar

from torch import Tensor

from covary.base.loss import Batch, Loss, Stats
from covary.base.parts import Layout, MomentLoss, Objective
from covary.linalg.moments import Moments


class RowObjective(Objective):
    """The mean of a loss for each row. It splits over chunks, and any batch size will do.

    Attributes:
        pairwise: If rows lack views, call `loss` on each pair of views, with the rows that have
            both. If `False`, or if `min_views` is not 2, only complete rows are used.
    """

    pairwise: ClassVar[bool] = True

    @abstractmethod
    def loss(self, *codes: Tensor) -> Tensor:
        """Compute a loss of shape (n_rows,) from each view's float64 codes, (n_rows, width)."""

    def build(self, layout: Layout) -> Loss:
        """Wrap `loss` as a `Loss`."""
        return _RowLoss(self)


class MomentObjective(Objective):
    """A function of the codes' means and covariances. It splits over chunks exactly."""

    @abstractmethod
    def loss(self, moments: Moments) -> Tensor:
        """Compute the scalar loss from the moments of all views' codes."""

    def build(self, layout: Layout) -> Loss:
        """Wrap `loss` as a `Loss`."""
        return _MomentLoss(self, layout)


class BatchObjective(Objective):
    """Any function of a whole batch of codes. It cannot be split over chunks.

    Attributes:
        pairwise: As for `RowObjective`.
    """

    pairwise: ClassVar[bool] = True

    @abstractmethod
    def loss(self, *codes: Tensor) -> Tensor:
        """Compute the scalar loss from each view's float64 codes, shape (n_rows, width)."""

    def build(self, layout: Layout) -> Loss:
        """Wrap `loss` as a `Loss`."""
        return _BatchLoss(self)


class _MomentLoss(MomentLoss):
    def __init__(self, objective: MomentObjective, layout: Layout) -> None:
        super().__init__(layout)
        self.objective = objective

    def of_moments(self, moments: Moments) -> Tensor:
        return self.objective.loss(moments)


class _RowLoss(Loss):
    def __init__(self, objective: RowObjective | BatchObjective) -> None:
        super().__init__()
        self.objective = objective
        self.pairwise = objective.pairwise and objective.min_views == 2

    def statistics(self, batch: Batch) -> Stats:
        return {"loss": self.objective.loss(*batch.codes.values()).mean()}


class _BatchLoss(_RowLoss):
    splittable = False
    min_rows = 2
