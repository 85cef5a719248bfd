"""The objective of symmetric partial least squares."""

from covary import Features, Layout, Loss, Objective
from covary.capabilities import Projection
from covary.numerics import leading_eigenvectors, leading_singular_vectors
from covary_plugins.objectives.covariance import zero_within_view_blocks


class PLS(Objective):
    """Maximises the covariance between views along unit-norm directions.

    For two views it maximises uᵀC₁₂v subject to ‖u‖ = ‖v‖ = 1, which gives the singular vectors of
    the cross-covariance (Tucker 1958). For more views it maximises Σ_{m≠j} hₘᵀCₘⱼhⱼ subject to Σₘ
    ‖hₘ‖² = 1. It cannot train encoders, which could increase a covariance without bound.
    """

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return CovarianceLoss()


class CovarianceLoss(Loss):
    """Solves for the leading directions of the between-view covariance."""

    needs_moments = rotation_invariant = True

    def project(self, features: Features, n_components: int) -> Projection:
        """Compute unit-norm weights from the moments of `features`."""
        moments, views = features.moments, list(features.widths)
        if len(views) == 2:
            weights = leading_singular_vectors(moments.covariance(*views), n_components)
            return Projection(dict(zip(views, weights, strict=True)))
        between = zero_within_view_blocks(moments.joint, moments.widths.values())
        _, vectors = leading_eigenvectors(between, n_components)
        return Projection({view: vectors[columns] for view, columns in moments.spans.items()})
