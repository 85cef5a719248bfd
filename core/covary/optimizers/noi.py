"""Nonlinear orthogonal iterations, and their generalization to any loss of means."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from covary.base.capabilities import SupportsNOI
from covary.base.loss import Batch, Loss, Stats, Term
from covary.base.spec import Auto, Share
from covary.optimizers.minibatch import Minibatch
from covary.training.incomplete_rows import compute_usable_fraction, mask_terms
from covary.training.problem import Problem

_DEFAULT_MEMORY = 0.9
# `memory="auto"`: the running means span this many rows, and this many times a loss's `min_rows`.
_MIN_WINDOW_ROWS, _WINDOW_FACTOR = 200, 5


class NOI(Minibatch):
    """Nonlinear orthogonal iterations (Wang, Arora, Livescu and Srebro 2015).

    Covariances are running means, so batches may be small: `batch_size="auto"` is 100. For `cca`,
    each view's codes are regressed on the other view's whitened codes, as in the paper. Any other
    loss of means over rows is differentiated at the running means of its statistics. A term that
    compares the rows of a batch, such as `infonce`, has no such means and is added unchanged.

    Args:
        memory: ρ, the decay factor of the running means. `"auto"` is 0.9. Except for the
            regression of `cca`, it is raised until `batch_size / (1 − ρ)` is 200 rows, or five per
            dimension of the widest code.
    """

    memory: Share | Auto = "auto"

    def get_default_batch_size(self, problem: Problem) -> int:
        """Return 100, since running covariances allow small batches."""
        return 100

    def check(self, problem: Problem) -> None:
        """Raise `ValueError` unless a term is a function of means, or has a regression form."""
        terms = [term for term in problem.terms if term.weight]
        if not any(term.loss.splittable or isinstance(term.loss, SupportsNOI) for term in terms):
            raise ValueError(
                f"The optimizer noi keeps running means over rows, and the objective "
                f"{terms[0].name} is not a function of such means: a row's contribution depends "
                "on the other rows of its batch. Use the optimizer 'stochastic' or 'lbfgs'."
            )
        super().check(problem)

    def build_training_terms(self, problem: Problem) -> list[Term]:
        """Replace each loss by its regression form, or else evaluate it at running means."""
        return [self._build_running_term(term, problem) for term in problem.terms]

    def _build_running_term(self, term: Term, problem: Problem) -> Term:
        memory = _DEFAULT_MEMORY if self.memory == "auto" else self.memory
        if isinstance(term.loss, SupportsNOI) and (loss := term.loss.regression(memory)):
            return replace(term, loss=loss)
        if not term.loss.splittable or type(term.loss).value is Loss.value:
            return term  # the default `value` is a sum, whose gradient is the same at any means
        fraction = compute_usable_fraction(term, problem.layout, problem.rows) or 1.0
        row_count = fraction * (term.batch_size or self.get_batch_size(problem))
        min_rows = term.loss.min_rows
        if self.memory == "auto":
            memory = max(memory, 1 - row_count / max(_MIN_WINDOW_ROWS, _WINDOW_FACTOR * min_rows))
        elif row_count / (1 - memory) < min_rows:
            raise ValueError(
                f"With memory={memory}, the running means span {row_count / (1 - memory):.0f} "
                f"rows, and the objective {term.name} needs {min_rows}. Use memory='auto'."
            )
        (term,) = mask_terms([term], problem.layout, problem.rows)
        return replace(term, loss=_RunningMeanLoss(term.loss, memory, 2 * min_rows // row_count))


class _RunningMeanLoss(Loss):
    """A loss at running means of its statistics, with the gradient taken through the batch's.

    Args:
        loss: A splittable loss.
        memory: The decay factor.
        idle_steps: The number of initial steps that only accumulate the means, until a covariance
            among them is no longer singular.
    """

    def __init__(self, loss: Loss, memory: float, idle_steps: float) -> None:
        super().__init__()
        self.loss, self.memory, self.idle_steps = loss, memory, idle_steps
        self.min_rows = min(loss.min_rows, 2)
        self.means: Stats = {}
        self.step_count = 0

    def statistics(self, batch: Batch) -> Stats:
        # A row has the weight in the means that it would have in a batch of this size.
        whole = round(batch.n_pooled / (1 - self.memory))
        return self.loss.statistics(replace(batch, whole=whole))

    def value(self, stats: Stats) -> Tensor:
        self.step_count += 1  # `value` is called once in a step, however many chunks it has
        rate = max(1 - self.memory, 1 / self.step_count)  # the first batches are averaged equally
        for key, mean in stats.items():
            self.means[key] = self.means.get(key, mean).to(mean).lerp(mean, rate).detach()
        if self.step_count <= self.idle_steps:
            return super().value({key: 0 * mean.sum() for key, mean in stats.items()})
        return self.loss.value({k: self.means[k] + (s - s.detach()) for k, s in stats.items()})

    def get_extra_state(self) -> dict[str, Any]:
        return {"means": self.means, "step_count": self.step_count}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.means, self.step_count = state["means"], state["step_count"]
