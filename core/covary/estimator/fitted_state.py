"""A fitted model, as tensors. Every method of an estimator works through it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import isfinite
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from covary.base.capabilities import SupportsPosterior
from covary.base.parts import Result
from covary.data.arrays import iter_chunk_slices, read_rows_no_copy
from covary.data.confound_imputation import impute_new_classes
from covary.data.confounds import CENTER_WITHIN, CONFOUNDS
from covary.data.missing import Missing, MissingValueMask
from covary.data.overlap import TrainingFingerprint
from covary.data.rows import Rows, check_row_count, select_usable_rows
from covary.data.side import check_side_names
from covary.data.views import Schema, Views
from covary.estimator.verdict import Verdict
from covary.linalg.moments import Moments
from covary.network.features import Features
from covary.network.network import Columns, Network
from covary.network.residualization import center_classes
from covary.solvers.components import Components
from covary.training.problem import Problem
from covary.utils.device import disable_tf32
from covary.utils.errors import Argument, ArgumentError

_SCORING_BATCH_SIZE = 1000
_CENTER_WITHIN_ARGUMENT = Argument(
    "side", "center_within=COLUMN", "Views(views, side={'center_within': ...})"
)
_CONFOUNDS_ARGUMENT = Argument("confounds", "COLUMNS", "Views(views, side={'confounds': ...})")


@dataclass(frozen=True)
class SufficientStatistics:
    """The row count and the moments of the unscaled columns: all that a linear fit needs.

    Attributes:
        n_rows: The number of rows.
        moments: Their moments.
        unit_count: Their effective number of sampling units; `None` is `n_rows`.
        rounding_variances: Each column's variance from decimal rounding, if any has some.
        is_weighted: Whether any rows had unequal weights.
    """

    n_rows: int
    moments: Moments
    unit_count: float | None = None
    rounding_variances: Tensor | None = None
    is_weighted: bool = False


@dataclass
class FittedState:
    """Everything that a fit produces.

    Attributes:
        schema: The training views' shapes and names.
        network: The fitted modules.
        components: The head, and the statistics of its codes.
        ridges: The head's ridges.
        missing: The policy for NaN.
        result: How the optimizer ended.
        statistics: Those from which `partial_fit` can continue.
        outliers: For each input row, whether a loss filtered it out.
        is_weighted: Whether the rows had unequal sample weights.
        covariance_error: The sampling error of `components.covariance`, as a correlation; 0 if it
            comes from ample complete rows.
        unobserved_columns: By view, the indices of any columns that were NaN in every row.
        fingerprint: What identifies the training rows.
        assessment: The `verdict`, or a function that computes it on first use.
    """

    schema: Schema
    network: Network
    components: Components
    ridges: dict[str, float]
    missing: Missing
    result: Result
    statistics: SufficientStatistics | None = None
    outliers: Tensor | None = None
    is_weighted: bool = False
    covariance_error: float = 0.0
    unobserved_columns: dict[str, list[int]] = field(default_factory=dict)
    fingerprint: TrainingFingerprint | None = None
    assessment: Verdict | Callable[[], Verdict | None] | None = None

    @property
    def verdict(self) -> Verdict | None:
        """Which components are beyond chance; `None` if there was nothing to judge them on."""
        if callable(assessment := self.assessment):
            self.assessment = assessment = assessment()
        return assessment

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"assessment": self.verdict}  # the function may refer to training rows

    def check_sample_weight(self, sample_weight: Any, caller: str) -> None:
        """Raise `ValueError` if the model was fitted with weights and `caller` was given none."""
        if self.is_weighted and sample_weight is None:
            raise ArgumentError(
                f"This model was fitted with weights, so {caller} needs ",
                Argument("sample_weight", "COLUMN", "sample_weight"),
                " too. To weight these rows equally, pass ones.",
            )

    @property
    def device(self) -> torch.device:
        """The device of the model's tensors."""
        return self.components.covariance.device

    def get_encoded_views(self, views: Views) -> list[str]:
        """Return the names of those views that have an encoder. There must be one."""
        if names := [name for name in views.names if name in self.network.encoders]:
            return names
        raise ValueError(
            f"The view {views.names[0]!r} has no encoder in this model. Pass one of "
            f"{list(self.network.encoders)}."
        )

    def rows(self, views: Views) -> Rows:
        """Return every row, with NaN imputed unless `missing="error"`."""
        return Rows(views, self.network.scalers, self.device, impute=self.missing != "error")

    def codes(self, views: Views, name: str, head: bool = True, unadjusted: bool = False) -> Tensor:
        """Compute one view's codes. Under `missing="drop"`, a row with any NaN gets NaN."""
        regression = self.components.confound_regression
        if not head or regression is None or unadjusted:
            return self._compute_unadjusted_codes(self.rows(views), name, head)
        if CONFOUNDS not in views.side:
            self.check_unadjusted_allowed(unadjusted)
        assert self.schema.confounds is not None
        allow_nan = self.missing == "drop"
        encoded = self.schema.confounds.apply(views.side[CONFOUNDS], views.index, allow_nan)
        confounds = torch.from_numpy(encoded).to(self.device)
        rows = replace(
            self.rows(self._impute_new_classes(views.only(name))), side={CONFOUNDS: confounds}
        )
        codes = self._compute_unadjusted_codes(rows, name, head)
        codes = codes - regression.compute_effect(name, confounds)
        if regression.classes is None:
            return codes
        new_classes = regression.find_new_classes(views.side[CENTER_WITHIN])
        return self._center_new_classes(codes, views.only(name), new_classes)

    def compute_observed_codes(self, views: Views, name: str, unadjusted: bool = False) -> Tensor:
        """Compute one view's codes, with NaN for a row that lacks the whole view."""
        codes = self.codes(views, name, unadjusted=unadjusted)
        if self.missing == "impute":
            codes[~MissingValueMask.from_views(views.only(name)).present[name]] = torch.nan
        return codes

    def check_unadjusted_allowed(self, unadjusted: bool) -> None:
        """Raise `ValueError` if codes would keep confounds without the caller asking for that."""
        if (regression := self.components.confound_regression) is not None and not unadjusted:
            raise ArgumentError(
                "This model removes confounds, so it needs those of these rows: pass ",
                _CONFOUNDS_ARGUMENT if regression.classes is None else _CENTER_WITHIN_ARGUMENT,
                ". For codes that keep their effect, pass ",
                Argument("unadjusted", True),
                ".",
            )

    def get_posterior(self) -> SupportsPosterior | None:
        """Return the loss that is a generative model of the columns, if the head is its own."""
        loss = self.network.terms[0].loss
        is_own_head = self.network.is_identity and not self.network.layout.trained
        return loss if is_own_head and isinstance(loss, SupportsPosterior) else None

    def compute_mean_codes(self, views: Views, unadjusted: bool = False) -> Tensor:
        """Compute each row's posterior mean, or else its mean code over the views that it has."""
        names = self.get_encoded_views(views)
        if (posterior := self.get_posterior()) is not None:
            return self._infer_codes(posterior, views.only(*names), unadjusted)
        codes = torch.stack(
            [self.compute_observed_codes(views, n, unadjusted) for n in names]
        ).nanmean(0)
        return codes.nan_to_num(0) if self.missing == "impute" else codes

    def select_scoring_rows(self, views: Views, partial: bool, sample_weight: Any = None) -> Rows:
        """Select the rows on which a score is computed. With `partial`, they may lack views."""
        check_side_names(views.side.keys() - self.network.layout.side.keys())
        has_confounds = self.components.confound_regression is not None
        if has_confounds and CONFOUNDS not in views.side:
            raise ArgumentError(
                "This model's correlations are partial ones, so they need the confounds of these "
                "rows. Pass ",
                _CONFOUNDS_ARGUMENT,
                ".",
            )
        rows = select_usable_rows(
            self._impute_new_classes(views),
            self.network.scalers,
            self.device,
            self.missing,
            min_views=2 if partial and not has_confounds else None,
            sample_weight=sample_weight,
            side=[name for name in self.network.layout.side if name != "group"],
            coding=self.schema.confounds,
        )
        check_row_count(rows, "Scoring")
        return rows

    @disable_tf32()
    def encode_rows(self, rows: Rows) -> Features:
        """Compute the rows' codes, adjusted for any confounds, without the head's bias."""
        codes = self.network.encode_rows(rows).apply_weights(self.components.weights)
        regression = self.components.confound_regression
        return codes if regression is None else regression.compute_residuals(codes)

    @disable_tf32()
    def compute_loss(self, rows: Rows) -> float:
        """Compute the training loss on these rows."""
        return Problem(self.network, rows).evaluate(rows, _SCORING_BATCH_SIZE)["loss"]

    def weights(self, name: str) -> Tensor:
        """Return the weights on a linear encoder's unscaled columns, or on any other's outputs."""
        weights, scaler = self.components.weights[name], self.network.scalers[name]
        if not self.network.layout.encoders[name].linear:
            return weights
        if not isinstance(self.network.encoders[name], Columns):
            origin = scaler.mean.new_zeros(weights.shape[1], *scaler.mean.shape).requires_grad_()
            with torch.enable_grad(), disable_tf32():
                total = (self.network.encode(name, origin).double() * weights.T).sum()
                weights = torch.autograd.grad(total, origin)[0].flatten(1).T
        return scaler.factor.view(-1, 1) * weights

    def get_selection_weights(self, name: str) -> Tensor:
        """Return weights on a linear view's scaled columns, nonzero where a component selects.

        A deflated component's code also has weights on the variables of earlier components.
        """
        matrices = (term.loss.get_selection_weights(name) for term in self.network.terms)
        if (weights := next((m for m in matrices if m is not None), None)) is not None:
            return weights
        return (self.weights(name) / self.network.scalers[name].factor.view(-1, 1)).nan_to_num()

    def list_selected_variables(self) -> dict[str, list[list[str | int]]]:
        """List each linear view's selected columns by component, largest weight first."""
        selected = {}
        for name, encoder in self.network.layout.encoders.items():
            if encoder.linear:
                magnitudes = self.get_selection_weights(name).abs().T.cpu()
                columns = self.schema.columns[name] or range(magnitudes.shape[1])
                orders = (
                    m.argsort(descending=True, stable=True)[: m.count_nonzero()] for m in magnitudes
                )
                selected[name] = [[columns[i] for i in order.tolist()] for order in orders]
        return selected

    def loadings(self, name: str) -> Tensor:
        """Return each column's correlation with its view's codes, or the first encoded view's."""
        source = name if name in self.network.encoders else next(iter(self.network.encoders))
        code_slice, scaler = self.components.get_code_slice(source), self.network.scalers[name]
        code_std = self.components.covariance.diagonal()[code_slice].sqrt()
        loadings = self.components.cross[name][code_slice].T / code_std
        return (
            (loadings / (scaler.spread * scaler.factor).view(-1, 1))
            .nan_to_num(0, 0, 0)
            .clamp(-1, 1)
        )

    def _impute_new_classes(self, views: Views) -> Views:
        return impute_new_classes(views, self.schema.confounds, self.network.scalers)

    def _center_new_classes(self, codes: Tensor, view: Views, names: pd.Series) -> Tensor:
        """Center one view's codes within each class that has a name, on the rows that have it."""
        if names.isna().all():
            return codes
        is_present = MissingValueMask.from_views(view).present[view.names[0]]
        names = names.where(is_present & codes.isfinite().all(1).cpu().numpy())
        if (counts := names.value_counts()).min() == 1:
            raise ValueError(
                f"The class {counts.idxmin()!r} of the side column {CENTER_WITHIN!r} was not in "
                f"training and has one row of the view {view.names[0]!r} here, so centering would "
                "leave nothing. Pass all its rows together."
            )
        return center_classes(codes, names, torch.ones_like(codes[:, 0]), 0.0)

    def _infer_codes(self, posterior: SupportsPosterior, views: Views, unadjusted: bool) -> Tensor:
        """Compute E[z]. Under `missing="drop"`, a row's views with any NaN are left out."""
        rows, parts, corrections = self.rows(views), [], {}
        if self.components.confound_regression is not None and not unadjusted:
            # Any change of the columns that gives the adjusted codes gives the adjusted posterior.
            for name in views.names:
                change = self.codes(views, name) - self.codes(views, name, unadjusted=True)
                corrections[name] = change, torch.linalg.pinv(self.components.weights[name])
        for chunk in rows.iter_chunk_slices():
            blocks = {
                n: s(rows.read_unscaled(n, chunk)).flatten(1)
                for n, s in self.network.scalers.items()
                if n in views
            }
            for name, (change, inverse) in corrections.items():
                blocks[name] += change[chunk] @ inverse
            if self.missing != "drop":
                parts.append(posterior.infer(blocks))
                continue
            dropped = {name: block.isnan().any(1, keepdim=True) for name, block in blocks.items()}
            codes = posterior.infer(
                {n: blocks[n].masked_fill(dropped[n], torch.nan) for n in blocks}
            )
            parts.append(codes.masked_fill(torch.stack([*dropped.values()]).all(0), torch.nan))
        return torch.cat(parts)

    def _compute_unadjusted_codes(self, rows: Rows, name: str, head: bool) -> Tensor:
        views = rows.views
        if head and name in self._affine_maps:
            view, (shift, weights, bias) = views[name], self._affine_maps[name]
            slices = iter_chunk_slices(len(views), len(shift))
            chunks = (read_rows_no_copy(view, chunk, torch.float64) for chunk in slices)
            parts = [torch.addmm(bias, each.to(shift.device) - shift, weights) for each in chunks]
            codes = parts[0] if len(parts) == 1 else torch.cat(parts)
            if isfinite(codes.sum()):  # otherwise there is a NaN, to report or impute below
                return codes
        features = self.network.encode_rows(rows)
        with disable_tf32():
            codes = features.materialize_view(name, self.components.weights[name] if head else None)
        if head:
            codes += self.components.biases[name]
        if self.missing == "drop":
            codes[~MissingValueMask.from_views(views.only(name)).complete] = torch.nan
        return codes

    @cached_property
    def _affine_maps(self) -> dict[str, tuple[Tensor, Tensor, Tensor]]:
        """For views with the `identity` encoder: the shift, weights and bias of their codes."""
        return {
            name: (self.network.scalers[name].shift.flatten(), self.weights(name), bias)
            for name, bias in self.components.biases.items()
            if isinstance(self.network.encoders[name], Columns)
            and self.network.scalers[name].is_affine
        }
