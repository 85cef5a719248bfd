"""UCI's Multiple Features: six feature sets of handwritten digits."""

import numpy as np

import covary
from covary_plugins.datasets.fixed_split import make_fixed_split
from covary_plugins.datasets.local_files import require_file

_COLUMN_COUNTS = {"fac": 216, "fou": 76, "kar": 64, "mor": 6, "pix": 240, "zer": 47}
_LABELS = np.repeat(np.arange(10), 200)  # UCI's files have no labels; they are sorted by digit
_SOURCE_HINT = "It is part of Multiple Features, in the UCI Machine Learning Repository."


class MultipleFeatures(covary.DataSource):
    """2,000 digits as the views `fac`, `fou`, `kar`, `mor`, `pix` and `zer`, split about 3 : 1 : 1.

    Reads `$COVARY_DATA/mfeat`: UCI's files, such as `mfeat-fac`, or mvlearn's, such as
    `mfeat-fac.csv`, which add a header and a label column. The data is by Robert Duin.
    """

    def load(self) -> covary.Dataset:
        """Read and split the six views. Duplicate images stay in one split."""
        arrays = {name: _read_view(name) for name in _COLUMN_COUNTS}
        views = covary.Views(arrays, side={"label": _LABELS})
        train, tune, test = make_fixed_split(views, keys=arrays["pix"])
        return covary.Dataset(train, tune, test, n_components=20, evaluations=("neighbours",))


def _read_view(name: str) -> np.ndarray:
    """Read one view's file in either format, and check its shape and row order."""
    path = require_file("mfeat", [f"mfeat-{name}", f"mfeat-{name}.csv"], _SOURCE_HINT)
    has_labels = path.suffix == ".csv"
    try:
        table = np.loadtxt(path, delimiter=",", skiprows=1) if has_labels else np.loadtxt(path)
    except ValueError as error:
        raise ValueError(f"{path} is not a table of numbers: {error}") from None
    if table.shape != (expected_shape := (len(_LABELS), _COLUMN_COUNTS[name] + has_labels)):
        raise ValueError(f"{path} has the shape {table.shape}, not {expected_shape}. Replace it.")
    if has_labels and (table[:, -1] != _LABELS).any():
        raise ValueError(f"{path} does not list 200 rows of each digit in order. Replace it.")
    return table[:, : _COLUMN_COUNTS[name]]
