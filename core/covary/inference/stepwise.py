"""The stepwise randomization test of two-view linear CCA, from one decomposition."""

from collections.abc import Iterator
from math import prod

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from covary.base.spec import Ridge
from covary.inference.canonical import CanonicalVariates
from covary.inference.context import InferenceContext, get_batch_sizes, make_component_table
from covary.inference.exchangeability import Design, Exchange
from covary.inference.randomization import Randomization, SignFlips, compute_p_values
from covary.utils.device import disable_tf32

# A squared singular value within this fraction of the observed one ties with it.
_TIE_TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-9}
# Closer to 1, the null distribution can be narrower than the rounding error of float32.
_MAX_FLOAT32_CORRELATION = 0.99
_MAX_OUTER_ENTRIES = 2**22


def run_stepwise_test(
    context: InferenceContext,
    ridges: dict[str, Ridge],
    exchange: Exchange,
    n_permutations: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Test, in row k, that the views share at most k directions (Winkler et al. 2020).

    Step k drops the first k variates of each view, and compares the largest singular value of the
    rest with its randomized values. One view's dropped variates also join the confounds, because
    the other view's remaining variates were made orthogonal to them.
    """
    design, component_count = Design.from_context(context, exchange), context.model.n_components_
    variates = CanonicalVariates.from_context(context, design, ridges)
    total_rank = variates.left.shape[1] + variates.right.shape[1]
    if not any(variates.ridges.values()) and total_rank > variates.degrees_of_freedom:
        raise ValueError(
            f"With ridge=0, {total_rank} columns correlate perfectly in any order of so few rows. "
            "Omit ridge."
        )
    correlations, counts = variates.correlations[:component_count].tolist(), []
    for k, correlation in enumerate(correlations):
        nuisance = torch.cat([variates.confound_basis, variates.left[:, :k]], dim=1)
        blocks = [variates.left[:, k:], variates.right[:, k:]]
        randomizations = design.make_randomizations(blocks, design.compute_basis(nuisance))
        dtype = torch.float32 if correlation < _MAX_FLOAT32_CORRELATION else torch.float64
        observed = float(variates.singular_values[k])
        counts.append(
            max(count_exceedances(r, observed, n_permutations, rng, dtype) for r in randomizations)
        )  # the number of randomizations differs between steps
    padding = (0, component_count - len(counts))  # the residuals can have fewer variates
    p_values = compute_p_values(np.array(counts)[:, None], n_permutations)
    table = make_component_table(
        {
            "correlation": np.pad(correlations, padding),
            "p_value": np.pad(p_values, padding, constant_values=1),
        }
    )
    table.attrs = {"method": "stepwise", "ridge": variates.ridges}
    return table


@disable_tf32()
def count_exceedances(
    randomization: Randomization,
    observed: float,
    draw_count: int,
    rng: np.random.Generator,
    dtype: torch.dtype,
) -> int:
    """Count the draws whose cross product M has a singular value of at least `observed`.

    No singular value is computed: σ²I − MMᵀ has a Cholesky factor exactly when all are below σ.
    """
    narrow, wide = sorted(randomization.residuals, key=lambda block: block.shape[1])
    count = 0
    for cross in _iter_cross_products(
        randomization, narrow.to(dtype), wide.to(dtype), draw_count, rng
    ):
        slack = -(cross @ cross.mT)
        slack.diagonal(dim1=1, dim2=2).add_(observed**2 * (1 - _TIE_TOLERANCES[dtype]))
        count += int(torch.linalg.cholesky_ex(slack).info.count_nonzero())
    return count


def _iter_cross_products(
    randomization: Randomization,
    narrow: Tensor,
    wide: Tensor,
    draw_count: int,
    rng: np.random.Generator,
) -> Iterator[Tensor]:
    """Yield batches of (randomized `narrow`)ᵀ·`wide`."""
    shape, narrow = (narrow.shape[1], wide.shape[1]), narrow.contiguous()
    if isinstance(randomization, SignFlips) and len(narrow) * prod(shape) <= _MAX_OUTER_ENTRIES:
        # A signed sum of the rows' outer products needs no copies of the rows.
        outer_products = (narrow[:, :, None] * wide[:, None, :]).flatten(1)
        for batch_size in get_batch_sizes(draw_count, max(outer_products.shape)):
            signs = randomization.draw_signs(batch_size, rng).to(narrow.dtype)
            yield (signs @ outer_products).view(batch_size, *shape)
        return
    for batch_size in get_batch_sizes(draw_count, narrow.numel()):
        randomized = randomization.randomize_rows(narrow, batch_size, rng).flatten(1)
        yield (
            (wide.T @ randomized).view(shape[1], batch_size, shape[0]).permute(1, 2, 0).contiguous()
        )
