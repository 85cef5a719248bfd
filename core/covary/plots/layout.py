"""Figures, panels, legends and labels, created without pyplot's global state."""

from collections.abc import Sequence
from io import BytesIO
from math import ceil
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Text options for user-supplied names: matplotlib would parse "$a_$" as a formula, and fail.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
# A series with more points is rasterized, which keeps SVG and PDF files small.
MAX_VECTOR_POINTS = 1000
MAX_PANEL_COLUMNS = 3
_MAX_LABEL_LENGTH = 26  # Longer labels leave no room for the axes.
_MARKERS = "os^Dv"


class _NotebookFigure(Figure):
    """A figure that notebooks can display. A plain `Figure` needs pyplot to have been used."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := BytesIO(), format="png")
        return buffer.getvalue()


def create_figure(width: float, height: float) -> Figure:
    """Create an empty figure with the given size in inches."""
    return _NotebookFigure(figsize=(width, height), layout="constrained")


def create_panels(
    panel_count: int, panel_size: tuple[float, float], ax: Axes | None = None
) -> tuple[Figure, list[Axes]]:
    """Create a grid of panels of `panel_size` inches, or use `ax` as the only panel."""
    if ax is not None:
        if panel_count > 1:
            raise ValueError(
                f"This plot has {panel_count} panels, but ax holds only one. Select one view with "
                "view=, or omit ax."
            )
        figure = ax.get_figure(root=True)
        assert figure is not None
        return figure, [ax]
    column_count = min(panel_count, MAX_PANEL_COLUMNS)
    row_count = ceil(panel_count / column_count)
    figure = create_figure(panel_size[0] * column_count, panel_size[1] * row_count)
    axes = [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def get_series_style(index: int) -> dict[str, Any]:
    """Return the colour and marker of a series. Markers differ for colour-blind readers."""
    return {"color": f"C{index}", "marker": _MARKERS[(index + index // 10) % len(_MARKERS)]}


def format_label(name: object) -> str:
    """Convert `name` to one printable line, eliding the middle of a long name."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    half = _MAX_LABEL_LENGTH // 2
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[:half]}…{text[1 - half :]}"


def add_legend(ax: Axes, handles: Sequence[Any], labels: Sequence[object], **options: Any) -> None:
    """Add a legend, to the right of `ax` unless `options` has a `loc`."""
    if "loc" not in options:
        options |= {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    # Labels are set afterwards, because `Axes.legend` can hide those that start with "_".
    legend = ax.legend(handles, ["-"] * len(handles), frameon=False, fontsize="small", **options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=format_label(label), **LITERAL_TEXT)
