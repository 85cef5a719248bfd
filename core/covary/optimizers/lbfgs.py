"""Full-batch quasi-Newton steps."""

from collections.abc import Callable
from typing import Any

import torch
from pydantic import PositiveInt
from torch.nn.utils import parameters_to_vector

from covary.base.parts import Optimizer, Result
from covary.base.spec import Auto, NonNegative, Share
from covary.training.problem import Problem
from covary.training.run import Run
from covary.training.stepper import Stepper
from covary.utils.memory import require_memory

# A loss that is not splittable usually compares all pairs of rows: 0.5 GB per matrix at this size.
_MAX_UNSPLIT_ROWS = 8192


class LBFGS(Optimizer):
    """L-BFGS with a strong-Wolfe line search, on the exact gradient over all rows.

    Networks run in float32 with dropout off and batch norm frozen, since a line search needs a
    deterministic loss. Every term uses every row, whatever its `batch_size`.

    Args:
        epochs: The maximum number of iterations.
        history_size: The number of past steps that estimate the curvature.
        weight_decay: Adds this times half the squared norm of every matrix to the loss.
        tolerance: Stop once five iterations lower the loss by less than this fraction.
        holdout: As for `stochastic`.
        patience: Stop after this many iterations without a lower validation loss. `None` never
            stops early.
        monitor: As for `stochastic`.
    """

    epochs: PositiveInt = 300
    history_size: PositiveInt = 20
    weight_decay: NonNegative = 0.0
    tolerance: NonNegative = 1e-7
    holdout: Share | Auto = "auto"
    patience: PositiveInt | None = 30
    monitor: Callable[[Any], float] | None = None

    def check(self, problem: Problem) -> None:
        """Raise `ValueError` if `problem` is not trainable, or is too large for full batches."""
        for term in problem.terms:
            if not term.loss.splittable and len(problem.rows) > _MAX_UNSPLIT_ROWS:
                raise ValueError(
                    f"The objective {term.name} needs a whole batch at once, which lbfgs allows "
                    f"for {_MAX_UNSPLIT_ROWS} rows, not {len(problem.rows)}. Use 'stochastic'."
                )
        parameter_count = sum(parameter.numel() for parameter in problem.parameters())
        require_memory(
            4 * parameter_count * (2 * self.history_size + 8),
            f"L-BFGS on {parameter_count:,} parameters",
            "Use a smaller history_size, or the optimizer 'stochastic'.",
            problem.device,
        )

    def run(self, problem: Problem) -> Result:
        """Train the network of `problem` in place, and return the history."""
        problem.hold_out(self.holdout)
        problem.prepare("float32")
        return Run(_LBFGSStepper(problem, self), self.epochs, self.patience, self.monitor).train()


class _LBFGSStepper(Stepper):
    deterministic = True
    validation_batch_size = _MAX_UNSPLIT_ROWS

    def __init__(self, problem: Problem, options: LBFGS) -> None:
        super().__init__(problem, options.tolerance)
        self.weight_decay, self.parameters = options.weight_decay, problem.parameters()
        self.optimizer = torch.optim.LBFGS(
            self.parameters,
            max_iter=1,
            max_eval=26,
            tolerance_grad=0,
            tolerance_change=1e-12,
            history_size=options.history_size,
            line_search_fn="strong_wolfe",
        )
        self.cached_point: torch.Tensor | None = None
        self.losses: dict[str, float] = {}  # at `cached_point`

    def train_epoch(self, epoch: int) -> dict[str, float]:
        self.optimizer.step(self._evaluate_loss)
        self._evaluate_loss()
        return self.losses

    def _evaluate_loss(self) -> float:
        """Compute the loss and gradient, unless the last line search ended at this point."""
        point = parameters_to_vector(self.parameters).detach()
        if self.cached_point is None or not torch.equal(point, self.cached_point):
            self.cached_point, self.losses = point, self.compute_gradient()
            if self.weight_decay:
                with torch.enable_grad():
                    squares = [p.square().sum() for p in self.parameters if p.ndim > 1]
                    penalty = self.weight_decay / 2 * torch.stack(squares).sum()
                    penalty.backward()
                self.losses["loss"] += penalty.item()
        return self.losses["loss"]
