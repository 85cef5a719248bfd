"""Word vectors learned from translations, compared with the raw input vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import TYPE_CHECKING

import numpy as np
from pydantic import PositiveInt
from sklearn.decomposition import PCA

import covary
from covary.reproduction import Result, Trial
from covary.specs import Spec, validate_options

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADINGS = {
    **{"ws353": "WS-353", "ws_sim": "WS-SIM", "ws_rel": "WS-REL", "rg65": "RG-65"},
    **{"mc30": "MC-30", "mturk287": "MTurk-287", "an": "AN", "vn": "VN"},
}
_MAX_PANEL_COLUMNS = 4


class Words(covary.Experiment):
    """Section 4.3 of Wang, Arora, Livescu and Bilmes 2016.

    For each similarity data set, the score `NAME_gain` is Spearman's ρ minus that of the raw
    vectors. `gain` is the mean over those data sets.

    Details:
        pca: With no method, score the first view's principal components: a table with
            `n_components` and `whiten`. With neither, the vectors are in effect only centred.
    """

    details = ("pca",)

    def measure(
        self, model: covary.Method | None, data: covary.Dataset, trial: Trial
    ) -> dict[str, float]:
        """Run the evaluations and, except during a search, add the gains."""
        if data.lookup is None:  # `Trial.restrict_dataset` drops it.
            data = replace(data, lookup=trial.source().load().lookup)
        evaluated_data = data
        if "pca" in trial.details:
            if model is not None:
                raise ValueError("details.pca applies only to a row without a method.")
            evaluated_data = _project_lookup(
                data, validate_options(_PCAOptions, trial.details["pca"])
            )
        scores = covary.evaluate(model, evaluated_data, trial.evaluations)
        if data.tuning:
            return scores
        raw_scores = covary.evaluate(None, data, trial.evaluations)
        gains = {
            f"{name}_gain": score - raw_scores[name]
            for name, score in scores.items()
            if f"{name}_coverage" in scores
        }
        return scores | ({"gain": float(np.mean(list(gains.values()))), **gains} if gains else {})

    def figures(self, results: Sequence[Result]) -> dict[str, Figure]:
        """Draw each row's gain, in a panel for each similarity data set."""
        from matplotlib.figure import Figure

        # The raw vectors have a gain of 0, and are omitted.
        rows = {result.name: result for result in results if any(result.scores("gain"))}
        score_names = (name for result in rows.values() for name in result.records[0].scores)
        gain_names = [name for name in dict.fromkeys(score_names) if name.endswith("_gain")]
        if not gain_names:
            return {}
        n_columns = min(len(gain_names), _MAX_PANEL_COLUMNS)
        n_rows = ceil(len(gain_names) / n_columns)
        figure_size = 2.1 * n_columns + 1.2, (0.2 * len(rows) + 0.7) * n_rows + 0.5
        figure = Figure(figsize=figure_size, layout="constrained")
        grid = figure.subplots(n_rows, n_columns, sharex=True, sharey=True, squeeze=False)
        for ax, name in zip(grid.flat, gain_names, strict=False):
            for position, result in enumerate(rows.values()):
                if len(gains := 100 * np.array(result.scores(name))):
                    ax.barh(position, gains.mean(), color="C0" if gains.mean() >= 0 else "C3")
                    ax.plot(gains, [position] * len(gains), "k.", markersize=3)
            ax.set_title(_HEADINGS.get(key := name.removesuffix("_gain"), key))
            ax.set(yticks=range(len(rows)), yticklabels=rows, ylim=(len(rows) - 0.4, -0.6))
            ax.axvline(0, color="black", linewidth=0.8)
            ax.grid(axis="x", alpha=0.3)
        for ax in grid.flat[len(gain_names) :]:
            ax.remove()
        figure.supxlabel("Spearman's ρ × 100, minus that of the raw vectors. A dot is a seed.")
        return {"gains": figure}


class _PCAOptions(Spec):
    n_components: PositiveInt | None = None
    whiten: bool = False


def _project_lookup(data: covary.Dataset, options: _PCAOptions) -> covary.Dataset:
    """Project the lookup vectors onto the principal components of the training rows."""
    view, words = data.train.names[0], data.test if data.lookup is None else data.lookup
    pca = PCA(**options.model_dump(), svd_solver="covariance_eigh")
    pca.fit(np.asarray(data.train[view][:], dtype=np.float64))
    return replace(data, lookup=covary.Views({view: pca.transform(words[view][:])}, words.side))
