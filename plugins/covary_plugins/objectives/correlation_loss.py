"""The total correlation for any number of views, which other objectives wrap."""

from covary import Layout, Loss, Objective
from covary.specs import PerView, Ridge


def build_correlation_loss(ridge: PerView[Ridge], layout: Layout) -> Loss:
    """Build the loss of `cca` for two views, and that of `mcca` for more."""
    name = "cca" if len(layout.widths) == 2 else "mcca"
    return Objective.parse({"name": name, "ridge": ridge}).build(layout)
