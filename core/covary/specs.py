"""Option types and helpers for plugins."""

from covary.base.spec import (
    Auto,
    NonNegative,
    PerView,
    Positive,
    Ridge,
    Share,
    Spec,
    per_view,
    validate_options,
)

__all__ = [
    "Auto",
    "NonNegative",
    "PerView",
    "Positive",
    "Ridge",
    "Share",
    "Spec",
    "per_view",
    "validate_options",
]
