"""Regularised generalised canonical correlation analysis."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from covary import Method, PerView, Ridge


class RGCCA(Method):
    """Regularised generalised CCA: maximises covariances between selected pairs of views.

    Maximises Σⱼₖ cⱼₖ·g(cov(Xⱼaⱼ, Xₖaₖ)) subject to (1 − τⱼ)·var(Xⱼaⱼ) + τⱼ‖aⱼ‖² = 1 (Tenenhaus and
    Tenenhaus 2011). Each view is deflated by its code before the next component, so its codes are
    uncorrelated, up to its rank. As in every method, components are then sorted by their mean
    correlation over all pairs of views, connected or not.

    `Method` describes the other arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        connections: c. A symmetric matrix in the views' order, with a zero diagonal; or by name, as
            in `{"a": ["b", "c"]}` or `{"a": {"b": 1, "c": 0.5}}`. `None` connects every pair or,
            with `supervised`, each view to the labels only.
        scheme: g is x for `"horst"`, x² for `"factorial"` and |x| for `"centroid"`.
        ridge: τ/(1 − τ), so 0 maximises correlations, and `float("inf")` covariances. `"auto"` is 0
            if `n_samples >= 3 * n_features`, and is otherwise selected on held-out rows.
            `"optimal"` is Schäfer and Strimmer's (2005) estimate of τ from the view's correlations.
        n_variables: How many variables each component selects from a view, with τ = 1 (Tenenhaus
            et al. 2014): `None` for all, a count, `"auto"` for the count with the highest held-out
            correlation, or a dict by view of those or of lists with a count for each component.
            Components then stay in their order of extraction.
        block_scaling: Divide each view's covariance by its trace (`"inertia"`) or by its largest
            `"eigenvalue"`, so that a wide view does not dominate. `ridge` applies after that.
        supervised: Add a last block, named `"label"`, from the classes in `y`. Only `fit` needs
            them. Components beyond the labels' rank maximise the covariance between views.
        tolerance: Stop when no unit direction changes by more than this in a sweep.
        sweeps: The maximum number of sweeps per component.
        output: What `transform` returns. The default, `"concat"`, concatenates all views' codes.

    Attributes:
        criterion_: The maximised sum for each component, shape (n_components,).
        tau_: By view, τ.

    Example:
        >>> import numpy as np
        >>> shared, *noise = np.random.default_rng(0).normal(size=(4, 500, 3))
        >>> views = {name: shared + e / 3 for name, e in zip(["dna", "rna", "protein"], noise)}
        >>> RGCCA(2, connections={"rna": ["dna", "protein"]}).fit(views).correlations_.round(1)
        array([0.9, 0.9])
    """

    connections: Any = None
    scheme: Literal["horst", "factorial", "centroid"] = "factorial"
    ridge: PerView[Ridge | Literal["optimal"]] = "auto"
    n_variables: Any = None
    block_scaling: Literal["none", "inertia", "eigenvalue"] = "none"
    supervised: bool = False
    tolerance: float = 1e-8
    sweeps: int = 1000
    output: str = "concat"

    @property
    def criterion_(self) -> np.ndarray:
        """Σⱼₖ cⱼₖ·g(cov) over ordered pairs, by component; empty for a file that lacks it."""
        return np.array(self.losses_["rgcca"].criterion.tolist())

    @property
    def tau_(self) -> dict[str, float]:
        """By view, the shrinkage τ = ridge / (1 + ridge)."""
        return {view: 1 - 1 / (1 + ridge) for view, ridge in self.ridge_.items()}

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        names: tuple[str, ...] = (
            "connections",
            "scheme",
            "ridge",
            "n_variables",
            "block_scaling",
            "supervised",
        )
        names += ("tolerance", "sweeps")
        return {
            "encoders": "identity",
            "objective": {"rgcca": {name: getattr(self, name) for name in names}},
            "optimizer": "exact",
        }
