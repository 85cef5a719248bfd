"""Distance correlation as an objective for covary."""

import torch
from torch import Tensor

import covary


class DistanceCorrelation(covary.BatchObjective):
    """Maximise the statistical dependence, linear or not, between two views' codes.

    With A and B the double-centred matrices of distances between the rows of each view's codes,
    the loss is minus the squared distance correlation, −⟨A, B⟩ / (‖A‖ ‖B‖).

    Székely, Rizzo and Bakirov, "Measuring and testing dependence by correlation of distances",
    2007.
    """

    max_views = 2

    def loss(self, *codes: Tensor) -> Tensor:
        """Compute minus the squared distance correlation of a batch.

        Args:
            *codes: The codes of the two views, each of shape (batch_size, n_components).

        Returns:
            A scalar in [−1, 0].
        """
        a, b = (_compute_centered_distances(z).flatten() for z in codes)
        return -torch.cosine_similarity(a, b, dim=0)


def _compute_centered_distances(z: Tensor) -> Tensor:
    # The matrix-product mode loses precision near zero, in the distances and their gradients.
    distances = torch.cdist(z, z, compute_mode="donot_use_mm_for_euclid_dist")
    return distances - distances.mean(0) - distances.mean(1, keepdim=True) + distances.mean()
