"""The option `connections`: which pairs of blocks a criterion relates, and how strongly."""

from collections.abc import Mapping

import numpy as np

from covary.specs import NonNegative

type Connections = list[list[NonNegative]] | dict[str, list[str] | dict[str, NonNegative]]


def build_connection_matrix(connections: Connections, blocks: list[str]) -> np.ndarray:
    """Validate `connections`, and return it as a symmetric matrix in the order of `blocks`."""
    if isinstance(connections, Mapping):
        connections = _convert_named_connections(connections, blocks)
    block_count = len(blocks)
    if [len(row) for row in connections] != [block_count] * block_count:
        raise ValueError(
            f"connections must be {block_count} × {block_count}, for {blocks} in that order."
        )
    matrix = np.array(connections, dtype=np.float64)
    if matrix.diagonal().any() or not np.array_equal(matrix, matrix.T):
        raise ValueError("connections must be symmetric, and join no view to itself.")
    return matrix


def _convert_named_connections(
    named: Mapping[str, list[str] | dict[str, float]], blocks: list[str]
) -> list[list[float]]:
    """Convert connections given by view name to a matrix in the order of `blocks`."""
    pair_weights: dict[tuple[str, str], float] = {}
    for name, others in named.items():
        weights = others if isinstance(others, dict) else dict.fromkeys(others, 1.0)
        if unknown := [block for block in (name, *weights) if block not in blocks]:
            raise ValueError(f"connections names the view {unknown[0]!r}; there are {blocks}.")
        pair_weights |= {(name, other): weight for other, weight in weights.items()}
    return [
        [pair_weights.get((a, b), pair_weights.get((b, a), 0.0)) for b in blocks] for a in blocks
    ]
