"""Nonparametric canonical correlation analysis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from covary import Method, PerView, per_view


class NCCA(Method):
    """Nonparametric CCA: the most correlated functions of two views, of any form.

    These are the singular functions of p(x, y)/p(x)p(y), after the constant pair (Michaeli, Wang
    and Livescu 2016). The densities are Gaussian kernel estimates over nearest neighbours, so the
    SVD is that of a sparse product, and the Nyström formula extends it to new rows of either view.

    `neighbours`, `width` and `pca` each take one value, or a list or dict with one per view.
    `Method` describes the other arguments and the attributes that all methods have.

    Args:
        n_components: The number of components. `None` is 2, or 1 if the views allow no more.
        neighbours: The number of neighbours per row. `"auto"` is selected on held-out rows.
        width: The bandwidth s in exp(−‖a − b‖²/2s²), on scaled rows. `"auto"` is each row's
            distance to its farthest neighbour.
        pca: The number of principal axes on which distances are measured. `"auto"` is 50.
        balance: Normalise the estimated ratio's marginals. See the optimizer `spectral`.

    Attributes:
        correlations_: Each component's correlation on held-out rows, because a training row is its
            own neighbour. Components keep the order of their singular values.
        neighbours_: The number of neighbours used, by view name.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).normal(size=(200, 1))
        >>> model = NCCA(n_components=1).fit([x, x**2])
        >>> bool(model.heldout_correlations_[0] > 0.95)
        True
    """

    neighbours: PerView[int | str] = "auto"
    width: PerView[float | str] = "auto"
    pca: PerView[int | str] = "auto"
    balance: bool = True

    @property
    def correlations_(self) -> np.ndarray:
        """Each component's correlation on held-out rows; on the training rows if none were."""
        heldout = self.heldout_correlations_
        return super().correlations_ if heldout is None else heldout

    @property
    def neighbours_(self) -> dict[str, int]:
        """By view, the number of neighbours in use."""
        return {view: len(encoder.slots) for view, encoder in self.encoders_.items()}

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return the encoders, objective and optimizer that define this method."""
        options = {
            option: per_view(getattr(self, option), views, option)
            for option in ("neighbours", "width", "pca")
        }
        return {
            "encoders": {
                view: {
                    "name": "neighbours",
                    **{option: values[view] for option, values in options.items()},
                }
                for view in views
            },
            "objective": {"cca": {"ridge": 0}},
            "optimizer": {"name": "spectral", "balance": self.balance},
        }
