"""Rules for automatic options that several encoders share."""

from typing import Any

from covary import Encoder, Scaling, ViewInfo

# With this many columns, some are rarely non-zero and would dominate distances if standardised.
_MIN_COLUMNS_FOR_BOUNDED_SCALING = 100
MAX_IMAGE_CHANNELS = 4  # RGBA


def resolve_auto_options[E: Encoder](encoder: E, **values: Any) -> E:
    """Return `encoder` with each of the named options replaced by its value, if it is `"auto"`."""
    updates = {name: value for name, value in values.items() if getattr(encoder, name) == "auto"}
    return encoder.replace(**updates) if updates else encoder


def select_distance_scaling(view: ViewInfo) -> Scaling:
    """Select the scaling for an encoder that is based on distances between rows."""
    return "bounded" if view.n_columns >= _MIN_COLUMNS_FOR_BOUNDED_SCALING else "robust"
