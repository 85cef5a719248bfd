"""Minibatch gradient descent, shared by the optimizers `stochastic` and `noi`."""

import math
from abc import abstractmethod
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any, Literal

import torch
from pydantic import PositiveInt, SerializeAsAny, field_validator
from torch import nn

from covary.base.loss import Term
from covary.base.parts import Objective, Optimizer, Result
from covary.base.spec import Auto, NonNegative, Positive, Share, Spec
from covary.data.redraw import get_loader_batch_size
from covary.network.network import build_terms
from covary.optimizers.parameter_groups import (
    Algorithm,
    build_parameter_groups,
    build_torch_optimizer,
    find_algorithm,
)
from covary.training.cuda_graph import GradientFunction, GraphedGradient, find_capture_obstacle
from covary.training.incomplete_rows import compute_usable_fraction
from covary.training.problem import Precision, Problem
from covary.training.run import Run, make_divergence_error
from covary.training.stepper import Stepper

# `epochs="auto"`: enough passes for large data, and enough steps for small.
_MIN_EPOCHS, _MIN_STEPS = 40, 600
_MAX_BATCH_GROWTH = 10  # of `batch_size="auto"` for incomplete rows, which bounds its memory
_RAMP_FRACTION = 0.1  # of a one-cycle schedule, during which the learning rate increases


class Warmup(Spec):
    """Another objective to minimize during the first epochs.

    Args:
        objective: A name, a dict of options with a `"name"`, or an `Objective`.
        fraction: The fraction of the epochs that it takes.
        required: If `False`, the warm-up is skipped when its objective refuses the model.
    """

    objective: SerializeAsAny[Objective] = "infonce"  # type: ignore[assignment]
    fraction: Share = 0.3
    required: bool = True

    model_config = Spec.model_config | {"validate_default": True}

    @field_validator("objective", mode="before")
    @classmethod
    def _parse_objective(cls, value: Any) -> Objective:
        return Objective.parse(value)


