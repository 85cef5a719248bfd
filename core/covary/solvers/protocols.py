"""The interfaces through which a loss defines a linear head."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from torch import Tensor

from covary.base.parts import Result
from covary.network.features import Features
from covary.solvers.whitening import Factors, Whitened

type Sweep = Callable[[Factors], tuple[Factors, float]]
"""One round of updates. It returns the new factors, and the value that is being maximized."""


class Iterate(Protocol):
    """Repeats a sweep to convergence from one or several starts, and returns the best factors."""

    def __call__(
        self,
        start: Callable[[int], Factors],
        sweep: Sweep,
        restart: bool,
        finish: Sweep | None = None,
    ) -> Factors:
        """Run the iteration.

        Args:
            start: Creates the initial factors of the start with this index.
            sweep: One round of updates.
            restart: Whether the objective has local optima, so that several starts are useful.
            finish: If `sweep` uses a sample of the rows, a sweep on all of them to continue with.
        """


@runtime_checkable
class SupportsClosedForm(Protocol):
    """A loss that is minimized in closed form by linear maps of the whitened views.

    The optimizer `exact` accepts it. The views are whitened with the loss's `ridges`.
    """

    def solve(self, whitened: Whitened, n_components: int) -> Factors:
        """Return each view's directions in whitened coordinates, shape (rank, n_components)."""


@runtime_checkable
class SupportsIterativeSolve(SupportsClosedForm, Protocol):
    """A closed form at which each view's codes are a multiple of a target's ridge regression.

    Views that are too large to decompose are then solved by iteration.
    """

    def targets(self, codes: Sequence[Tensor]) -> Sequence[Tensor]:
        """Compute each view's target from all views' codes, scaled as `solve` left them."""


@runtime_checkable
class SupportsALS(Protocol):
    """A loss whose maps of the whitened views are found by alternating updates, as in `als`."""

    def alternate(self, whitened: Whitened, n_components: int, iterate: Iterate) -> Factors:
        """Return each view's directions in whitened coordinates, by calling `iterate`."""


@dataclass(frozen=True)
class Projection:
    """The result of `SupportsProjection.project`.

    Attributes:
        weights: By view, shape (n_features, n_components), in float64. Component k's codes must
            correlate positively across views.
        ridges: The value of the estimator's `ridge_`.
        result: The source of `converged_` and `history_`; `None` for a closed form.
        is_ordered: Keep the components in this order, instead of sorting them.
    """

    weights: dict[str, Tensor]
    ridges: Mapping[str, float] = field(default_factory=dict)
    result: Result | None = None
    is_ordered: bool = False


@runtime_checkable
class SupportsProjection(Protocol):
    """A loss that computes its own weights from the unwhitened features. `exact` accepts it.

    The weights can be sparse, robust or probabilistic: the core only orders, signs and rescales
    them, so zeros stay exact. It requests no more components than the ranks allow. A constant
    column arrives as zeros. The loss needs no `statistics` unless it also trains encoders.

    `project` may first be called on folds; the last call is on all training rows. What it leaves
    in the loss's buffers, of any shape, is saved, and a preset reads it from `losses_`.

    A loss with `n_candidates > 1` selects a setting on held-out rows, through two more methods:

    - `candidates(features, n_components)` is called for each fold. It yields one `Projection` per
      setting, always in the same order.
    - `choose(scores, errors)` is then called once. It adopts one setting for `project` and
      returns its index. A score is the sum of held-out correlations (or of `merit`), and `errors`
      are their standard errors. If too few rows exist to hold any out, all are zero.

    A loss with a `fold_count` scores its own predictions instead. Before `project`, it receives
    `cross_validate(features, splits, n_components)` and returns a `Projection` for each `Split`,
    found without that split's validation rows. `splits` is empty if the rows are too few.
    """

    def project(self, features: Features, n_components: int) -> Projection:
        """Compute the weights from these rows."""
