"""Orthogonal Procrustes alignment."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from covary import StreamingMethod


class Procrustes(StreamingMethod):
    """Orthogonal alignment of two spaces, such as two sets of embeddings.

    Finds the rotation or reflection R that minimises ‖XR − Y‖ for the centred views X and Y
    (Schönemann 1966): R = UVᵀ, where XᵀY = USVᵀ. The codes are XU and YV. They are not whitened,
    so with all components, distances and cosines within a view are those of its centred rows. With
    few pairs it overfits less than `CCA`, and it has no hyperparameter.

    `Method` describes the other arguments and the attributes that all methods have.

    Args:
        n_components: The number of singular directions to keep. `None` is all that the rows
            determine: the smaller rank of the two centred views.
        scale: Standardize the columns first. It is off by default, because it changes distances.

    Attributes:
        rotation_: R, of shape (n_features of the first view, n_features of the second).

    Example:
        >>> x = np.random.default_rng(0).normal(size=(100, 2))
        >>> quarter_turn = np.array([[0, 1], [-1, 0]])
        >>> model = Procrustes().fit(x, x @ quarter_turn)
        >>> np.allclose(model.rotation_, quarter_turn)
        True
    """

    scale: bool = False

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        return {"encoders": "identity", "objective": "procrustes", "optimizer": "exact"}

    @property
    def rotation_(self) -> np.ndarray:
        """UVᵀ, which maps the first view's centred and scaled rows onto the second's."""
        left, right = self.fitted_.components.weights.values()
        return (left @ right.T).cpu().numpy()
