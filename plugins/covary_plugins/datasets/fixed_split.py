"""A fixed split for data sets that do not define one."""

import numpy as np
import pandas as pd

import covary


def make_fixed_split(views: covary.Views, keys: np.ndarray) -> list[covary.Views]:
    """Shuffle the rows with a fixed seed, and split them 3 : 1 : 1 for training, tuning and test.

    Args:
        views: The rows to split.
        keys: Array of shape (n_rows, n_columns). Rows with equal keys go to the same split, so
            that no test row duplicates a training row.
    """
    key_ids, unique_keys = pd.factorize(np.array([row.tobytes() for row in keys], dtype=object))
    key_count = len(unique_keys)
    ranks = np.random.default_rng(0).permutation(key_count)[key_ids]
    order = np.argsort(ranks, kind="stable")
    boundaries = np.searchsorted(ranks[order], [key_count * 3 // 5, key_count * 4 // 5])
    return [views[row_indices] for row_indices in np.split(order, boundaries)]
