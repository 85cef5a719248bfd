"""Closed-form fits from running moments, for rows that arrive in parts."""

from dataclasses import dataclass
from functools import cached_property
from math import isclose, sqrt
from typing import Any

import numpy as np
from scipy import sparse

from covary.base.parts import MIN_UNITS_PER_FEATURE, Result, StopReason
from covary.data.adaptive_scaling import may_hold_counts
from covary.data.confounds import CONFOUNDS
from covary.data.rows import MIN_ROWS, Rows
from covary.data.scaling import Scaler
from covary.data.views import Schema, Views
from covary.estimator.config import Recipe, ResolvedConfig, join_processes
from covary.estimator.fit import (
    compute_sufficient_statistics,
    scale_statistics,
    warn_if_not_converged,
)
from covary.estimator.fitted_state import FittedState, SufficientStatistics
from covary.estimator.view_scaling import fit_view_scalers, set_count_row_norms
from covary.linalg.moments import Moments
from covary.network.network import Network
from covary.optimizers.als import ALS, ALSSolver
from covary.solvers.components import check_component_count, finalize_components
from covary.solvers.dispatch import BYTES_PER_COVARIANCE_ENTRY, solve_head_from_moments
from covary.utils.device import fork_seeded_rng
from covary.utils.errors import Argument, ArgumentError
from covary.utils.memory import require_memory

type _Part = tuple[dict[str, sparse.csr_array], np.ndarray]  # flat rows by view, and their weights


@dataclass(frozen=True)
class IncrementalState:
    """The moments of the rows so far. They are solved on first use, so a part may be one row.

    Attributes:
        recipe: The model.
        schema: The views' shapes and names.
        statistics: Those of all rows so far.
        parts: The rows themselves, while they are few enough to be rescaled as sparse counts and
            could be such. That is decided from all of them together.
    """

    recipe: Recipe
    schema: Schema
    statistics: SufficientStatistics | None = None
    parts: tuple[_Part, ...] = ()

    def add_rows(self, views: Views, sample_weight: Any) -> "IncrementalState":
        """Return the state after these rows too."""
        recipe, schema, shard = self.recipe, self.schema, None
        if recipe.missing == "impute":
            raise ArgumentError(
                "partial_fit cannot impute means it has yet to see. Use ",
                Argument("missing", "drop"),
                ".",
            )
        if missing_views := [name for name in schema.shapes if name not in views]:
            raise ValueError(
                f"partial_fit needs every view, and {missing_views[0]!r} is not given."
            )
        if recipe.distributed:
            views, schema, shard = join_processes(recipe, views, schema)
        config = ResolvedConfig.from_recipe(recipe, schema, views)
        if CONFOUNDS in config.side:
            raise ValueError("partial_fit cannot remove the side column 'confounds'. Use fit.")
        scalers = {name: Scaler(shape) for name, shape in schema.shapes.items()}
        rows = config.select_rows(views, shard, scalers, sample_weight)
        if not len(rows):
            return self
        require_memory(
            BYTES_PER_COVARIANCE_ENTRY * rows.n_columns**2,
            f"The running covariance of {rows.n_columns:,} columns",
            "Use fit, which works in the space of the rows when they are few.",
            config.device,
        )
        statistics = compute_sufficient_statistics(rows)
        if self.statistics is not None:
            statistics = _pool_statistics(self.statistics, statistics)
        is_few = statistics.n_rows < MIN_UNITS_PER_FEATURE * rows.n_columns
        keeps_rows = is_few and (self.parts or self.statistics is None)
        if keeps_rows and any(may_hold_counts(rows, view) for view in schema.shapes):
            return IncrementalState(recipe, schema, statistics, (*self.parts, _copy_rows(rows)))
        return IncrementalState(recipe, schema, statistics)

    @cached_property
    def fitted(self) -> FittedState:
        """The solution for the rows so far."""
        statistics, recipe = self.statistics, self.recipe
        if statistics is None or statistics.n_rows < MIN_ROWS:
            raise ValueError(f"The model needs {MIN_ROWS} rows or more. Call partial_fit again.")
        device = statistics.moments.joint.device
        config = ResolvedConfig.from_recipe(
            recipe.replace(device=device, distributed=False), self.schema
        )
        network = (
            config.build_network(statistics.n_rows, unit_count=statistics.unit_count)
            .to(device)
            .eval()
        )
        check_component_count(network.layout, network.terms[0].loss)
        count_moments = self._scale_counts(config, network) if self.parts else None
        moments = count_moments or scale_statistics(statistics, network.scalers, config.scales)
        loss, optimizer = network.terms[0].loss, config.optimizer
        solver = ALSSolver(optimizer, loss) if isinstance(optimizer, ALS) else None
        with fork_seeded_rng(recipe.seed(trained=False), device):
            head = solve_head_from_moments(moments, network.layout, loss, solver)
        result = solver.result if solver else head.result
        result = result or Result(converged=True, reason=StopReason.CLOSED_FORM)
        warn_if_not_converged(result)
        components, _ = finalize_components(head, network, None, whiten=loss.unit_variance)
        fitted = FittedState(self.schema, network, components, head.ridges, recipe.missing, result)
        fitted.statistics = None if count_moments else statistics
        fitted.is_weighted = statistics.is_weighted
        if not network.layout.is_textbook:
            fitted.covariance_error = 1 / sqrt(statistics.unit_count or statistics.n_rows)
        return fitted

    def _scale_counts(self, config: ResolvedConfig, network: Network) -> Moments | None:
        """If a view holds sparse counts, fit the scalers as `fit` does and return the moments."""
        arrays: dict[str, Any] = {}
        for view, shape in self.schema.shapes.items():
            matrix = sparse.vstack([blocks[view] for blocks, _ in self.parts], format="csr")
            arrays[view] = matrix if len(shape) == 1 else matrix.toarray().reshape(-1, *shape)
        weights = np.concatenate([weights for _, weights in self.parts])
        rows = config.select_rows(Views(arrays), None, network.scalers, weights)
        set_count_row_norms(network, rows, config.scales)
        if all(scaler.is_affine for scaler in network.scalers.values()):
            return None
        fit_view_scalers(network, rows, config.scales)
        return network.encode_rows(rows).moments


def _copy_rows(rows: Rows) -> _Part:
    blocks = {
        view: sparse.csr_array(rows.read_unscaled(view, slice(None)).flatten(1).cpu().numpy())
        for view in rows.views.names
    }
    return blocks, rows.counts.cpu().numpy().copy()


def _pool_statistics(old: SufficientStatistics, new: SufficientStatistics) -> SufficientStatistics:
    rounding = [s.rounding_variances for s in (old, new) if s.rounding_variances is not None]
    mean_weights = [s.moments.count / s.n_rows for s in (old, new)]
    return SufficientStatistics(
        old.n_rows + new.n_rows,
        old.moments + new.moments,
        sum(s.unit_count or s.n_rows for s in (old, new)),
        rounding[0].minimum(rounding[1]) if len(rounding) == 2 else None,
        old.is_weighted or new.is_weighted or not isclose(*mean_weights),
    )
