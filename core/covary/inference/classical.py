"""The tests of Wilks, Pillai and Hotelling, by their F approximations."""

from collections.abc import Callable
from dataclasses import replace
from math import sqrt

import numpy as np
import pandas as pd
from scipy import stats

from covary.base.parts import MIN_UNITS_PER_FEATURE
from covary.inference.canonical import CanonicalVariates
from covary.inference.context import InferenceContext, make_component_table
from covary.inference.exchangeability import Design
from covary.inference.splits import is_serial
from covary.utils.errors import Argument, ArgumentError

# Maps all squared correlations, the number k assumed nonzero, the two ranks and N − 1 to the
# statistic, the ratio F·df1/df2, and df2.
type Approximation = Callable[[np.ndarray, int, int, int, int], tuple[float, float, float]]

# Discrete data has a few equal rows by chance, which barely changes the effective sample size.
_MIN_EFFECTIVE_FRACTION = 0.9


def _compute_wilks(
    squares: np.ndarray, k: int, p: int, q: int, n: int
) -> tuple[float, float, float]:
    """Compute Λ = ∏(1 − ρ²), with Rao's F."""
    df1, denominator = (p - k) * (q - k), (p - k) ** 2 + (q - k) ** 2 - 5
    root = sqrt((df1**2 - 4) / denominator) if denominator > 0 else 1
    statistic = np.prod(1 - squares[k:])
    return statistic, statistic ** (-1 / root) - 1, (n - (p + q + 1) / 2) * root - df1 / 2 + 1


def _compute_pillai(
    squares: np.ndarray, k: int, p: int, q: int, n: int
) -> tuple[float, float, float]:
    """Compute V = Σρ²."""
    statistic, s = squares[k:].sum(), len(squares)
    return statistic, statistic / (s - statistic), s * (n + s - p - q + 2 * k)


def _compute_hotelling(
    squares: np.ndarray, k: int, p: int, q: int, n: int
) -> tuple[float, float, float]:
    """Compute T = Σρ²/(1 − ρ²)."""
    statistic, s = (squares[k:] / (1 - squares[k:])).sum(), len(squares)
    return statistic, statistic / s, s * (n - 1 - p - q + 2 * k) + 2


CLASSICAL_TESTS: dict[str, Approximation] = {
    "wilks": _compute_wilks,
    "pillai": _compute_pillai,
    "hotelling": _compute_hotelling,
}


def run_classical_test(context: InferenceContext, test: str) -> pd.DataFrame:
    """Test, in row k, that the correlations from index k on are 0, as R's CCP::p.asym does."""
    if violation := _find_violated_assumption(context):
        raise _make_assumption_error(test, violation)
    design = Design.from_context(replace(context, copies=None), "within")
    ridges = dict.fromkeys(context.model.views_, 0.0)
    variates = CanonicalVariates.from_context(context, design, dict(ridges))
    p, q, n = variates.left.shape[1], variates.right.shape[1], variates.degrees_of_freedom
    if n + 1 < MIN_UNITS_PER_FEATURE * (p + q):
        raise _make_assumption_error(
            test, f"needs three rows for each column, and {n + 1} are too few rows for {p + q}"
        )
    correlations = variates.correlations.cpu().numpy()
    steps = np.arange(min(context.model.n_components_, p, q))
    with np.errstate(divide="ignore"):  # a correlation of 1 has an infinite F, and p = 0
        results = [CLASSICAL_TESTS[test](correlations**2, k, p, q, n) for k in range(len(steps))]
    statistic, ratio, df2 = np.array(results).T
    df1 = (p - steps) * (q - steps)
    f = ratio * df2 / df1
    columns = {"correlation": correlations[steps], "statistic": statistic, "F": f}
    return make_component_table(
        columns | {"df1": df1, "df2": df2, "p_value": stats.f.sf(f, df1, df2)}
    )


def _find_violated_assumption(context: InferenceContext) -> str | None:
    model, units = context.model, context.units
    if not context.is_two_view_cca:
        return f"is for two-view linear CCA, which this {type(model).__name__} is not"
    if context.rows.is_weighted:
        return "needs equally weighted rows, and these have sample_weight"
    if context.groups is not None:
        return "needs independent rows, and these have the side column 'group'"
    if is_serial(units):
        return "needs independent rows, and consecutive rows are dependent in both views"
    if context.effective_count < _MIN_EFFECTIVE_FRACTION * len(context.rows):
        return f"needs independent rows, and only {units.count} of {len(context.rows)} are distinct"
    if context.has_imputed_entries:
        return "would count imputed values as measurements"
    if any(model.ridge_.values()):
        return "does not hold with a ridge, which this model has"
    return None


def _make_assumption_error(test: str, violation: str) -> ValueError:
    return ArgumentError(f"The {test} test {violation}. Use ", Argument("test", "permutation"), ".")
