"""The objective of regularised generalised CCA."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from covary import Features, Layout, Loss, Moments, Objective, Result, per_view
from covary.capabilities import Projection
from covary.numerics import Eigendecomposition, gram, principal_axes, require_apart
from covary.specs import Auto, PerView, Positive
from covary_plugins.objectives.block_ascent import (
    APPROXIMATE_TOLERANCE,
    BlockAscent,
    Scheme,
    compute_criterion,
)
from covary_plugins.objectives.connections import Connections, build_connection_matrix
from covary_plugins.objectives.covariance_factors import (
    LABEL,
    append_label_block,
    check_label_block,
    compute_factors,
    is_tall,
)
from covary_plugins.objectives.sparse_ascent import SparseAscent, SparseComponents
from covary_plugins.objectives.variable_counts import VariableCounts, make_count_candidates

type Shrinkage = Annotated[float, Field(ge=0)] | Auto | Literal["optimal"]  # it may be infinite
type BlockScaling = Literal["none", "inertia", "eigenvalue"]

# Multiples of a view's mean eigenvalue, in descending order so that ties pick the largest.
_RIDGE_GRID = np.logspace(3, -3, 7).tolist()
_CANDIDATE_SWEEPS = 30


class RGCCA(Objective):
    """Maximises covariances between selected pairs of views, with shrinkage for each view.

    Each component maximises Σⱼₖ cⱼₖ·g(cov(Xⱼaⱼ, Xₖaₖ)) subject to (1 − τⱼ)·var(Xⱼaⱼ) + τⱼ‖aⱼ‖² = 1.

    Tenenhaus and Tenenhaus 2011. Each view is regressed on its code before the next component.

    Args:
        connections: c. A symmetric matrix in the views' order, with a zero diagonal; or by name, as
            in `{"a": ["b", "c"]}` or `{"a": {"b": 1, "c": 0.5}}`. `None` connects every pair or,
            with `supervised`, each view to the labels alone.
        scheme: g is x for `"horst"`, x² for `"factorial"` and |x| for `"centroid"`.
        ridge: τ/(1 − τ). So 0 maximises correlations, and `float("inf")` covariances.
            `"optimal"` is Schäfer and Strimmer's estimate of τ.
        n_variables: The number of variables that each component selects; `None` is all.
        block_scaling: Divide each view's covariance by its trace (`"inertia"`) or by its largest
            `"eigenvalue"`.
        supervised: Add a last block, named `"label"`, of the classes' indicators, with τ = 0.
        tolerance: Stop when no unit direction changes by more than this in a sweep.
        sweeps: The maximum number of sweeps per component.
    """

    connections: Connections | None = None
    scheme: Scheme = "factorial"
    ridge: PerView[Shrinkage] = "auto"
    n_variables: VariableCounts = None
    block_scaling: BlockScaling = "none"
    supervised: bool = False
    tolerance: Positive = 1e-8
    sweeps: PositiveInt = 1000

    def side_columns(self) -> tuple[str, ...]:
        """Return the side columns that the objective reads: `label` if `supervised`."""
        return (LABEL,) * self.supervised

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        blocks = [*layout.widths, *self.side_columns()]
        if self.supervised:
            check_label_block(layout)
        requested = self.connections
        if requested is None:
            requested = (
                {LABEL: blocks[:-1]} if self.supervised else (1 - np.eye(len(blocks))).tolist()
            )
        matrix = build_connection_matrix(requested, blocks)
        if isolated := [name for name, row in zip(blocks, matrix, strict=True) if not row.any()]:
            raise ValueError(
                f"connections joins {isolated[0]!r} to nothing. Join it, or leave it out."
            )
        return (_DenseLoss if self.n_variables is None else _SparseLoss)(self, layout, matrix)


class _RGCCALoss(Loss):
    """What the dense and the sparse model have in common."""

    connections: list[tuple[str, str]]
    criterion: Tensor  # by component

    def __init__(self, options: RGCCA, layout: Layout, connection_matrix: np.ndarray) -> None:
        super().__init__()
        self.options, self.connection_matrix = options, connection_matrix
        pairs = combinations(enumerate([*layout.widths, *options.side_columns()]), 2)
        self.connections = [(a, b) for (i, a), (j, b) in pairs if connection_matrix[i, j]]
        self.class_count = layout.side[LABEL] if options.supervised else 0
        self.requested_ridges = per_view(options.ridge, list(layout.widths), "ridge")
        self.register_buffer("criterion", torch.zeros(0, dtype=torch.float64))
        self.register_load_state_dict_pre_hook(_add_missing_criterion)

    def align_components(self, order: Tensor, signs: Tensor) -> None:
        if len(self.criterion):
            self.criterion = self.criterion[order]

    def _compute_block_variance(self, variances: Tensor) -> float:
        """Return what a view's covariance is divided by, given its eigenvalues."""
        if self.options.block_scaling == "none" or not len(variances):
            return 1.0
        return float(
            variances.sum() if self.options.block_scaling == "inertia" else variances.max()
        )

    def _make_result(self, converged: bool) -> Result:
        message = "converged" if converged else f"not converged after {self.options.sweeps} sweeps"
        return Result(message, converged=converged)


