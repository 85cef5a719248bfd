"""Sparse weights by alternating soft thresholding, batched over several variable counts.

Weights and codes are stored with one row per setting, so all settings share each matrix product.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from covary.numerics import gram, leading_eigenvectors, most_components, principal_axes
from covary_plugins.objectives.covariance import zero_within_view_blocks

TIE_TOLERANCE = 1e-9  # relative; duplicate columns are selected or dropped together
_RELATIVE_TOLERANCE = 1e-12  # a covariance below this fraction of a view's norm is zero
_EXTRA_DENSE_COMPONENTS = 2  # a sparse component may deflate any dense one
_EXTRA_COLUMNS = 50  # the working set has 2 * variable_count plus this many columns
_SWEEPS_PER_ROUND = 25  # on the working set, between sweeps over all columns


@dataclass(frozen=True)
class CovarianceFactor:
    """A matrix A, split by view, such that AᵀA is the joint covariance.

    A is `sqrt_weights`·`views` minus its projection on `mean_direction`. Weighting and centring the
    codes instead of the rows avoids copying wide views.
    """

    views: list[Tensor]
    sqrt_weights: Tensor  # square roots of the normalised row weights
    mean_direction: Tensor  # 1 × rows: `sqrt_weights`, or zeros if the data is already centred

    @classmethod
    def from_rows(cls, views: list[Tensor], row_weights: Tensor) -> "CovarianceFactor":
        """Wrap the views' rows, given normalised row weights."""
        return cls(views, row_weights.sqrt(), row_weights.sqrt()[None])

    @classmethod
    def from_covariance(cls, joint: Tensor, widths: list[int]) -> "CovarianceFactor":
        """Factorise a joint covariance, giving at most as many rows as columns."""
        factor, failed = torch.linalg.cholesky_ex(joint, upper=True)
        if failed:
            factor = _compute_matrix_root(joint).T * (joint.diagonal() > 0)
        views = [view.contiguous() for view in factor.split(widths, dim=1)]
        return cls(views, factor.new_ones(len(factor)), factor.new_zeros(1, len(factor)))

    def compute_reduced_views(self) -> list[Tensor]:
        """Return each view weighted, centred and, if wide, rotated into its row space."""
        views = [_compute_matrix_root(gram(v.T)) if v.shape[1] > len(v) else v for v in self.views]
        return [self.weight_and_center(view) for view in views]

    def weight_and_center(self, view: Tensor) -> Tensor:
        """Return a view's block of A."""
        view = self.sqrt_weights[:, None] * view
        return view - self.mean_direction.T @ (self.mean_direction @ view)


def solve_sparse_weights(
    data: CovarianceFactor,
    variable_counts: Tensor,
    ridges: Sequence[float] | None,
    n_components: int,
    tolerance: float,
    max_sweeps: int,
    initial_weights: Sequence[Tensor] | None = None,
) -> tuple[list[Tensor], bool]:
    """Return each view's weights (settings × columns × components), and whether all converged.

    `variable_counts` has shape settings × views. With `ridges`, the update is an elastic net's.
    `initial_weights` has the shapes of the result. The default start is the dense PLS solution.
    """
    reduced_views = data.compute_reduced_views()
    dense_codes = _compute_dense_codes(reduced_views, n_components)
    view_norms = [float(view.norm()) for view in reduced_views]
    previous_codes = [
        data.mean_direction.expand(len(variable_counts), 1, -1) for _ in reduced_views
    ]
    component_weights, converged = [], True
    for component in range(n_components):
        states = []
        initial_codes = _initialize_codes(dense_codes, previous_codes)
        for m, (rows, code) in enumerate(zip(data.views, initial_codes, strict=True)):
            weights = rows.new_zeros(len(variable_counts), rows.shape[1])
            curvature = rows.new_full((len(variable_counts), 1), view_norms[m] ** 2 / rows.shape[1])
            state = _ViewState(
                rows=rows,
                sqrt_weights=data.sqrt_weights,
                previous_codes=previous_codes[m],
                variable_counts=variable_counts[:, m],
                ridge=ridges[m] if ridges else None,
                min_threshold=_RELATIVE_TOLERANCE * view_norms[m],
                code=code,
                weights=weights,
                extrapolated=weights,
                magnitudes=weights,
                curvature=curvature,
            )
            if initial_weights is not None:
                state.start_from(initial_weights[m][:, :, component])
            states.append(state)
        converged &= _iterate_to_convergence(states, tolerance, max_sweeps)
        signs = _choose_signs(states)
        component_weights.append([signs * state.weights for state in states])
        previous_codes = [
            torch.cat([s.previous_codes, _normalize_rows(s.code)[:, None]], dim=1) for s in states
        ]
    by_view = zip(*component_weights, strict=True)
    return [torch.stack(view_weights, dim=2) for view_weights in by_view], converged


