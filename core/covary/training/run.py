"""The loop over epochs that all gradient optimizers share."""

import math
import time
from collections.abc import Callable
from copy import deepcopy
from typing import Any
from warnings import warn

import torch
from torch import Tensor

from covary.base.parts import Result, StopReason
from covary.distributed import collectives
from covary.training.callbacks import create_hook_relay
from covary.training.stepper import Stepper
from covary.utils.device import fork_seeded_rng

_EPOCH_SEED_STRIDE = 7919  # keeps the epochs of fits with consecutive seeds apart


class DivergenceError(ValueError):
    """The loss or the parameters stopped being finite during training."""


def make_divergence_error(location: str) -> DivergenceError:
    """Build the error for a divergence at `location`, such as `"step 3 (epoch 1)"`."""
    return DivergenceError(
        f"Training diverged at {location}: the loss is not finite. Lower the optimizer's "
        "learning_rate, give the objective a larger ridge, or use scale=True."
    )


class Run:
    """One training run: the epoch loop, with hooks, checkpoints and early stopping.

    An optimizer calls `Run(stepper, epochs).train()`, and hooks receive the run as `run`. Each
    epoch has its own seed, so a run resumed from a checkpoint equals an uninterrupted one.

    Args:
        stepper: The update rule, which holds the problem.
        epochs: The maximum number of epochs.
        patience: Stop after this many epochs without a lower validation loss. `None` never stops
            early. Validation rows come from `fit(validation=...)` or `problem.hold_out`. Without
            any, the training loss counts, and the last weights are kept.
        monitor: Scores `build_model()` after each epoch; higher is better. If given, it replaces
            the validation loss for `patience` and `best_epoch`.

    Attributes:
        problem: The problem being solved.
        epochs: As given.
        history: One record for each finished epoch: `"epoch"`, the stepper's values, `"seconds"`
            and, where they apply, `"heldout_loss"` and `"monitor"`.
        best_epoch: The epoch with the highest `monitor` score, else the lowest validation loss,
            else the last one.

    Raises:
        ValueError: If the checkpoint to resume from has other scalers or frozen parameters, or
            has run more than `epochs` epochs.
    """

    def __init__(
        self,
        stepper: Stepper,
        epochs: int,
        patience: int | None = None,
        monitor: Callable[[Any], float] | None = None,
    ) -> None:
        self.problem, self.stepper = stepper.problem, stepper
        self.epochs, self.patience, self.monitor = epochs, patience, monitor
        self.history: list[dict[str, Any]] = []
        self.best_epoch = 0
        self._best_weights: dict[str, Tensor] = {}
        if self.problem.resume:
            self._restore_state(self.problem.resume)

    def state(self) -> dict[str, Any]:
        """Return what is needed to resume after the last finished epoch.

        Returns:
            The current weights (`"network"`), the stepper's state (`"optimizer"`), `"history"`,
            the best epoch's weights (`"best"`) and `"best_epoch"`. Tensors are not copied.
        """
        return {
            "network": dict(self.problem.network.state_dict()),
            "optimizer": self.stepper.state_dict(),
            "history": self.history,
            "best": self._best_weights,
            "best_epoch": self.best_epoch,
        }

    def build_model(self) -> Any:
        """Fit the head to the current weights, and return a fitted estimator.

        It shares the modules that are being trained, so it is valid only until the next epoch. It
        has no `heldout_correlations_`.
        """
        return self.problem.model_factory(Result("in training", self.history))

    def train(self) -> Result:
        """Train until a stopping condition holds, and leave the best weights in the network.

        After the first epoch, `KeyboardInterrupt` ends training with a warning and is not raised,
        unless the fit is distributed.

        Returns:
            The history and the reason for stopping.

        Raises:
            DivergenceError: If the loss or a parameter is not finite after an epoch.
        """
        hook = create_hook_relay(self.problem.observers)
        try:
            hook.covary_train_start(run=self)
            while (result := self.check_stopping()) is None:
                self._train_epoch()
                hook.covary_epoch(run=self, record=self.history[-1])
        except KeyboardInterrupt:
            # The processes of a distributed fit are interrupted at different points.
            if not self._best_weights or self.problem.rows.shard:
                raise
            warn(f"Interrupted. The model of epoch {self.best_epoch} is kept.", stacklevel=2)
            result = Result("interrupted", self.history, False, reason=StopReason.INTERRUPTED)
        finally:
            hook.covary_train_end(run=self)
        self.problem.network.load_state_dict(self._best_weights)
        return result

    def check_stopping(self) -> Result | None:
        """Test the stopping conditions.

        Returns:
            The result if training ends after the last finished epoch, else `None`.
        """
        history, epoch_count = self.history, len(self.history)
        best_epoch, criterion = self.best_epoch, "monitored" if self.monitor else "held-out"
        if not self.monitor and self.problem.heldout is None:
            records = history[self.stepper.warmup_epochs :]
            best = min(records, key=lambda record: record["loss"], default={"epoch": epoch_count})
            best_epoch, criterion = best["epoch"], "training"
        stalled_epochs = epoch_count - max(best_epoch, self.stepper.warmup_epochs)
        if self.patience is not None and stalled_epochs >= self.patience:
            message = f"no {criterion} gain since epoch {best_epoch}"
            return Result(message, history, reason=StopReason.EARLY_STOPPED)
        if converged := self.stepper.has_converged(history):
            return Result("converged", history, True, reason=StopReason.CONVERGED)
        if epoch_count < self.epochs:
            return None
        if converged is None:
            return Result(f"ran all {epoch_count} epochs", history, reason=StopReason.MAX_EPOCHS)
        message = f"not converged after {epoch_count} epochs"
        return Result(message, history, False, reason=StopReason.NOT_CONVERGED)

    def _train_epoch(self) -> None:
        problem, epoch, start_time = self.problem, len(self.history) + 1, time.perf_counter()
        try:
            with fork_seeded_rng(problem.seed + _EPOCH_SEED_STRIDE * epoch, problem.device):
                problem.start_epoch(self.stepper.deterministic)
                losses = self.stepper.train_epoch(epoch)
            record: dict[str, Any] = {"epoch": epoch} | losses
            parameter_sums = torch.stack([p.detach().sum() for p in problem.parameters()])
            is_finite = math.isfinite(record["loss"]) and bool(parameter_sums.isfinite().all())
            if is_finite and problem.heldout is not None:
                losses = problem.evaluate(problem.heldout, self.stepper.validation_batch_size)
                record["heldout_loss"], is_finite = losses["loss"], math.isfinite(losses["loss"])
        except torch.linalg.LinAlgError:
            is_finite = False
        if not is_finite:
            raise make_divergence_error(f"the last step of epoch {epoch}")
        if self.monitor:
            record["monitor"] = self._compute_monitor_score(self.monitor)
        if not self._best_weights or self._is_improvement(record):
            self._best_weights = deepcopy(dict(problem.network.state_dict()))
            self.best_epoch = epoch
        self.history.append(record | {"seconds": time.perf_counter() - start_time})

    def _compute_monitor_score(self, monitor: Callable[[Any], float]) -> float:
        with fork_seeded_rng(self.problem.seed, self.problem.device):
            score = monitor(self.build_model())
        try:
            score = float(score)
        except (TypeError, ValueError):
            raise ValueError(f"monitor must return one number, not {score!r}.") from None
        # Every process must stop at the same epoch.
        return collectives.broadcast_object(score) if self.problem.rows.shard else score

    def _is_improvement(self, record: dict[str, Any]) -> bool:
        best = self.history[self.best_epoch - 1]
        if self.monitor:
            return bool(record["monitor"] > best["monitor"]) or math.isnan(best["monitor"])
        return self.problem.heldout is None or bool(record["heldout_loss"] < best["heldout_loss"])

    def _restore_state(self, state: dict[str, Any]) -> None:
        network = self.problem.network
        if (epoch_count := len(state["history"])) > self.epochs:
            raise ValueError(
                f"The checkpoint has run {epoch_count} epochs, more than epochs={self.epochs}. "
                "Give another path, or delete the file to start again."
            )
        # Training changes none of these. They are compared with a tolerance, because the same fit
        # on another device or thread count rounds them differently.
        constants = {name: p for name, p in network.named_parameters() if not p.requires_grad}
        for name, tensor in [*constants.items(), *network.scaler_list.named_buffers("scaler_list")]:
            saved = state["network"][name]
            if saved.shape != tensor.shape or not saved.allclose(tensor.cpu(), equal_nan=True):
                raise ValueError(
                    "The checkpoint belongs to a fit with other scaling or frozen weights "
                    f"({name}). Give another path, or delete the file to start again."
                )
        network.load_state_dict(state["network"])
        self.stepper.load_state_dict(state["optimizer"])
        self.history, self.best_epoch = state["history"], state["best_epoch"]
        self._best_weights = state["best"]
