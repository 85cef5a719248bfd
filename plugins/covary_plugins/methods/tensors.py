"""The base class with the options that the tensor methods share."""

from collections.abc import Sequence
from typing import Any, Literal

from covary import Method, PerView, Ridge
from covary.specs import Auto


class TensorMethod(Method):
    """Base class of methods that solve the objective `tensor` with the optimizer `als`.

    Args:
        ridge: Added to the diagonal of each view's 1/N covariance after scaling. `"auto"` is
            selected on held-out rows.
        solver: `"joint"` fits all components at once by alternating least squares. `"power"` uses
            the higher-order power method with deflation.
        restarts: The number of initialisations to try. `"auto"` is 4 for `"power"`, and 2 for
            `"joint"`, which initialises by pruning a larger decomposition.
        sweeps: The maximum number of sweeps over the views. `converged_` is `False` if it is
            reached.
        tolerance: The stopping tolerance of the optimizer `als`.
        output: What `transform` returns. The default, `"concat"`, concatenates all views' codes.
    """

    ridge: PerView[Ridge] = "auto"
    solver: Literal["joint", "power"] = "joint"
    restarts: int | Auto = "auto"
    sweeps: int = 2000
    tolerance: float | Auto = "auto"
    output: str = "concat"

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        default_restarts = 2 if self.solver == "joint" else 4
        return {
            "objective": {"tensor": {"ridge": self.ridge, "solver": self.solver}},
            "optimizer": {
                "name": "als",
                "restarts": default_restarts if self.restarts == "auto" else self.restarts,
                "sweeps": self.sweeps,
                "tolerance": self.tolerance,
            },
        }