@dataclass
class _ViewState:
    """The iterate of one view for one component, with one row per setting."""

    rows: Tensor
    sqrt_weights: Tensor
    previous_codes: Tensor  # settings × earlier components × rows, orthonormal
    variable_counts: Tensor
    ridge: float | None
    min_threshold: float
    code: Tensor  # the regression target of the other views
    weights: Tensor
    extrapolated: Tensor  # the weights plus momentum
    magnitudes: Tensor  # absolute values before the last thresholding
    curvature: Tensor  # running maximum, whose inverse is the step size

    def start_from(self, weights: Tensor) -> None:
        """Set the iterate, with a step size that is safe along any direction."""
        self.weights = self.extrapolated = weights
        self.code = _normalize_rows(_project_out(self._compute_code(weights), self.previous_codes))
        self.curvature = self.curvature * self.rows.shape[1]  # the trace bounds every eigenvalue

    def update(self, target: Tensor) -> Tensor:
        """Step towards `target`, deflated by the previous codes, and return the largest change."""
        target = _normalize_rows(_project_out(target, self.previous_codes))
        previous_weights = self.weights
        if self.ridge is None:
            self.weights = _normalize_rows(
                self._soft_threshold(target * self.sqrt_weights @ self.rows, self.min_threshold)
            )
            self.code = _project_out(self._compute_code(self.weights), self.previous_codes)
        else:
            self._take_proximal_step(target, self.ridge)
            self.code = _normalize_rows(
                _project_out(self._compute_code(self.weights), self.previous_codes)
            )
        return (_normalize_rows(self.weights) - _normalize_rows(previous_weights)).abs().max()

    def _take_proximal_step(self, target: Tensor, ridge: float) -> None:
        """Take one accelerated proximal step on ½‖target − Xw‖² + ½r‖w‖² + λ‖w‖₁."""
        start, step = self.extrapolated, 1 / (self.curvature + ridge)
        residual = target - self._compute_code(start)
        negative_gradient = residual * self.sqrt_weights @ self.rows - ridge * start
        weights = self._soft_threshold(start + step * negative_gradient, step * self.min_threshold)
        update = weights - self.weights
        observed_curvature = (
            self._compute_code(_normalize_rows(update)).square().sum(1, keepdim=True)
        )
        self.curvature = self.curvature.maximum(observed_curvature)
        root = (ridge / (self.curvature + ridge)).sqrt()
        # Adaptive restart: drop the momentum when it opposes the proximal step.
        use_momentum = ((weights - start) * update).sum(1, keepdim=True) > 0
        self.weights = weights
        self.extrapolated = weights + use_momentum * (1 - root) / (1 + root) * update

    def _soft_threshold(self, values: Tensor, min_threshold: Tensor | float) -> Tensor:
        """Shrink by the largest magnitude that is not among the `variable_counts` largest."""
        self.magnitudes = magnitude = values.abs()
        kth_magnitude = _get_kth_largest(magnitude, self.variable_counts) * (1 - TIE_TOLERANCE)
        unselected = magnitude.masked_fill(magnitude >= kth_magnitude, 0)
        threshold = unselected.amax(1, keepdim=True).clamp_min(min_threshold)
        return (magnitude - threshold).clamp_min_(0).copysign_(values)

    def _compute_code(self, weights: Tensor) -> Tensor:
        return _project_out(weights @ self.rows.T * self.sqrt_weights, self.previous_codes[:, :1])

    def select_working_set(self) -> tuple["_ViewState", Tensor | slice]:
        """Return this state restricted to the nearly selected columns, and their indices."""
        variable_counts, width = 2 * self.variable_counts + _EXTRA_COLUMNS, self.rows.shape[1]
        columns: Tensor | slice = slice(None)
        if 2 * variable_counts.max() < width:
            is_large = self.magnitudes >= _get_kth_largest(self.magnitudes, variable_counts)
            columns = is_large.any(0).nonzero()[:, 0]
        state = replace(
            self,
            rows=self.rows[:, columns],
            weights=self.weights[:, columns],
            extrapolated=self.extrapolated[:, columns],
        )
        return state, columns


