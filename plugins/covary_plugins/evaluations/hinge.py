"""The two-class linear SVM, solved in the primal so that its cost is linear in the rows.

It minimises ½‖w‖² + C Σᵢ max(0, 1 − yᵢ(wᵀxᵢ + b)), as LIBSVM does. LIBSVM takes time quadratic in
the rows, and LIBLINEAR's primal solver squares the hinge and penalises b.

The method is an augmented Lagrangian. With slack sᵢ = 1 − yᵢ(wᵀxᵢ + b) and multipliers α, each
outer iteration minimises the smooth function whose gradient is (w, 0) − Σᵢ α⁺ᵢ yᵢ (xᵢ, 1), where
α⁺ = clip(α + σs, 0, C), then sets α ← α⁺. Only rows with 0 < α⁺ < C enter the Hessian.
"""

from collections.abc import Sequence
from warnings import warn

import numpy as np
from scipy.optimize import brentq
from sklearn.exceptions import ConvergenceWarning

_GAP_TOLERANCE = 1e-5  # on the duality gap, relative to the objective
_SIGMA_GROWTH = 4  # a larger factor needs fewer outer iterations, but more Newton steps
_MAX_OUTER_ITERATIONS, _MAX_NEWTON_STEPS = 20, 200


def fit_svm_path(rows: np.ndarray, signs: np.ndarray, penalties: Sequence[float]) -> np.ndarray:
    """Fit an SVM for each C in `penalties`, warm-starting each from the previous solution.

    Args:
        rows: Array of shape (n_rows, n_columns).
        signs: The classes as ±1, of shape (n_rows,).
        penalties: The values of C.

    Returns:
        One hyperplane (w, b) per penalty, of shape (n_penalties, n_columns + 1).
    """
    signed_rows = np.column_stack([rows, np.ones(len(rows))]) * signs[:, None]
    planes = [np.zeros(signed_rows.shape[1])]
    for penalty in penalties:
        planes.append(_fit_svm(signed_rows, penalty, planes[-1]))
    return np.array(planes[1:])


def _fit_svm(signed_rows: np.ndarray, penalty: float, plane: np.ndarray) -> np.ndarray:
    """Run the outer iterations, starting from `plane`."""
    multipliers, sigma = np.zeros(len(signed_rows)), penalty
    for _ in range(_MAX_OUTER_ITERATIONS):
        plane = _minimise_lagrangian(signed_rows, penalty, plane, multipliers, sigma)
        slack = 1 - signed_rows @ plane
        multipliers = np.clip(multipliers + sigma * slack, 0, penalty)
        loss = penalty * slack.clip(0).sum()
        if loss - multipliers @ slack <= _GAP_TOLERANCE * (loss + plane[:-1] @ plane[:-1] / 2):
            return plane
        sigma *= _SIGMA_GROWTH
    warn(f"The SVM did not converge at C={penalty}.", ConvergenceWarning, stacklevel=2)
    return plane


def _minimise_lagrangian(
    signed_rows: np.ndarray,
    penalty: float,
    plane: np.ndarray,
    multipliers: np.ndarray,
    sigma: float,
) -> np.ndarray:
    """Minimise the augmented Lagrangian over (w, b) by Newton's method."""
    weight_mask = np.append(np.ones(len(plane) - 1), 0)  # b is not penalised
    unclipped = multipliers + sigma * (1 - signed_rows @ plane)  # α + σs
    for _ in range(_MAX_NEWTON_STEPS):
        gradient = weight_mask * plane - unclipped.clip(0, penalty) @ signed_rows
        active_rows = signed_rows[(unclipped > 0) & (unclipped < penalty)]
        hessian = sigma * (active_rows.T @ active_rows)
        hessian[np.diag_indices_from(hessian)] += weight_mask
        hessian[-1, -1] = max(hessian[-1, -1], sigma)  # without active rows, b has no curvature
        # Not SciPy's Cholesky: its BLAS threads contend with NumPy's, which is many times slower.
        step = -np.linalg.solve(hessian, gradient)
        if -gradient @ step <= _GAP_TOLERANCE**2 * penalty:
            break
        margin_step = signed_rows @ step
        length = _find_step_length(
            weight_mask * plane, weight_mask * step, unclipped, margin_step, sigma, penalty
        )
        plane, unclipped = plane + length * step, unclipped - length * sigma * margin_step
    return plane


def _find_step_length(
    weights: np.ndarray,
    step: np.ndarray,
    unclipped: np.ndarray,
    margin_step: np.ndarray,
    sigma: float,
    penalty: float,
) -> float:
    """Return 1, the full Newton step, or the minimiser along the step if that is smaller."""

    def compute_derivative(length: float) -> float:
        multipliers = (unclipped - length * sigma * margin_step).clip(0, penalty)
        return float((weights + length * step) @ step - multipliers @ margin_step)

    if compute_derivative(1) <= 0 or compute_derivative(0) >= 0:
        return 1.0
    return brentq(compute_derivative, 0, 1, rtol=1e-2)