class _DenseLoss(_RGCCALoss):
    """Solves along each view's principal axes, and selects the ridge on held-out rows."""

    def __init__(self, options: RGCCA, layout: Layout, connection_matrix: np.ndarray) -> None:
        super().__init__(options, layout, connection_matrix)
        self.n_rows = layout.n_rows
        # The optimal τ depends on the columns themselves, so the core must not rotate them.
        self.rotation_invariant = "optimal" not in self.requested_ridges.values()
        self.needs_moments = self.rotation_invariant or is_tall(layout)
        is_tuned = "auto" in self.requested_ridges.values() and not layout.is_textbook
        self.ridge_multiples = _RIDGE_GRID if is_tuned else [0.0]
        self.n_candidates, self.ridge_multiple = len(self.ridge_multiples), self.ridge_multiples[0]

    def candidates(self, features: Features, n_components: int) -> Iterator[Projection]:
        blocks, rotated, ascent = self._prepare_solver(features)
        approximate = replace(ascent, tolerance=APPROXIMATE_TOLERANCE, max_sweeps=_CANDIDATE_SWEEPS)
        requested = self._estimate_optimal_ridges(features)
        return (
            self._solve_components(blocks, rotated, approximate, requested, multiple, n_components)
            for multiple in self.ridge_multiples
        )

    def choose(self, scores: Tensor, errors: Tensor) -> int:
        self.ridge_multiple = self.ridge_multiples[best_index := int(scores.argmax())]
        return best_index

    def project(self, features: Features, n_components: int) -> Projection:
        blocks, rotated, ascent = self._prepare_solver(features)
        ranks = blocks.ranks
        unregularized = {view: rank for view, rank in ranks.items() if self._is_unregularized(view)}
        connected_pairs = [pair for pair in self.connections if set(pair) <= unregularized.keys()]
        require_apart(unregularized, self.n_rows, connected_pairs)
        requested = self._estimate_optimal_ridges(features)
        return self._solve_components(
            blocks, rotated, ascent, requested, self.ridge_multiple, n_components
        )

    def _is_unregularized(self, view: str) -> bool:
        ridge = self.requested_ridges.get(view, 0)
        return bool(ridge == 0 or (ridge == "auto" and not self.ridge_multiple))

    def _estimate_optimal_ridges(self, features: Features) -> dict[str, Any]:
        return {
            view: _estimate_optimal_ridge(features, view) if ridge == "optimal" else ridge
            for view, ridge in self.requested_ridges.items()
        }

    def _prepare_solver(
        self, features: Features
    ) -> tuple[Eigendecomposition, Moments, BlockAscent]:
        """Return the blocks' principal axes, the moments along them, and the solver."""
        row_spaces = {}
        if not self.needs_moments:
            for view, factor in zip(features.widths, compute_factors(features, False), strict=True):
                row_spaces[view] = torch.linalg.qr(factor.T).Q * factor.any(0)[:, None]
            features = features.apply_weights(row_spaces)
        moments = (
            append_label_block(features, self.class_count) if self.class_count else features.moments
        )
        blocks = Eigendecomposition(moments, [*filter(self._is_unregularized, moments.views)])
        rotated = moments.projected(blocks.axes)
        blocks.axes |= {view: basis @ blocks.axes[view] for view, basis in row_spaces.items()}
        ascent = BlockAscent(
            connections=moments.joint.new_tensor(self.connection_matrix),
            block_widths=list(blocks.ranks.values()),
            n_views=len(self.requested_ridges),
            scheme=self.options.scheme,
            tolerance=self.options.tolerance,
            max_sweeps=self.options.sweeps,
        )
        return blocks, rotated, ascent

    def _solve_components(
        self,
        blocks: Eigendecomposition,
        rotated: Moments,
        ascent: BlockAscent,
        requested_ridges: dict[str, Any],
        ridge_multiple: float,
        n_components: int,
    ) -> Projection:
        ridges, taus, block_scales = {}, [], []
        for view, variances in blocks.variances.items():
            divisor, ridge = self._compute_block_variance(variances), requested_ridges.get(view, 0)
            if ridge == "auto":
                ridge = ridge_multiple * float(variances.mean()) / divisor
            if view in requested_ridges:
                ridges[view] = ridge
            variance_weight = 1 / (1 + ridge)
            taus.append(1 - variance_weight)
            tau = variance_weight * ridge if variance_weight else 1
            block_scales.append((variance_weight * variances + tau * divisor).rsqrt())
        scales = torch.cat(block_scales)[:, None]
        joint = scales * rotated.joint * scales.T
        directions, converged = ascent.extract_components(joint, taus, n_components)
        parts = torch.block_diag(*(directions[span] for span in rotated.spans.values()))
        covariances = (parts.T @ joint @ parts).view((len(taus), n_components) * 2)
        covariances = covariances.diagonal(dim1=1, dim2=3).permute(2, 0, 1)
        self.criterion = compute_criterion(ascent.scheme, ascent.connections, covariances)
        weights = {v: blocks.axes[v] @ (scales * directions)[rotated.spans[v]] for v in ridges}
        return Projection(weights, ridges, self._make_result(converged))


