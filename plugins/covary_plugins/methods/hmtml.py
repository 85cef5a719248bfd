"""Heterogeneous multi-task metric learning."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np

from covary import Method

# The rank for `n_components=None`. A metric must preserve most of a view, so 2 is too few.
_DEFAULT_RANK = 100


class HMTML(Method):
    """Heterogeneous multi-task metric learning: a Mahalanobis metric UₘUₘᵀ for each view.

    It needs a few labelled rows in each view, and unlabelled rows that have all views. It minimises
    (margin loss of labelled pairs) + γ_A·‖𝓒 − 𝓘 ×₁U₁ … ×_M U_M‖² + γ·Σₘ‖Uₘ‖₁ over Uₘ ≥ 0 (Luo, Wen
    and Tao 2016). `y` holds the labels, with −1 where unknown. With `missing="impute"`, a row may
    be NaN in the views that lack it.

    `Method` describes the other arguments and the attributes that all methods have.

    Args:
        n_components: The rank of the metrics. `None` is 100.
        tensor_weight: γ_A, the weight of the objective `tensor_fit`.
        sparsity_weight: γ, the weight of the objective `sparsity`.
        sharpness: ρ of the objective `pair_margin`.
        epochs: The maximum number of passes over the views.
        tolerance: Stop when five epochs reduce the loss by less than this fraction. The default is
            large because later epochs only overfit the few labels.
        checkpoint: A file in which to save the training state, and from which to resume.

    Attributes:
        metrics_: By view name, the metric, of shape (n_features, n_features).

    Example:
        >>> import numpy as np
        >>> from sklearn.datasets import load_iris
        >>> x, species = load_iris(return_X_y=True)
        >>> labels = np.where(np.arange(150) % 5 == 0, species, -1)
        >>> model = HMTML(random_state=0).fit([x[:, ::2], x[:, 1::2]], labels)
        >>> sepal, petal = model.metrics_["view0"].diagonal()
        >>> bool(petal > sepal)
        True
    """

    tensor_weight: float = 1e-3
    sparsity_weight: float = 1e-3
    sharpness: float = 30.0
    epochs: int = 300
    tolerance: float = 0.1
    checkpoint: str | PathLike[str] | None = None

    @property
    def metrics_(self) -> dict[str, np.ndarray]:
        """By view, A in original units, such that (a − b)ᵀA(a − b) is the squared code distance."""
        weights = {view: np.asarray(matrix) for view, matrix in self.weights_.items()}
        return {view: matrix @ matrix.T for view, matrix in weights.items()}

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        return {
            "encoders": {"name": "nonnegative", "width": self.n_components or _DEFAULT_RANK},
            "objective": {
                "pair_margin": {"sharpness": self.sharpness},
                "tensor_fit": {"weight": self.tensor_weight},
                "sparsity": {"weight": self.sparsity_weight},
            },
            "optimizer": {"name": "projected", "epochs": self.epochs, "tolerance": self.tolerance},
            "head": None,  # whitening would undo the metric
        }