def _iterate_to_convergence(states: list[_ViewState], tolerance: float, max_sweeps: int) -> bool:
    """Alternate full sweeps with sweeps on the working set, and return whether converged."""
    for _ in range(0, max_sweeps, _SWEEPS_PER_ROUND):
        if _run_sweep(states) < tolerance:
            return True
        working_states, column_sets = zip(
            *(state.select_working_set() for state in states), strict=True
        )
        for _ in range(min(max_sweeps, _SWEEPS_PER_ROUND)):
            if _run_sweep(working_states) < tolerance / 2:
                break
        for state, working_state, columns in zip(states, working_states, column_sets, strict=True):
            state.code, state.curvature = working_state.code, working_state.curvature
            state.weights, state.extrapolated = state.weights.new_zeros(2, *state.weights.shape)
            state.weights[:, columns] = working_state.weights
            state.extrapolated[:, columns] = working_state.extrapolated
    return False


def _run_sweep(states: Sequence[_ViewState]) -> float:
    """Update each view once, and return the largest change of a normalised weight."""
    changes = [
        state.update(torch.stack([other.code for other in states if other is not state]).sum(0))
        for state in states
    ]
    return float(torch.stack(changes).max())


def _compute_dense_codes(views: list[Tensor], component_count: int) -> list[Tensor]:
    """Compute the codes of maximal covariance without a penalty, as components × rows."""
    widths = [view.shape[1] for view in views]
    between = zero_within_view_blocks(gram(torch.cat(views, dim=1)), widths)
    component_count = min(
        component_count + _EXTRA_DENSE_COMPONENTS, max(component_count, most_components(widths))
    )
    vectors = leading_eigenvectors(between, component_count)[1].split(widths)
    return [(view @ block).T for view, block in zip(views, vectors, strict=True)]


def _initialize_codes(dense_codes: list[Tensor], previous_codes: list[Tensor]) -> list[Tensor]:
    """Return the combination of the deflated dense codes with the largest absolute covariance."""
    residual_codes = torch.stack(
        [d - d @ e.mT @ e for d, e in zip(dense_codes, previous_codes, strict=True)]
    )
    total = residual_codes.sum(0)
    values, vectors = torch.linalg.eigh(
        total @ total.mT - (residual_codes @ residual_codes.mT).sum(0)
    )
    coefficients = vectors.take_along_dim(values.abs().argmax(1)[:, None, None], dim=2)[:, :, 0]
    return list((coefficients[:, None] @ residual_codes)[:, :, 0])


def _choose_signs(states: list[_ViewState]) -> Tensor:
    """Choose signs that agree across settings (which are combined) and folds (which are pooled)."""
    votes = [
        1e-3**m * _normalize_rows(state.weights[-1:]).pow(3).sum() for m, state in enumerate(states)
    ]
    agreement = states[0].code @ states[0].code[-1] * torch.stack(votes).sum()
    return torch.ones_like(agreement).copysign(agreement)[:, None]


def _get_kth_largest(values: Tensor, variable_counts: Tensor) -> Tensor:
    """Return the k-th largest entry of each row, with k from `variable_counts`."""
    return values.topk(int(variable_counts.max())).values.gather(1, variable_counts[:, None] - 1)


def _project_out(codes: Tensor, basis: Tensor) -> Tensor:
    """Remove from each row of `codes` its projection on that setting's orthonormal `basis`."""
    return codes - (codes[:, None] @ basis.mT @ basis)[:, 0]


def _normalize_rows(rows: Tensor) -> Tensor:
    return rows / rows.norm(dim=1, keepdim=True).clamp_min(1e-300)


def _compute_matrix_root(products: Tensor) -> Tensor:
    """Return R with RRᵀ = `products` and one column per nonzero eigenvalue."""
    values, axes = principal_axes(products)
    return axes * values.sqrt()
