"""The class labels that an evaluation scores codes against."""

import numpy as np
import pandas as pd

import covary


def get_labels(views: covary.Views, evaluation_name: str, column: str = "label") -> np.ndarray:
    """Return the side column `column` as an array of shape (n_rows,).

    Raises:
        ValueError: If the column is absent, or does not give each row exactly one label.
    """
    if column not in views.side:
        raise ValueError(
            f"The evaluation {evaluation_name} needs the side column {column!r}. Build each split "
            f"as Views(views, side={{{column!r}: ...}})."
        )
    labels = views.side[column].ravel()
    if len(labels) != len(views) or pd.isna(labels).any():
        raise ValueError(
            f"The evaluation {evaluation_name} needs exactly one label in every row of the side "
            f"column {column!r}. Remove the rows without one."
        )
    return labels
