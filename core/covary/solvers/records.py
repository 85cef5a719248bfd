"""What a solver receives and returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from covary.base.parts import Layout, Result
from covary.base.spec import Ridge
from covary.data.sampling_units import SamplingUnits
from covary.linalg.moments import Moments
from covary.network.features import Features
from covary.network.preprocessing import Preprocessor
from covary.network.residualization import ConfoundRegression

LABEL = "\0label"
"""The key under which the labels act as a view. No view can be confused with it."""


@dataclass(frozen=True)
class SolverInput:
    """The data and settings of one solve.

    Attributes:
        features: The training features.
        layout: The model's structure.
        pairs: The pairs of views on which candidates are scored.
        validation: The features of the user's validation rows.
        validation_mask: The rows of `features` that training held out.
        score_only: Whether only the held-out score is needed, to compare encoders.
        residualizer: The step that removes confounds, in each fold and from all rows.
        ridges: Each view's requested ridge. `solve_head` sets this and the next.
        unadjusted: With a residualizer, the features before it; `features` are then residuals.
        fold_moments: The moments of each fold of `loss.fold_count`, if they are known.
    """

    features: Features
    layout: Layout
    pairs: list[tuple[str, str]]
    validation: Features | None = None
    validation_mask: np.ndarray | None = None
    score_only: bool = False
    residualizer: Preprocessor | None = None
    ridges: Mapping[str, Ridge] = field(default_factory=dict)
    unadjusted: Features | None = None
    fold_moments: Sequence[Moments] = ()


@dataclass(frozen=True)
class Evidence:
    """The codes on which a solution is scored, and then judged. Usually their rows were held out.

    Attributes:
        correlations: Each component's correlation, averaged over all pairs of views.
        codes: By view, shape (n_rows, n_components). A supervised model also has `LABEL`.
        weights: The rows' weights, which sum to 1.
        observed: By view, which rows have it. A view that all rows have may be left out.
        units: The rows' sampling units.
        pairs: The pairs of `codes` that the model is judged on.
        score: The value by which candidates are compared.
        fold_count: The number of folds that are pooled.
        is_cross_validated: Whether the codes come from refits on folds of the training rows.
        is_joint: Whether the loss also relates three or more views at once.
        search_size: The effective number of independent candidates that it was selected from.
        selection_bias: By how much that selection raised each correlation over `pairs`.
        optimism: If the rows are training rows, the z-score that noise would be fitted to.
        total_count: With `optimism`, the number of rows of which these are a sample.
    """

    correlations: Tensor
    codes: dict[str, Tensor]
    weights: Tensor
    observed: dict[str, Tensor]
    units: SamplingUnits
    pairs: list[tuple[str, str]]
    score: float = 0.0
    fold_count: int = 1
    is_cross_validated: bool = False
    is_joint: bool = False
    search_size: int = 1
    selection_bias: Tensor | float = 0.0
    optimism: float | None = None
    total_count: int = 0

    def add_selection_bias(self, bias: Tensor | float) -> "Evidence":
        """Add the bias of a further selection on the same rows."""
        return replace(self, selection_bias=self.selection_bias + bias)

    def select_components(self, indices: Tensor) -> "Evidence":
        """Keep these components, in this order."""
        codes = {view: block[:, indices] for view, block in self.codes.items()}
        bias = (torch.zeros_like(self.correlations) + self.selection_bias)[indices]
        return replace(
            self, correlations=self.correlations[indices], codes=codes, selection_bias=bias
        )


@dataclass(frozen=True)
class SolverOutput:
    """Weights on each view's features, before the components are ordered and scaled.

    Attributes:
        weights: By view, shape (width, n_components).
        ridges: The ridges that were used.
        features: The features that the weights apply to.
        moments: Their moments, unless they were too wide.
        heldout: The performance on held-out rows, if there were any.
        codes: features·weights, if the solver computed them.
        result: How an iterative solver ended; `None` for a closed form.
        confound_regression: That of the codes. The other fields then describe the residuals.
        is_ordered: Whether the components are to stay in this order.
    """

    weights: dict[str, Tensor]
    ridges: dict[str, float]
    features: Features | None = None
    moments: Moments | None = None
    heldout: Evidence | None = None
    codes: Features | None = None
    result: Result | None = None
    confound_regression: ConfoundRegression | None = None
    is_ordered: bool = False
