"""The orthogonal Procrustes objective."""

from covary import Layout, Loss, Objective


class Procrustes(Objective):
    """Rotates two views onto each other, which preserves the distances within each.

    It maximises tr(UᵀC₁₂V) subject to UᵀU = VᵀV = I, which gives the singular vectors of the
    cross-covariance (Schönemann 1966). These are the directions of `pls`, but the codes are not
    rescaled to unit variance, and `n_components=None` keeps all of them. It cannot train encoders.
    """

    max_views = 2
    full_width = True

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        loss = Objective.parse("pls").build(layout)
        loss.unit_variance = False
        return loss
