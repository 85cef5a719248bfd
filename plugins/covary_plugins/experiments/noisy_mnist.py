"""Noisy MNIST: Table 1, with the t-SNE plots of Figures 3 and 4."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.manifold import TSNE, LocallyLinearEmbedding

import covary
from covary.reproduction import Result, Trial

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PERPLEXITY = 20  # As in the paper.
_MAX_PANEL_COLUMNS = 4


class NoisyMNIST(covary.Experiment):
    """Section 4.1 of Wang, Arora, Livescu and Bilmes 2016.

    Details:
        tsne_rows: With seed 0, embed the first view's codes of this many test rows.
        lle_neighbours: Also embed their 10-dimensional locally linear embedding, as in Figure 3b.
    """

    details = ("tsne_rows", "lle_neighbours")

    def keep(
        self, model: covary.Method | None, data: covary.Dataset, trial: Trial
    ) -> dict[str, Any]:
        """Compute the t-SNE embeddings that the trial's details request, with their labels."""
        if trial.seed != 0 or not (row_count := trial.details.get("tsne_rows")):
            return {}
        view = data.test.names[0]
        rows = data.test.only(view)[:row_count]
        codes = (model.encode(rows) if model else rows)[view][:].reshape(len(rows), -1)
        panels = {"": codes}
        if neighbours := trial.details.get("lle_neighbours"):
            lle = LocallyLinearEmbedding(n_neighbors=neighbours, n_components=10, random_state=0)
            panels[", then LLE"] = lle.fit_transform(codes)
        return {
            "labels": rows.side["label"].tolist(),
            "panels": {suffix: _embed_tsne(points) for suffix, points in panels.items()},
        }

    def figures(self, results: Sequence[Result]) -> dict[str, Figure]:
        """Draw a t-SNE panel for each saved embedding, coloured by digit."""
        from matplotlib.figure import Figure

        panels = [
            (result.row + suffix, np.array(points), record.kept["labels"])
            for result in results
            if result.value is None
            for record in result.records
            for suffix, points in record.kept.get("panels", {}).items()
        ]
        if not panels:
            return {}
        n_columns = min(len(panels), _MAX_PANEL_COLUMNS)
        n_rows = ceil(len(panels) / n_columns)
        figure = Figure(figsize=(3 * n_columns + 0.8, 3 * n_rows), layout="constrained")
        for index, (title, points, labels) in enumerate(panels, 1):
            ax = figure.add_subplot(n_rows, n_columns, index, title=title, xticks=[], yticks=[])
            area = min(12, 10_000 / len(points))  # Bounds the total marker area.
            x, y = points.T
            collection = ax.scatter(x, y, s=area, c=labels, cmap="tab10", vmin=-0.5, vmax=9.5, lw=0)
        legend = collection.legend_elements(num=np.unique(labels).tolist())
        figure.legend(*legend, loc="outside right center", title="Digit", frameon=False)
        return {"tsne": figure}


def _embed_tsne(codes: np.ndarray) -> list[list[float]]:
    """Embed `codes` in two dimensions, rounded to keep the JSON record small."""
    points = TSNE(perplexity=_PERPLEXITY, random_state=0).fit_transform(codes)
    return points.astype(np.float64).round(2).tolist()
