"""Projected block gradient descent, with one block of parameters for each view."""

import math
from typing import Any, Protocol, runtime_checkable

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from covary import Optimizer, Problem, Result, Run, Stepper
from covary.specs import NonNegative, Share

_ARMIJO_FRACTION = 1e-4  # of the decrease that the gradient predicts
_SHRINK_FACTOR, _GROWTH_FACTOR = 0.25, 4.0
_MAX_BACKTRACKS = 12  # by then the step is below float32's precision
# Relative to the norm of the parameters. A longer step can project a whole unit to zero, where its
# gradient may vanish permanently.
_INITIAL_STEP, _MAX_STEP = 0.1, 0.5


@runtime_checkable
class Constrained(Protocol):
    """A module whose parameters must stay within a convex set."""

    def project(self) -> None:
        """Move the parameters to the nearest point of that set, in place."""


class Projected(Optimizer):
    """Projected gradient descent on all rows, updating one view's encoder at a time.

    Every module with a method `project()` has it called after each step. The losses' own
    parameters, such as decoders, are updated last. The step size is Barzilai and Borwein's, with
    backtracking until the loss decreases. As under `lbfgs`, networks run in float32 with dropout
    off and batch norm frozen.

    Args:
        epochs: The maximum number of passes over the views.
        tolerance: Stop once five epochs lower the loss by less than this fraction.
        holdout: The fraction of rows held out for early stopping if `fit` gets no `validation`.
        patience: Stop after this many epochs without a lower validation loss. `None` never stops
            early.
    """

    epochs: PositiveInt = 300
    tolerance: NonNegative = 1e-4
    holdout: Share = 0.0
    patience: PositiveInt | None = 30

    def run(self, problem: Problem) -> Result:
        """Train the network of `problem` in place, and return the history."""
        problem.hold_out(self.holdout)
        problem.prepare("float32")
        return Run(_ProjectedStepper(problem, self.tolerance), self.epochs, self.patience).train()


class _ParameterBlock:
    """Parameters that are updated together, viewed as one vector."""

    def __init__(self, owner: nn.Module, parameters: list[nn.Parameter]) -> None:
        self.parameters = parameters
        self.constrained = [module for module in owner.modules() if isinstance(module, Constrained)]

    def get_point(self) -> Tensor:
        return parameters_to_vector(self.parameters).detach()

    def get_gradient(self) -> Tensor:
        return parameters_to_vector(
            torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters
        )

    @torch.no_grad()
    def set_point(self, point: Tensor) -> None:
        """Set the parameters to the projection of `point` onto the feasible set."""
        segments = point.split([parameter.numel() for parameter in self.parameters])
        for parameter, segment in zip(self.parameters, segments, strict=True):
            parameter.copy_(segment.view_as(parameter))
        for module in self.constrained:
            module.project()


def _build_blocks(problem: Problem) -> list[_ParameterBlock]:
    """Build a block for each encoder, then one for the losses. No parameter is in two blocks."""
    blocks: list[_ParameterBlock] = []
    losses = nn.ModuleList(term.loss for term in problem.terms)
    for owner in (*problem.layout.modules.values(), losses):
        assigned = {id(parameter) for block in blocks for parameter in block.parameters}
        parameters = [p for p in owner.parameters() if p.requires_grad and id(p) not in assigned]
        if parameters:
            blocks.append(_ParameterBlock(owner, parameters))
    return blocks


class _ProjectedStepper(Stepper):
    deterministic = True

    def __init__(self, problem: Problem, tolerance: float) -> None:
        super().__init__(problem, tolerance)
        self.blocks = _build_blocks(problem)
        self.step_sizes = [0.0] * len(self.blocks)  # 0 means not yet estimated
        self.losses: dict[str, float] = {}  # at the current point, whose gradient is in `.grad`

    def train_epoch(self, epoch: int) -> dict[str, float]:
        if not self.losses:
            for block in self.blocks:
                block.set_point(block.get_point())
            if math.isnan(self._evaluate_loss()):
                return self.losses  # `Run` reports the divergence
        self.step_sizes = list(map(self._update_block, self.blocks, self.step_sizes))
        return self.losses

    def state_dict(self) -> dict[str, Any]:
        return {"step_sizes": self.step_sizes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step_sizes = list(state["step_sizes"])

    def _update_block(self, block: _ParameterBlock, step_size: float) -> float:
        """Take a step in `block` if one lowers the loss, and return the next step size."""
        start, gradient, start_loss = block.get_point(), block.get_gradient(), self.losses["loss"]
        if not gradient.any():
            return step_size
        parameter_norm = float(start.norm()) or 1.0
        step_size = step_size or _INITIAL_STEP * parameter_norm / float(gradient.norm())
        # A power of two, so that rounding errors do not feed back through the step size.
        step_size = 2.0 ** math.floor(math.log2(step_size))
        for _ in range(_MAX_BACKTRACKS):
            block.set_point(start - step_size * gradient)
            step = block.get_point() - start
            max_loss = start_loss + _ARMIJO_FRACTION * float(gradient @ step)
            if step.norm() <= _MAX_STEP * parameter_norm and self._evaluate_loss() <= max_loss:
                curvature = float(step @ (block.get_gradient() - gradient))
                if curvature > 0:
                    return float(step @ step) / curvature
                return step_size * _GROWTH_FACTOR if step.any() else 0.0
            step_size *= _SHRINK_FACTOR
        block.set_point(start)
        self._evaluate_loss()
        return 0.0

    def _evaluate_loss(self) -> float:
        """Compute every block's gradient, and return the loss, or NaN if it is not finite."""
        self.losses = self.compute_gradient()
        return self.losses["loss"] if math.isfinite(self.losses["loss"]) else math.nan
