"""The base class for the update rule of an iterative optimizer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from covary.base.loss import Term
from covary.data.rows import Rows
from covary.training.problem import Problem
from covary.utils.device import fork_seeded_rng

# The convergence test spans several epochs, since one short step does not show convergence.
_PLATEAU_EPOCHS = 5


class Stepper(ABC):
    """An optimizer's update rule and its state during one fit.

    Implement `train_epoch`, and return `Run(stepper, epochs).train()` from `Optimizer.run`. `Run`
    adds hooks, checkpoints, early stopping, seeding and the check for divergence.

    Args:
        problem: The problem that `Optimizer.run` received.
        tolerance: The default `has_converged` stops training once five epochs lower the loss by
            less than this fraction. `None` disables the test.

    Attributes:
        problem: As given.
        tolerance: As given.
        deterministic: Set it to `True` if the loss must be a fixed function of the parameters, as
            in a line search. Dropout is then off, batch norm is frozen, and every call of
            `compute_gradient` draws the same random numbers.
        warmup_epochs: The number of initial epochs that do not count towards `patience`.
        validation_batch_size: Rows in each validation batch, for a loss that is not splittable.

    Example:
        >>> import covary
        >>> class RMSpropStepper(covary.Stepper):
        ...     def __init__(self, problem):
        ...         super().__init__(problem)
        ...         self.optimizer = torch.optim.RMSprop(problem.parameters())
        ...
        ...     def train_epoch(self, epoch):
        ...         losses = self.compute_gradient()
        ...         self.optimizer.step()
        ...         return losses
        >>> class RMSprop(covary.Optimizer):
        ...     epochs: int = 50
        ...
        ...     def run(self, problem):
        ...         return covary.Run(RMSpropStepper(problem), self.epochs).train()
        >>> model = covary.Model(2, encoders="linear", optimizer=RMSprop(epochs=5))
        >>> model.fit(covary.testing.sample_views()).history_["epoch"].tolist()
        [1, 2, 3, 4, 5]
    """

    deterministic = False
    warmup_epochs = 0
    validation_batch_size = 4096

    def __init__(self, problem: Problem, tolerance: float | None = None) -> None:
        self.problem, self.tolerance = problem, tolerance
        # Cached, because collecting parameters traverses every module.
        self._parameters_by_losses: dict[tuple[nn.Module, ...], list[nn.Parameter]] = {}

    @abstractmethod
    def train_epoch(self, epoch: int) -> dict[str, float]:
        """Update the parameters for one epoch.

        The modules are in training mode, and torch's generators are seeded for this epoch.

        Args:
            epoch: The epoch's number, from 1. A resumed fit does not start at 1.

        Returns:
            The epoch's row of the history: `"loss"`, and any other values. If `"loss"` is not
            finite, `Run` raises `DivergenceError`.
        """

    def compute_gradient(
        self, batch: Rows | None = None, terms: Sequence[Term] | None = None
    ) -> dict[str, float]:
        """Replace each parameter's `.grad` by the exact gradient of the loss.

        Args:
            batch: One of `problem.batches(batch_size)`. `None` is all the training rows.
            terms: The loss terms. `None` is `problem.terms`.

        Returns:
            Each term's value by name, and their weighted sum as `"loss"`. If a matrix
            factorization fails, `"loss"` is NaN and the gradients are meaningless.
        """
        losses = self.compute_gradient_tensors(batch, terms)
        return dict(zip(losses, torch.stack(list(losses.values())).tolist(), strict=True))

    def compute_gradient_tensors(
        self, batch: Rows | None = None, terms: Sequence[Term] | None = None
    ) -> dict[str, Tensor]:
        """Do as `compute_gradient`, but return scalar tensors, so that a GPU need not wait.

        Args:
            batch: As for `compute_gradient`.
            terms: Likewise.

        Returns:
            Each term's value and `"loss"`, on the device and without gradients.
        """
        problem = self.problem
        terms = problem.terms if terms is None else terms
        if (key := tuple(term.loss for term in terms)) not in self._parameters_by_losses:
            self._parameters_by_losses[key] = problem.parameters(terms)
        for parameter in self._parameters_by_losses[key]:
            parameter.grad = None
        seeded = fork_seeded_rng(problem.seed, problem.device)
        try:
            with torch.enable_grad(), seeded if self.deterministic else nullcontext():
                losses = problem.backward(terms, batch)
        except torch.linalg.LinAlgError:
            nan = torch.full((), torch.nan, dtype=torch.float64, device=problem.device)
            return dict.fromkeys(["loss", *(term.name for term in terms)], nan)
        return {name: loss.detach() for name, loss in losses.items()}

    def has_converged(self, history: list[dict[str, Any]]) -> bool | None:
        """Test for convergence.

        Args:
            history: One record for each finished epoch. It is empty before the first.

        Returns:
            Whether to stop, or `None` if there is no convergence test. If the result is still
            `False` after the last epoch, the fit emits a `ConvergenceWarning`.
        """
        if self.tolerance is None:
            return None
        if len(history) <= _PLATEAU_EPOCHS:
            return False
        previous, current = history[-1 - _PLATEAU_EPOCHS]["loss"], history[-1]["loss"]
        return previous - current <= self.tolerance * abs(current)

    def state_dict(self) -> dict[str, Any]:
        """Return the state that a checkpoint must hold besides the network's weights.

        The default saves each attribute that is a torch optimizer or learning-rate scheduler.
        Override this and `load_state_dict` if other state carries over between epochs.

        Returns:
            Tensors, numbers and strings, in any nesting of lists, tuples and dicts.
        """
        return {
            name: attribute.state_dict()
            for name, attribute in vars(self).items()
            if isinstance(attribute, torch.optim.Optimizer | LRScheduler)
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the state after the network's weights have been restored.

        Args:
            state: The result of `state_dict`, with its tensors on the CPU.
        """
        for name, attribute in vars(self).items():
            if isinstance(attribute, torch.optim.Optimizer | LRScheduler):
                attribute.load_state_dict(state[name])
