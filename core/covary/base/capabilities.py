"""Optional interfaces of losses and encoder modules. Those of solvers are in `solvers`."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

from torch import Tensor

from covary.base.loss import Loss


@runtime_checkable
class SupportsComponentScore(Protocol):
    """A loss with its own score for a component, in place of the pairwise correlation.

    The score orders the components, and selects settings on held-out rows.

    Attributes:
        ridge_grid: The candidates for `ridge="auto"`, as multiples of a view's mean eigenvalue.
    """

    ridge_grid: Sequence[float]

    def merit(self, codes: Sequence[Tensor], weights: Tensor, /) -> Tensor:
        """Score each component; higher is better.

        Args:
            codes: Each view's standardized codes, shape (n_rows, n_components).
            weights: The rows' weights, which sum to 1.

        Returns:
            Shape (n_components,).
        """


@runtime_checkable
class SupportsNOI(Protocol):
    """A loss that can be trained as a regression on running targets, which `noi` then uses."""

    def regression(self, memory: float) -> Loss | None:
        """Create that loss, or `None` if it does not apply. `memory` is the weight of the past."""


@runtime_checkable
class SupportsDecoding(Protocol):
    """A loss that trains a decoder from some views' outputs to another view."""

    def decode(self, outputs: dict[str, Tensor], view: str) -> Tensor | None:
        """Return the scaled rows of `view`, or `None` if no decoder takes these outputs to it."""


@runtime_checkable
class SupportsPosterior(Protocol):
    """A generative model of the columns, whose codes estimate one latent variable z.

    With `identity` encoders, `output="mean"` gives `infer`, and `predict` and `inverse_transform`
    use `generate`. The loss sets `unit_variance = False`, and implements `align_components`.
    """

    def infer(self, rows: Mapping[str, Tensor]) -> Tensor:
        """Compute E[z] from flat, scaled float64 rows of any views, with NaN where missing."""

    def generate(self, codes: Tensor, view: str) -> Tensor:
        """Compute the expected flat, scaled rows of `view`, given z."""


@runtime_checkable
class KernelFeatureMap(Protocol):
    """An encoder module whose features are k(x, landmarks)·U⁻¹, where K = UᵀU.

    A closed-form fit moves U into the head, and a large one never applies it to the rows.

    Attributes:
        exact: Whether the landmarks are all the training rows, in their order.
        exposed: Whether `expose` has been called.
    """

    exact: bool
    exposed: bool

    def kernel_matrix(self) -> Tensor:
        """Compute K, the kernel among the landmarks."""

    def kernel_factor(self) -> Tensor:
        """Return U, its upper triangular Cholesky factor."""

    def compute_basis(self, rows: Tensor) -> Tensor:
        """Compute k(rows, landmarks) for flat, scaled rows."""

    def expose(self) -> None:
        """Make the module return k(x, landmarks) itself from now on."""