class Minibatch(Optimizer):
    """The base class of optimizers that take gradient steps on shuffled minibatches.

    Args:
        epochs: Passes over the rows. `"auto"` is 40, or more if needed to reach 600 steps.
        batch_size: Rows per step. The rows of a short last batch are added to the other batches.
            If rows lack views, `"auto"` grows up to tenfold, to keep the number of paired rows.
        algorithm: `"adamw"`, or `"sgd"` with momentum, as in Wang et al. (2015); any other class
            of `torch.optim` or its name; or a callable that creates a torch optimizer from a list
            of parameter groups. Options left unset have that algorithm's own defaults.
        learning_rate: The peak learning rate, or a dict of rates. Its keys are views, objectives,
            parameter prefixes such as `"text.backbone"`, and `"*"` for the rest; the most specific
            key applies. `"auto"` is 0.005 for AdamW and 0.01 for SGD, and a hundredth of that for
            pretrained weights.
        max_grad_norm: Before each step, scale the gradient of all parameters down to this
            Euclidean norm if it is larger.
        momentum: The algorithm's momentum or β₁.
        weight_decay: Applies to parameters with two or more dimensions. `"auto"` is 0.1 for AdamW
            and 1e-4 for SGD.
        schedule: `"constant"`, `"cosine"` decay, or `"one_cycle"`, which raises the rate linearly
            for the first 10% of the steps and then decays it by a cosine.
        warmup: A `Warmup`, a dict of its options, the name of its objective, or `None` (`"none"`).
        holdout: The fraction of rows held out for early stopping if `fit` gets no `validation`.
            `"auto"` is 0.1, or 0 for linear encoders with `n_samples >= 10 * n_features`.
        patience: Stop after this many epochs without a lower validation loss. `"auto"` is
            `max(10, epochs // 3)`; `None` never stops early. The best weights are always restored.
            Without validation rows, a number applies to the training loss.
        monitor: A function that is called after each epoch with a fitted estimator for the current
            weights, and returns a score; higher is better. It replaces the validation loss for
            `patience` and for selecting the best weights.
        precision: The networks' floating-point type. `"auto"` is bfloat16 for large networks on
            hardware that supports it natively, and float32 otherwise.
        cuda_graph: Replay each step's forward and backward pass as a CUDA graph. `"auto"` does so
            where it is safe, and `True` raises `ValueError` where it is not.
    """

    epochs: PositiveInt | Auto = "auto"
    batch_size: PositiveInt | Auto = "auto"
    algorithm: str | Algorithm = "adamw"
    learning_rate: Positive | Auto | dict[str, NonNegative | Auto] = "auto"
    max_grad_norm: Positive | None = None
    momentum: Share = 0.9
    weight_decay: NonNegative | Auto = "auto"
    schedule: Literal["one_cycle", "cosine", "constant"] = "one_cycle"
    warmup: Warmup | None = None
    holdout: Share | Auto = "auto"
    patience: PositiveInt | Auto | None = "auto"
    monitor: Callable[[Any], float] | None = None
    precision: Precision = "auto"
    cuda_graph: bool | Auto = False

    @field_validator("algorithm")
    @classmethod
    def _check_algorithm(cls, value: str | Algorithm) -> str | Algorithm:
        find_algorithm(value)
        return value

    @field_validator("warmup", mode="before")
    @classmethod
    def _parse_warmup(cls, value: Any) -> Any:
        if value == "none":  # TOML has no None
            return None
        return {"objective": value} if isinstance(value, str | Objective) else value

    @abstractmethod
    def get_default_batch_size(self, problem: Problem) -> int:
        """Return the value of `batch_size="auto"`."""

    def get_batch_size(self, problem: Problem) -> int:
        """Return `batch_size`, with `"auto"` resolved."""
        if self.batch_size != "auto":
            return self.batch_size
        if loader_batch_size := get_loader_batch_size(problem.rows):
            return loader_batch_size
        fraction = problem.count_usable_rows(problem.rows) / len(problem.rows)
        fraction = max(fraction, 1 / _MAX_BATCH_GROWTH)
        return round(self.get_default_batch_size(problem) / fraction)

    def build_training_terms(self, problem: Problem) -> list[Term]:
        """Build the terms that are minimized after the warm-up."""
        return problem.terms

    def build_warmup_terms(self, problem: Problem) -> list[Term]:
        """Build the warm-up's terms. There are none if it is optional and does not apply."""
        if self.warmup is None:
            return []
        objective, layout = self.warmup.objective, problem.layout
        # A `group` that was given for the splits, such as a site, must not define the positives.
        side = {
            name: size for name, size in layout.side.items() if name in objective.side_columns()
        }
        try:
            return build_terms([objective], replace(layout, side=side))
        except ValueError:
            if self.warmup.required:
                raise
            return []

    def build_algorithm(self, problem: Problem, terms: list[Term]) -> torch.optim.Optimizer:
        """Build the torch optimizer for the network and any further parameters of `terms`."""
        return build_torch_optimizer(
            find_algorithm(self.algorithm),
            build_parameter_groups(problem.layout, problem.terms + terms, self.learning_rate),
            self.momentum if "momentum" in self.model_fields_set else None,
            None if self.weight_decay == "auto" else self.weight_decay,
        )

    def check(self, problem: Problem) -> None:
        """Raise `ValueError` if `batch_size` or the algorithm's options do not suit `problem`."""
        terms = self.build_training_terms(problem) + self.build_warmup_terms(problem)
        self.build_algorithm(problem, terms)
        for term in terms:
            batch_size = term.batch_size or self.get_batch_size(problem)
            fraction = compute_usable_fraction(term, problem.layout, problem.rows)
            if fraction and batch_size < (min_size := math.ceil(term.loss.min_rows / fraction)):
                noi = ", or the optimizer 'noi', which works with small batches"
                raise ValueError(
                    f"A batch of {batch_size} rows is too small for the objective {term.name}. Use "
                    f"a larger batch_size, of {min_size} at the very least"
                    f"{noi * (term.loss.splittable and term.loss.min_rows > 2)}."
                )

    def run(self, problem: Problem) -> Result:
        """Train the network of `problem` in place, and return the history."""
        problem.hold_out(self.holdout)
        problem.prepare(self.precision)
        stepper = _MinibatchStepper(problem, self)
        has_criterion = problem.heldout is not None or self.monitor is not None
        default_patience = max(10, stepper.epochs // 3) if has_criterion else None
        patience = default_patience if self.patience == "auto" else self.patience
        return Run(stepper, stepper.epochs, patience, self.monitor).train()


class _MinibatchStepper(Stepper):
    def __init__(self, problem: Problem, options: Minibatch) -> None:
        super().__init__(problem)
        self.options = options
        self.validation_batch_size = batch_size = options.get_batch_size(problem)
        terms, warmup = options.build_training_terms(problem), options.build_warmup_terms(problem)
        # Sample max(term.batch_size) rows per step; a term with a smaller batch_size uses a prefix.
        self.rows_per_step = max(term.batch_size or batch_size for term in terms + warmup)
        self.terms, self.warmup_terms = (
            [_resolve_batch_size(term, batch_size, self.rows_per_step) for term in group]
            for group in (terms, warmup)
        )
        self.steps_per_epoch = max(1, len(problem.training) // self.rows_per_step)
        auto_epochs = max(_MIN_EPOCHS, math.ceil(_MIN_STEPS / self.steps_per_epoch))
        self.epochs = auto_epochs if options.epochs == "auto" else options.epochs
        warmup_fraction = options.warmup.fraction if options.warmup and warmup else 0
        self.warmup_epochs = min(round(warmup_fraction * self.epochs), self.epochs - 1)
        self.losses = nn.ModuleList(term.loss for term in terms + warmup).to(problem.device)
        self.parameters = problem.parameters(terms + warmup)
        self.optimizer = options.build_algorithm(problem, terms + warmup)
        self.initial_state = deepcopy(self.optimizer.state_dict())
        self.graph = self._build_graph() if options.cuda_graph else None

    def train_epoch(self, epoch: int) -> dict[str, float]:
        terms = self.warmup_terms if epoch <= self.warmup_epochs else self.terms
        if self.warmup_epochs and epoch == self.warmup_epochs + 1:
            # The warm-up's gradients had another scale. Adagrad needs its initial state back.
            self.optimizer.load_state_dict(self.initial_state)
        compute_losses: GradientFunction = self.graph or self.compute_gradient_tensors
        first_step, step_losses = (epoch - 1) * self.steps_per_epoch, []
        for step, batch in enumerate(self.problem.batches(self.rows_per_step), first_step):
            for group in self.optimizer.param_groups:
                group["lr"] = group["initial_lr"] * self._compute_rate_factor(step)
            losses = compute_losses(batch, terms)
            step_losses.append(torch.stack(list(losses.values())))
            if self.problem.device.type == "cpu" and not losses["loss"].isfinite():
                break  # a GPU would have to wait for this test, so it finishes the epoch
            if self.options.max_grad_norm is not None:
                nn.utils.clip_grad_norm_(self.parameters, self.options.max_grad_norm)
            self.optimizer.step()
        self.optimizer.zero_grad()  # also of the warm-up's parameters, which later terms omit
        values = torch.stack(step_losses).cpu()
        if len(failed_steps := values[:, 0].isfinite().logical_not().nonzero()):
            step = first_step + int(failed_steps[0]) + 1
            raise make_divergence_error(f"step {step} (epoch {epoch})")
        return dict(zip(losses, values.mean(0).tolist(), strict=True))

    def state_dict(self) -> dict[str, Any]:
        losses = dict(self.losses.state_dict())
        return super().state_dict() | {"losses": losses, "warmup_epochs": self.warmup_epochs}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.losses.load_state_dict(state["losses"])
        self.warmup_epochs = state["warmup_epochs"]  # a run with more epochs does not repeat it

    def _build_graph(self) -> GraphedGradient | None:
        terms = self.terms + self.warmup_terms
        if not (obstacle := find_capture_obstacle(self.problem, terms, self.steps_per_epoch)):
            return GraphedGradient(self.compute_gradient_tensors, self.parameters)
        if self.options.cuda_graph != "auto":
            raise ValueError(f"cuda_graph=True is not possible, since {obstacle}. Use 'auto'.")
        return None

    def _compute_rate_factor(self, step: int) -> float:
        """Compute the schedule's learning rate at `step`, as a fraction of the peak rate."""
        if self.options.schedule == "constant":
            return 1.0
        progress = (step + 0.5) / (self.epochs * self.steps_per_epoch)
        ramp = _RAMP_FRACTION if self.options.schedule == "one_cycle" else 0
        if progress < ramp:
            return progress / ramp
        return (1 + math.cos(math.pi * (progress - ramp) / (1 - ramp))) / 2


def _resolve_batch_size(term: Term, default: int, rows_per_step: int) -> Term:
    """Set the term's `batch_size`, to `None` if it uses every row of a step."""
    batch_size = term.batch_size or default
    return replace(term, batch_size=batch_size if batch_size < rows_per_step else None)