class _SparseLoss(_RGCCALoss):
    """Solves with τ = 1 and soft thresholding, and selects any `"auto"` counts on held-out rows."""

    directions: Tensor  # all views' features × components

    def __init__(self, options: RGCCA, layout: Layout, connection_matrix: np.ndarray) -> None:
        super().__init__(options, layout, connection_matrix)
        if not set(self.requested_ridges.values()) <= {"auto", np.inf}:
            raise ValueError(
                f"n_variables needs τ = 1, not ridge={options.ridge!r}. Leave ridge='auto'."
            )
        self.widths, self.needs_moments = layout.widths, is_tall(layout)
        self.count_grid = make_count_candidates(
            options.n_variables, layout.widths, layout.n_components
        )
        self.n_candidates, self.counts = len(self.count_grid), self.count_grid[-1]
        self.ascent = SparseAscent(
            connection_matrix.tolist(), options.scheme, options.tolerance, options.sweeps
        )
        self.register_buffer("directions", torch.zeros(0, dtype=torch.float64))

    def candidates(self, features: Features, n_components: int) -> Iterator[Projection]:
        counts = self.count_grid[..., :n_components]
        solution = self._solve_components(features, counts, self.ascent.loosen_tolerance())
        return (Projection(self._name_weights(solution, index)) for index in range(len(counts)))

    def choose(self, scores: Tensor, errors: Tensor) -> int:
        best_index = int(scores.argmax()) if scores.any() else len(scores) - 1
        self.counts = self.count_grid[best_index]
        return best_index

    def project(self, features: Features, n_components: int) -> Projection:
        solution = self._solve_components(
            features, self.counts[None, :, :n_components], self.ascent
        )
        self.criterion = solution.criteria[0, 0]
        self.directions = torch.cat([each[0, 0].T for each in solution.directions])
        ridges, result = dict.fromkeys(self.widths, np.inf), self._make_result(solution.converged)
        return Projection(self._name_weights(solution, 0), ridges, result, is_ordered=True)

    def align_components(self, order: Tensor, signs: Tensor) -> None:
        self.directions = self.directions * signs

    def get_selection_weights(self, view: str) -> Tensor:
        return self.directions.split(list(self.widths.values()))[list(self.widths).index(view)]

    def _solve_components(
        self, features: Features, counts: Tensor, ascent: SparseAscent
    ) -> SparseComponents:
        factors = compute_factors(features, self.needs_moments, self.class_count)
        if self.options.block_scaling != "none":
            for index, factor in enumerate(factors[: len(self.widths)]):
                variance = self._compute_block_variance(torch.linalg.svdvals(factor).square())
                factors[index] = factor / (variance**0.5 or 1)
        if self.class_count:  # τ = 0 whitens the labels
            variances, axes = principal_axes(gram(factors[-1]))
            factors[-1] = factors[-1] @ axes * variances.rsqrt()
        return ascent.extract_components([factors], counts)

    def _name_weights(self, solution: SparseComponents, index: int) -> dict[str, Tensor]:
        return {v: w[0, index].T for v, w in zip(self.widths, solution.weights, strict=True)}


def _estimate_optimal_ridge(features: Features, view: str) -> float:
    """Compute τ/(1 − τ) for τ = Σ var(rᵢⱼ) / Σ rᵢⱼ² over i ≠ j (Schäfer and Strimmer 2005)."""
    observed = features.take(np.flatnonzero(features.rows.get_observed_mask(view).cpu()))
    weights, rows = observed.normalized_weights, observed.materialize_view(view)
    rows = rows - weights @ rows
    rows = rows * (weights @ rows.square()).rsqrt().nan_to_num(posinf=0)
    squares, factor = rows.square(), rows * weights.sqrt()[:, None]
    products = gram(factor if len(factor) > factor.shape[1] else factor.T)
    squared_correlations = float(products.square().sum() - (weights @ squares).square().sum())
    fourth_moments = float(weights @ (squares.sum(1).square() - squares.square().sum(1)))
    unit_count = observed.rows.units.compute_effective_count(weights.cpu().numpy())
    variance = max(fourth_moments - squared_correlations, 0) / max(unit_count - 1, 1)
    return (
        variance / (squared_correlations - variance) if squared_correlations > variance else np.inf
    )


def _add_missing_criterion(loss: _RGCCALoss, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Accept a model file that stores no criterion."""
    state.setdefault(f"{prefix}criterion", loss.criterion)
