"""Transposing matrices so that samples are rows. MATLAB's users store them either way."""

from collections.abc import Mapping, Sequence
from warnings import warn

import numpy as np
import pandas as pd

from covary.io.contents import TRANSPOSE_ADVICE, Matrix
from covary.utils.errors import Argument, ArgumentError, ArgumentWarning


def orient_matrices(
    matrices: Sequence[Matrix], row_counts: set[int], row_shapes: Mapping[str, tuple[int, ...]]
) -> None:
    """Transpose, in place, the matrices that need it.

    Args:
        matrices: The views that are matrices.
        row_counts: The numbers of rows of whatever else was read, such as labels.
        row_shapes: By view, the shape that one row must have, where a model fixes it.

    Raises:
        ValueError: If no orientation, or more than one, gives equal numbers of rows.
    """
    row_counts, undecided = set(row_counts), []
    for matrix in matrices:
        should_transpose, shape = matrix.options.transpose, matrix.values.shape
        if should_transpose is None and matrix.has_ambiguous_orientation and len(shape) == 2:
            feature_count = row_shapes.get(matrix.name, (None,))[0]
            if shape.count(feature_count) != 1:
                undecided.append(matrix)
                continue
            should_transpose = shape[1] != feature_count
        if should_transpose:
            _transpose_matrix(matrix)
        row_counts.add(matrix.values.shape[0])
    if undecided:
        _orient_by_shapes(undecided, row_counts)


def _orient_by_shapes(matrices: Sequence[Matrix], row_counts: set[int]) -> None:
    common_sizes = set.intersection(*(set(matrix.values.shape) for matrix in matrices))
    common_sizes = common_sizes & row_counts or common_sizes
    shapes = ", ".join(f"{m} is {m.values.shape[0]} × {m.values.shape[1]}" for m in matrices[:6])
    if not common_sizes:
        raise ValueError(
            f"The matrices share no number of rows: {shapes}. Select the views one by one, as in "
            f"{matrices[0]}."
        )
    row_count = min(common_sizes)
    non_square = [matrix for matrix in matrices if len(set(matrix.values.shape)) == 2]
    should_transpose = {matrix: matrix.values.shape[0] != row_count for matrix in non_square}
    decisions = set(should_transpose.values())
    if len(common_sizes) > 1 or (len(non_square) < len(matrices) and len(decisions) != 1):
        raise ArgumentError(
            f"The samples could be the rows or the columns: {shapes}. ", *TRANSPOSE_ADVICE
        )
    if decisions == {True} and row_count not in row_counts:
        warning = ArgumentWarning(
            f"The {row_count} columns are read as the samples, since the rows differ in number: ",
            *(f"{shapes}. Use ", Argument("transpose", False), " to refuse that."),
        )
        warn(warning, stacklevel=2)
    for matrix in matrices:
        if should_transpose.get(matrix, decisions == {True}):  # a square one follows the others
            _transpose_matrix(matrix)


def _transpose_matrix(matrix: Matrix) -> None:
    values, ids, names = matrix.values, matrix.ids, matrix.column_names
    if names is not None:  # the names of both axes follow the values
        if not hasattr(values, "T"):
            raise ValueError(f"{matrix} is read from disk by rows, so it cannot be transposed.")
        matrix.ids = pd.Index(names, dtype=object)
        matrix.column_names = None if ids is None else list(ids)
    matrix.values = values.T if hasattr(values, "T") else np.asarray(values).T
