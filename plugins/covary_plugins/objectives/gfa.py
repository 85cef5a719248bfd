"""The variational bound of views that have both shared and private factors."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from covary import Columns, Features, Layout, Loss, Objective, per_view, require_memory
from covary.capabilities import Preprocessor, Projection
from covary.specs import NonNegative, PerView, Share
from covary_plugins.objectives.conditioning import compute_low_rank_conditional_mean
from covary_plugins.objectives.gfa_likelihoods import GAUSSIAN, LIKELIHOODS, LikelihoodName
from covary_plugins.objectives.gfa_model import ViewModel, check_support, infer_factors
from covary_plugins.objectives.gfa_posteriors import (
    CompleteGaussianPosterior,
    EntrywisePosterior,
    LoadingPosterior,
)
from covary_plugins.objectives.gfa_regression import ViewRegression
from covary_plugins.objectives.gfa_variational import VariationalFit

# The fields of `ViewModel` that are saved, each with the views' columns concatenated.
_COLUMN_BUFFERS = (
    "loadings",
    "loading_variances",
    "intercepts",
    "dispersion",
    "means",
    "shift",
    "factor",
)
# A view also counts as inactive below this fraction of the variance that the factor explains in its
# strongest view, up to this multiple of `min_variance`. Otherwise the rows that lack the strong
# view reuse the factor for noise in the weak one, and their imputed values are far off.
_MIN_RELATIVE_VARIANCE, _MAX_THRESHOLD_MULTIPLE = 0.05, 10


class GroupFactorAnalysis(Objective):
    """Maximizes the variational bound of views with linear predictors Wₘz + μₘ, z ~ N(0, I).

    Each view has its own prior precision for each factor's loadings (automatic relevance
    determination), so a factor can be active in any subset of the views. A view's codes are
    E[z | that view], to first order for a discrete view, and are 0 on a factor that it lacks.

    Args:
        likelihoods: `"gaussian"`, `"bernoulli"` or `"count"` (negative binomial), or one per view.
        min_variance: A factor that explains less than this fraction of a view's variance is
            inactive in that view, as it is below 10 times this if it explains 20 times more in
            another view. A factor that is inactive in every view is dropped.
        by_group: Give each class of the side column `group` its own variance for each factor.
        sweeps: The maximum number of sweeps over all posteriors.
        tolerance: Stop when a sweep adds less than this to the bound, per entry of the views.
    """

    reads_present = True
    likelihoods: PerView[LikelihoodName] = "gaussian"
    min_variance: Share = 1e-3
    by_group: bool = False
    sweeps: PositiveInt = 1000
    tolerance: NonNegative = 1e-6

    def side_columns(self) -> tuple[str, ...]:
        """Return `group` if `by_group` is set."""
        return ("group",) * self.by_group

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return _FactorLoss(self, layout)


class _FactorLoss(Loss, Preprocessor):
    """Fits the model, and infers factors and missing entries from it."""

    unit_variance = False  # every view's codes estimate z itself
    loadings: Tensor
    loading_variances: Tensor
    group_variances: Tensor  # groups × factors

    def __init__(self, options: GroupFactorAnalysis, layout: Layout) -> None:
        super().__init__()
        self.options, self.widths = options, layout.widths
        names = per_view(options.likelihoods, list(layout.widths), "likelihoods")
        self.likelihoods = {view: LIKELIHOODS[name] for view, name in names.items()}
        self.identity_views = [v for v, m in layout.modules.items() if isinstance(m, Columns)]
        for view in (view for view, name in names.items() if name != "gaussian"):
            if view not in self.identity_views or "confounds" in layout.side:
                raise ValueError(
                    f"The likelihood {names[view]!r} of the view {view!r} describes raw values, so "
                    "it needs the encoder 'identity' and cannot remove confounds. Transform the "
                    "view (with log1p, for counts) and use 'gaussian'."
                )
        # Confounds are removed from the codes of new rows, and not from their columns.
        has_columns = len(self.identity_views) == len(names) and "confounds" not in layout.side
        targets = [view for view, name in names.items() if name == "gaussian" and has_columns]
        self.regressions = nn.ModuleList(map(ViewRegression, targets))
        self.group_names: list[str] = []
        for name in (*_COLUMN_BUFFERS, "group_variances"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))

    def get_extra_state(self) -> list[str]:
        return self.group_names

    def set_extra_state(self, state: list[str]) -> None:
        self.group_names = list(state)

    def get_max_components(self, ranks: Mapping[str, int]) -> int:
        return sys.maxsize  # n_components is only an upper limit

    def project(self, features: Features, n_components: int) -> Projection:
        self._check_memory(features, n_components)
        row_weights = _compute_row_weights(features)
        prepared = {view: self._prepare_view(features, view, row_weights) for view in self.widths}

        def get_models() -> dict[str, ViewModel]:
            return {view: _update_model(*parts) for view, parts in prepared.items()}

        def find_active(models: dict[str, ViewModel]) -> Tensor:
            fractions = torch.stack([m.compute_variance_fractions() for m in models.values()])
            low, relative = self.options.min_variance, _MIN_RELATIVE_VARIANCE * fractions.amax(0)
            return fractions > relative.clamp(low, _MAX_THRESHOLD_MULTIPLE * low)

        self.group_variances, result = VariationalFit(
            [posterior for _, posterior, _ in prepared.values()],
            row_weights,
            self._read_groups(features),
            lambda: find_active(get_models()),
            self.options.sweeps,
            self.options.tolerance,
        ).run(n_components, features.rows.order)
        models = get_models()
        active = find_active(models)
        for model, is_active in zip(models.values(), active, strict=True):
            model.loadings.mul_(is_active)
            model.loading_variances.mul_(is_active)
        for name in _COLUMN_BUFFERS:
            setattr(self, name, torch.cat([getattr(model, name) for model in models.values()]))
        # If no factor is active, one with zero loadings remains, since codes need a column.
        order = self._rank_factors()[: max(int(active.any(0).sum()), 1)]
        self.align_components(order, self.loadings.new_ones(len(order)))
        self._fit_regressions(features, row_weights)
        weights = {view: model.compute_weights() for view, model in self.get_models().items()}
        return Projection(weights, result=result)

    def align_components(self, order: Tensor, signs: Tensor) -> None:
        self.loadings = self.loadings[:, order] * signs
        self.loading_variances = self.loading_variances[:, order]
        self.group_variances = self.group_variances[:, order]

    def infer(self, rows: Mapping[str, Tensor]) -> Tensor:
        return infer_factors(self.get_models(), rows)

    def generate(self, codes: Tensor, view: str) -> Tensor:
        return self.get_models()[view].compute_expected_rows(codes)

    def complete_rows(self, rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return all views' scaled rows, with the factors' expected values where they lack any."""
        factors, completed = self.infer(rows), {}
        for view in self.widths:
            expected = self.generate(factors, view)
            completed[view] = (
                expected.where(rows[view].isnan(), rows[view]) if view in rows else expected
            )
        return completed

    def get_regressions(self) -> dict[str, ViewRegression]:
        """Return, by target view, the regressions that predict it better than the factors do."""
        regressions = (each for each in self.regressions if isinstance(each, ViewRegression))
        return {each.target: each for each in regressions if each.is_selected}

    def impute(self, view: str, rows: Tensor) -> Tensor:
        """Fill in NaN so that the view's weights give E[z | its observed entries]."""
        model = self.get_models()[view]
        loadings, noise = model.linearized
        std = noise.sqrt()
        # A row without any entry has the mean itself, and so needs no solve.
        whitened = ((rows - model.means) / std).masked_fill(rows.isnan().all(1, keepdim=True), 0)
        factor = loadings / std[:, None] * model.compute_prior_precisions().rsqrt()
        expected = compute_low_rank_conditional_mean(whitened, factor, std.new_ones(1))
        return torch.where(rows.isnan(), expected * std + model.means, rows)

    def summarize(self) -> list[Any]:
        fractions = self.compute_variance_fractions()
        table = fractions.map(lambda fraction: f"{fraction:.1%}" if fraction else "-")
        table.columns = table.columns.astype(str)
        table.insert(0, "component", table.index.astype(str), allow_duplicates=True)
        if not fractions.any(axis=None):
            return ["No factor is active in any view, so every code is 0."]
        text = (
            "The variance that each factor explains in each view. A factor of one view is private: "
            "it has no correlation to hold out."
        )
        return [text, table]

    def get_models(self) -> dict[str, ViewModel]:
        """Return each view's parameters."""
        blocks = [getattr(self, name).split([*self.widths.values()]) for name in _COLUMN_BUFFERS]
        return {
            view: ViewModel(self.likelihoods[view], *tensors)
            for view, *tensors in zip(self.widths, *blocks, strict=True)
        }

    def compute_variance_fractions(self, factor_variances: Tensor | float = 1.0) -> pd.DataFrame:
        """Compute the fraction of each view's variance that each factor explains."""
        return pd.DataFrame(
            {
                view: model.compute_variance_fractions(factor_variances).cpu().numpy()
                for view, model in self.get_models().items()
            }
        )

    def _fit_regressions(self, features: Features, row_weights: Tensor) -> None:
        def read_views(indices: np.ndarray) -> dict[str, Tensor]:
            rows = features.rows.take(indices)
            views = {v: rows.scalers[v](rows.read_unscaled(v, slice(None))) for v in self.widths}
            views = {view: block.flatten(1) for view, block in views.items()}
            is_complete = not any(block.sum().isnan() for block in views.values())
            return views if is_complete else self.complete_rows(views)

        for regression in self.regressions:
            assert isinstance(regression, ViewRegression)
            regression.fit(read_views, self.get_models(), features.rows, row_weights)

    def _rank_factors(self) -> Tensor:
        """Order the factors as the core will, by modeled correlation, and then by variance."""
        models = self.get_models().values()
        # Entry (j, k) is the covariance of code j with factor k, and with code k.
        maps = [model.compute_weights().T @ model.linearized[0] for model in models]
        correlations = sum(
            ((a * b).sum(0) / (a.diagonal() * b.diagonal()).sqrt()).nan_to_num(0, 0, 0)
            for a, b in combinations(maps, 2)
        )
        totals = torch.stack([model.compute_variance_fractions() for model in models]).sum(0)
        order = totals.argsort(descending=True, stable=True)
        keys = torch.as_tensor(correlations).abs()
        return order[keys[order].argsort(descending=True, stable=True)]

    def _prepare_view(
        self, features: Features, view: str, row_weights: Tensor
    ) -> tuple[ViewModel, LoadingPosterior, Tensor]:
        """Return a model without factors, the posterior, and its columns: those that vary."""
        rows, likelihood = features.rows, self.likelihoods[view]
        values, observed_rows = features.materialize_view(view), rows.get_observed_mask(view)
        missing_mask = rows.get_missing_mask(view) if view in self.identity_views else None
        if missing_mask is None:
            missing_mask = ~observed_rows[:, None].expand_as(values)
        means = features.normalized_weights @ values  # missing entries hold the column's mean
        shift, factor = torch.zeros_like(means), torch.ones_like(means)
        is_varying = values.amax(0) > values.amin(0)
        if likelihood is not GAUSSIAN:
            shift, factor = rows.scalers[view].shift.flatten(), rows.scalers[view].factor.flatten()
            values, factor = rows.read_unscaled(view, slice(None)).flatten(1), factor * is_varying
            check_support(view, values, likelihood)
        if not is_varying.any():
            raise ValueError(f"Every column of the view {view!r} is constant. Leave it out.")
        if not is_varying.all():
            values, missing_mask = values[:, is_varying], missing_mask[:, is_varying]
        posterior: LoadingPosterior
        if likelihood is GAUSSIAN and not (missing_mask.any(1) & observed_rows).any():
            posterior = CompleteGaussianPosterior(values, observed_rows, row_weights)
        else:
            posterior = EntrywisePosterior(values, ~missing_mask, row_weights, likelihood)
        no_loadings, ones = means.new_zeros(len(means), 0), torch.ones_like(means)
        model = ViewModel(likelihood, no_loadings, no_loadings, means, ones, means, shift, factor)
        return model, posterior, is_varying.nonzero()[:, 0]

    def _read_groups(self, features: Features) -> Tensor:
        """Record the groups' names, and return each row's group index."""
        rows = features.rows
        if not self.options.by_group:
            return torch.zeros(len(rows), dtype=torch.int64, device=rows.device)
        if (unknown_count := int((rows.side["group"] < 0).sum())) > 0:
            raise ValueError(f"by_group=True needs every row's group; {unknown_count} have none.")
        indices = pd.factorize(rows.side["group"].cpu().numpy(), sort=True)[0]
        names = pd.Series(rows.get_side_values("group")).groupby(indices).first()
        self.group_names = [str(name) for name in names]
        return torch.from_numpy(indices).to(rows.device)

    def _check_memory(self, features: Features, n_components: int) -> None:
        row_count, column_count = len(features), sum(self.widths.values())
        factor_count = min(n_components, row_count, column_count)
        copy_count = 4 if set(self.likelihoods.values()) == {GAUSSIAN} else 12
        require_memory(
            8
            * (
                copy_count * row_count * column_count
                + 4 * (row_count + column_count) * factor_count**2
            ),
            f"Group factor analysis of {row_count:,} rows with {self.widths} features",
            "Use fewer rows, features or components.",
            features.rows.device,
        )


def _update_model(model: ViewModel, posterior: LoadingPosterior, columns: Tensor) -> ViewModel:
    """Return `model` with the posterior's parameters in the columns with these indices."""
    zeros = model.means.new_zeros(len(model.means), posterior.loadings.shape[1])
    intercepts = model.intercepts.index_copy(0, columns, posterior.intercepts)
    return replace(
        model,
        loadings=zeros.index_copy(0, columns, posterior.loadings),
        loading_variances=zeros.index_copy(0, columns, posterior.loading_variances),
        intercepts=intercepts,
        dispersion=model.dispersion.index_copy(0, columns, posterior.dispersion),
        means=intercepts if model.likelihood is GAUSSIAN else model.means,
    )


def _compute_row_weights(features: Features) -> Tensor:
    """Scale the sample weights to sum to the effective number of distinct rows.

    Copies of a row repeat its noise, so they add no evidence for a factor. Rows of one group, or of
    one sequence, have independent noise given their factors, and do.
    """
    units, weights = features.rows.units, features.normalized_weights
    units = units.within_groups or units
    if units.kind == "distinct rows":
        return weights * units.compute_effective_count(weights.cpu().numpy())
    return weights / weights.square().sum()
