"""The sections of a report. Importing this module requires matplotlib."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from covary import plots
from covary.data.confounds import CONFOUNDS, has_varying_confounds
from covary.data.side import align_sample_weight, check_side_names
from covary.data.views import Views
from covary.estimator.method import Method
from covary.inference.retrieval import retrieval_scores
from covary.plots.scatter import (
    MAX_SCATTER_ROWS,
    MIN_SCATTER_ROWS,
    get_observed_mask,
    resolve_color_values,
    sample_rows,
)
from covary.plots.validation import check_intervals, get_numeric_views
from covary.reporting import variables
from covary.reporting.markup import Html, render_figure, render_table, render_tag

# These limits keep the page short for any model.
_MAX_COMPONENTS = 2
_MAX_RECONSTRUCTED_VIEWS = 2


class ReportBuilder:
    """Renders the sections that apply to a model. The arguments are those of `covary.report`."""

    def __init__(
        self,
        model: Method,
        views: Any,
        color: Any,
        intervals: Any,
        significance: pd.DataFrame | None,
        sample_weight: Any,
    ) -> None:
        check_intervals(model, intervals)
        self.model = model
        self.views = model.prepare_views(views)
        self._check_side_columns(color)
        self.color_values = resolve_color_values(self.views, color)
        self.sample_weight = None
        if sample_weight is not None:
            weights = align_sample_weight(sample_weight, len(self.views), self.views.index)
            if not weights.any():
                raise ValueError("sample_weight must not be all zero.")
            self.views, self.sample_weight = self.views[weights > 0], weights[weights > 0]
            if self.color_values is not None:
                self.color_values = self.color_values[weights > 0]
        self.intervals = intervals
        self.significance = significance
        self.components = range(min(model.n_components_, _MAX_COMPONENTS))

        # The same sample of rows as in the scatter plots.
        self.sample, _ = sample_rows(self.views)
        self.codes = {
            name: model.fitted_.compute_observed_codes(self.sample, name).cpu().numpy()
            for name in model.fitted_.get_encoded_views(self.sample)
        }
        self.view_pairs = [p for p in combinations(self.codes, 2) if self._has_enough_rows(*p)]
        self.code_map_view = None
        if model.n_components_ > 1:
            self.code_map_view = next(filter(self._has_enough_rows, self.codes), None)
        if color is not None and not self.view_pairs and self.code_map_view is None:
            raise ValueError(
                "color was given, but this report has no scatter plot. One needs at least "
                f"{MIN_SCATTER_ROWS} rows with codes in two views, or in one view with "
                "n_components >= 2. Omit color, or pass such views."
            )

    def render_sections(self) -> list[Html]:
        """Render each section that has content, under its heading."""
        model, components, intervals = self.model, self.components, self.intervals
        sections = {
            "Summary": self._render_summary(),
            "Classification": self._render_classification(),
            "Correlations": self._render_correlations(),
            "Selected variables": variables.render_selection(model, components, intervals),
            "Variables": variables.render_loadings(model, components, intervals),
            "Associations": variables.render_associations(model, self.views, self.color_values),
            "Rows": self._render_scatter_plots(),
            "Retrieval": self._render_retrieval(),
            "Reconstructions": self._render_reconstructions(),
            "Training": self._render_learning_curves(),
            "Settings": self._render_settings(),
        }
        return [
            render_tag("section", render_tag("h2", heading), *elements)
            for heading, content in sections.items()
            if (elements := list(content))
        ]

    def _check_side_columns(self, color: Any) -> None:
        used_names = {*self.model.fitted_.network.layout.side, *[color] * isinstance(color, str)}
        check_side_names(self.views.side.keys() - used_names)
        if CONFOUNDS not in used_names and has_varying_confounds(self.views.side):
            raise ValueError(
                "These rows have the side column 'confounds', and the model was fitted without "
                "it, so the report cannot remove them. Fit with the column, or omit it here."
            )

    def _has_enough_rows(self, *view_names: str) -> bool:
        observed_mask = get_observed_mask([self.codes[name] for name in view_names])
        return bool(observed_mask.sum() >= MIN_SCATTER_ROWS)

    def _render_summary(self) -> Iterator[Html]:
        yield render_tag("pre", str(self.model.summary()))
        yield render_tag(
            "p",
            f"This report uses {len(self.views):,} rows of {', '.join(self.views.names)}. If the "
            "model was fitted on these rows, the scores measured on them are optimistic.",
            " Correlations use the rows' weights; scatter plots and retrieval show each row once."
            * (self.sample_weight is not None),
        )

    def _render_correlations(self) -> Iterator[Html]:
        model = self.model
        if len(model.correlations_):
            paired_names = sorted({name for pair in self.view_pairs for name in pair})
            views = self.views.only(*paired_names) if paired_names else None
            weights = None if views is None else self.sample_weight
            if views is not None and np.allclose(
                model.correlations(views, sample_weight=weights), model.correlations_
            ):
                views = weights = None  # These are the training rows, which the plot already shows.
            yield render_tag(
                "p",
                "The correlation between the views' codes on each component. Correlations on "
                "training rows are optimistic, so rely on held-out rows.",
            )
            figure = plots.correlations(
                model, views, intervals=self.intervals, sample_weight=weights
            )
            yield render_figure(figure, "Correlation by component")
        if self.significance is not None:
            yield render_table(self.significance.rename_axis("component").reset_index())

    def _render_classification(self) -> Iterator[Html]:
        if not is_classifier(self.model):
            return
        if getattr(self.model, "heldout_confusion_", None) is not None:
            yield render_figure(plots.plot_confusion(self.model), "Classes of held-out rows")
        if "label" in self.views.side and pd.notna(self.views.side["label"]).any():
            figure = plots.plot_confusion(self.model, self.views, sample_weight=self.sample_weight)
            yield render_figure(figure, "Classes of the given rows")

    def _render_scatter_plots(self) -> Iterator[Html]:
        model, views, color = self.model, self.views, self.color_values
        if len(views) > MAX_SCATTER_ROWS:
            yield render_tag(
                "p", f"These plots, and retrieval, use {MAX_SCATTER_ROWS:,} rows drawn at random."
            )
        if self.view_pairs:
            pair = self.view_pairs[0]
            for component in self.components:
                figure = plots.view_against_view(model, views, component, pair=pair, color=color)
                yield render_figure(figure, f"View against view, on component {component}")
        if self.code_map_view is not None:
            figure = plots.code_map(model, views, view=self.code_map_view, color=color)
            yield render_figure(figure, "The rows on the first two components")

    def _render_retrieval(self) -> Iterator[Html]:
        if not self.view_pairs:
            return
        metric: Literal["cosine", "euclidean"]
        metric = "cosine" if self.model.n_components_ > 1 else "euclidean"
        codes = Views(self.codes, self.sample.side)
        scores = pd.concat(
            retrieval_scores(None, codes.only(*pair), metric=metric) for pair in self.view_pairs
        )
        match_rule = (
            "Every row of the query's group is a match."
            if "group" in codes.side
            else "The match is the same row, so chance is k ÷ rows."
        )
        yield render_tag(
            "p",
            "The fraction of query rows that have a match among the k nearest rows of the target "
            f"view, by {metric} distance, and the mean reciprocal rank. {match_rule}",
        )
        yield render_table(scores.reset_index())

    def _render_reconstructions(self) -> Iterator[Html]:
        names = [name for name in self.views.names if name in get_numeric_views(self.model)]
        if not names:
            return
        yield render_tag("p", "Sampled rows, as observed and as predicted from each view's codes.")
        for view in names[:_MAX_RECONSTRUCTED_VIEWS]:
            figure = plots.reconstructions(self.model, self.views, view, rows=3)
            yield render_figure(figure, f"Reconstructions of {view}")

    def _render_learning_curves(self) -> Iterator[Html]:
        if "loss" in self.model.history_:
            yield render_figure(plots.learning_curves(self.model), "Learning curves")

    def _render_settings(self) -> Iterator[Html]:
        parameters = self.model.get_params(deep=False)
        settings = [(name, repr(value)) for name, value in parameters.items()]
        yield render_table(pd.DataFrame(settings, columns=["argument", "value"]))
