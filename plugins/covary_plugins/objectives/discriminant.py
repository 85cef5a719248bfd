"""Linear discriminant analysis of codes that rows may lack, and the scoring of its predictions."""

from dataclasses import dataclass
from unicodedata import normalize

import numpy as np
import torch
from torch import Tensor

from covary import Rows
from covary_plugins.objectives.covariance_factors import LABEL

# Added to the within-class covariance of unit-variance codes, which a wide fit can make singular.
_WITHIN_CLASS_RIDGE = 1e-3


@dataclass(frozen=True)
class Discriminant:
    """Gaussian classes with one covariance and equal priors. Leading axes hold several settings.

    Attributes:
        means: Shape (..., n_codes, n_classes).
        covariance: Within a class, shape (..., n_codes, n_codes).
    """

    means: Tensor
    covariance: Tensor

    @classmethod
    def from_codes(cls, codes: Tensor, class_weights: Tensor) -> "Discriminant":
        """Estimate each mean and variance from the rows that have that code.

        Args:
            codes: Standardized, shape (..., n_rows, n_codes), with NaN where a row lacks one.
            class_weights: Each row's weight in its class's column, shape (n_rows, n_classes).
        """
        observed, row_weights = codes.isfinite().double(), class_weights.sum(1)
        means = (codes.nan_to_num().mT @ class_weights / (observed.mT @ class_weights)).nan_to_num()
        residuals = codes - (class_weights > 0).double() @ means.mT
        residuals = (residuals * (row_weights @ observed).rsqrt()[..., None, :]).nan_to_num(0, 0, 0)
        covariance = residuals.mT * row_weights @ residuals
        covariance.diagonal(dim1=-2, dim2=-1).add_(_WITHIN_CLASS_RIDGE)
        return cls(means, covariance)

    def discount_views(self, view_weights: Tensor) -> "Discriminant":
        """Add independent noise to each view's codes, which scales its own logits by its weight."""
        width = self.means.shape[-2] // len(view_weights)
        factors = torch.kron((1 / view_weights - 1).diag(), view_weights.new_ones(width, width))
        return Discriminant(self.means, self.covariance * (1 + factors))

    def compute_logits(self, codes: Tensor) -> Tensor:
        """Classify each row by the marginal distribution of its codes that are not NaN."""
        observed = codes.reshape(-1, *codes.shape[-2:])[0].isfinite()  # the same in every setting
        logits = codes.new_zeros(*codes.shape[:-1], self.means.shape[-1])
        for pattern in observed[:1] if (observed == observed[0]).all() else observed.unique(dim=0):
            rows, means = (observed == pattern).all(1), self.means[..., pattern, :]
            coefficients = torch.linalg.solve(self.covariance[..., pattern, :][..., pattern], means)
            intercepts = (means * coefficients).sum(-2, keepdim=True) / 2
            logits[..., rows, :] = codes[..., rows, :][..., pattern] @ coefficients - intercepts
        return logits


@dataclass(frozen=True)
class HeldoutLogits:
    """Logits of rows that their fit did not see, with the true classes.

    Attributes:
        logits: Shape (..., n_rows, n_classes).
        class_weights: Each row's weight in its true class's column, broadcastable to `logits`.
    """

    logits: Tensor
    class_weights: Tensor

    def compute_confusion(self) -> Tensor:
        """Sum the rows' weights by true class (rows) and predicted class (columns)."""
        classes = torch.arange(self.logits.shape[-1], device=self.logits.device)
        return self.class_weights.mT @ (self.logits.argmax(-1, keepdim=True) == classes).double()

    def compute_balanced_error(self) -> Tensor:
        """Compute the mean over classes of the fraction that is misclassified."""
        confusion = self.compute_confusion()
        return 1 - (confusion.diagonal(dim1=-2, dim2=-1) / confusion.sum(-1)).nanmean(-1)

    def select_factor(self, factors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the least class-balanced log loss of factor·logits, and that one of `factors`."""
        balanced = (self.class_weights / self.class_weights.sum(-2, keepdim=True)).nan_to_num()
        losses = [-(balanced * (f * self.logits).log_softmax(-1)).sum((-2, -1)) for f in factors]
        loss, index = torch.stack(losses).min(0)
        return loss, factors[index]


def read_labels(rows: Rows) -> np.ndarray:
    """Return the rows' labels as objects, with composed and decomposed accents made equal."""
    values = rows.get_side_values(LABEL).tolist()
    return np.array([normalize("NFC", v) if isinstance(v, str) else v for v in values], object)
