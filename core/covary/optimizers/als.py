"""Alternating least squares."""

import math
from collections.abc import Callable
from typing import Any

from pydantic import PositiveInt

from covary.base.parts import Optimizer, Result
from covary.base.spec import Auto, NonNegative
from covary.solvers.protocols import SupportsALS, Sweep
from covary.solvers.whitening import Factors, Whitened
from covary.training.problem import Problem

# Starts are compared after this many sweeps, and only the best continues: by then a poor local
# optimum is visible, and the slow final phase of convergence has not begun.
_TRIAL_SWEEPS = 10
# Selecting a ridge needs only approximate solutions, from one start.
_SEARCH_SWEEPS = 10
_SEARCH_TOLERANCE = 1e-5  # for comparing ridges, if the objective has no local optima
# Values that differ by less than this fraction differ by rounding error.
_TIE_TOLERANCE = 1e-10


class ALS(Optimizer):
    """Updates one view at a time, on encoders that need no training.

    Args:
        sweeps: The maximum number of rounds of updates.
        tolerance: Stop once a sweep changes the fit by less than this fraction. `"auto"` is 1e-6
            if the objective has local optima, and 1e-13 if it has none and sweeps are cheap.
        restarts: The number of starts to try, if the objective has local optima.
        momentum: Begin each sweep further along the last step, which cuts the sweeps of a tensor
            decomposition about threefold. `"auto"` does so if the objective has local optima.
    """

    trains = False
    requires = (SupportsALS,)
    sweeps: PositiveInt = 2000
    tolerance: NonNegative | Auto = "auto"
    restarts: PositiveInt = 4
    momentum: bool | Auto = "auto"

    def run(self, problem: Problem) -> Result:
        """Fit the head."""
        solver = ALSSolver(self, problem.terms[0].loss)
        problem.solve(problem.terms[0].loss, solver)
        return solver.result


class ALSSolver:
    """The head solver of a `SupportsALS` loss. `result` describes its latest solution."""

    def __init__(self, options: ALS, loss: Any) -> None:
        self.options, self.loss = options, loss

    def __call__(self, whitened: Whitened, n_components: int) -> Factors:
        """Compute the directions."""
        self.result, self.approximate = Result(converged=True), whitened.approximate
        return self.loss.alternate(whitened, n_components, self._run_sweeps)

    def _run_sweeps(
        self,
        start: Callable[[int], Factors],
        sweep: Sweep,
        restart: bool,
        finish: Sweep | None = None,
    ) -> Factors:
        options, tolerance = self.options, self.options.tolerance
        if tolerance == "auto":
            tolerance = 1e-6 if restart else 1e-13
        start_count, max_sweeps = options.restarts if restart else 1, options.sweeps
        if self.approximate and restart:
            start_count, max_sweeps = 1, min(max_sweeps, _SEARCH_SWEEPS)
        elif self.approximate:
            tolerance = max(tolerance, _SEARCH_TOLERANCE)
        momentum = restart if options.momentum == "auto" else options.momentum
        trials = [_ALSState(start(i), sweep, tolerance, momentum) for i in range(start_count)]
        for trial in trials:
            trial.run_sweeps(min(_TRIAL_SWEEPS, max_sweeps))
        # Among tied starts the first wins, so that rounding error does not decide.
        highest = max(trial.values[-1] for trial in trials)
        best = next(t for t in trials if t.values[-1] >= highest - _TIE_TOLERANCE * abs(highest))
        best.run_sweeps(max_sweeps)
        if finish is not None and not self.approximate:
            best = _ALSState(best.factors, finish, tolerance, momentum)
            best.run_sweeps(max_sweeps)
        history = self.result.history
        history += [{"epoch": i, "loss": -v} for i, v in enumerate(best.values, len(history) + 1)]
        if not best.converged:
            self.result = Result(f"not converged after {len(best.values)} sweeps", history, False)
        return best.factors


class _ALSState:
    """The sweeps from one start.

    With momentum, each sweep begins beyond the last solution, along the last step. If that does
    not improve the value it is discarded, and only a plain sweep can show convergence.
    """

    def __init__(self, factors: Factors, sweep: Sweep, tolerance: float, momentum: bool) -> None:
        self.factors = self.previous_factors = factors
        self.sweep, self.tolerance, self.momentum = sweep, tolerance, momentum
        self.values: list[float] = []
        self.improvement_count = 0  # consecutive sweeps that have improved the value
        self.converged = False

    def run_sweeps(self, max_sweeps: int) -> None:
        while not self.converged and len(self.values) < max_sweeps:
            previous = self.values[-1] if self.values else -math.inf
            # The first step, away from the start, shows no trend.
            step = 1 - 1 / self.improvement_count if self.momentum and self.improvement_count else 0
            pairs = zip(self.factors, self.previous_factors, strict=True)
            factors, value = self.sweep(
                [a.lerp(b, -step) for a, b in pairs] if step else self.factors
            )
            if not math.isfinite(value):
                raise ValueError(
                    f"Sweep {len(self.values) + 1} of als gave a fit of {value}. Use scale=True, "
                    "or give the objective a larger ridge."
                )
            if step and value < previous:
                factors, value = self.factors, previous
            is_stationary = abs(value - previous) <= self.tolerance * abs(value)
            self.previous_factors, self.factors = self.factors, factors
            self.values.append(value)
            self.improvement_count = 0 if is_stationary else self.improvement_count + 1
            self.converged = is_stationary and not step
