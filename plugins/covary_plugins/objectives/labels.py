"""Validation of the side column `label`."""

from covary import Layout

UNKNOWN_LABEL_HINT = "Mark an unknown label with None, NaN or −1."


def check_class_count(layout: Layout, objective_name: str) -> None:
    """Raise `ValueError` unless the labelled training rows contain at least two classes."""
    if (class_count := layout.side["label"]) < 2:
        raise ValueError(
            f"The objective {objective_name} needs labelled rows of two classes or more, not "
            f"{class_count}. {UNKNOWN_LABEL_HINT}"
        )
