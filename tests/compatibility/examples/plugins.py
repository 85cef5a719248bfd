import torch
from torch import nn

import covary


class Covariance(covary.MomentObjective):
    """Rewards covariance between the views, and keeps each view's codes near white."""

    max_views, equal_widths = 2, True
    stiffness: float = 1.0

    def loss(self, moments):
        own = [moments.covariance(view) for view in moments.views]
        strain = sum((c - torch.eye(len(c)).to(c)).square().sum() for c in own)
        return self.stiffness * strain - moments.covariance(*moments.views).trace()


covary.testing.check_objective(Covariance())
covary.register("covariance", Covariance)
views = covary.testing.sample_views()
covary.Model(2, encoders="linear", objective="covariance", optimizer="lbfgs").fit(views)

class Classify(covary.Objective):
    side = ("label",)

    def build(self, layout):
        return CrossEntropy(layout)


class CrossEntropy(covary.Loss):
    def __init__(self, layout):
        super().__init__()
        self.view, width = next(iter(layout.widths.items()))
        self.classifier = nn.Linear(width, layout.side["label"])

    def statistics(self, batch):
        logits, labels = self.classifier(batch.outputs[self.view]), batch.side["label"]
        errors = nn.functional.cross_entropy(logits, labels, ignore_index=-1, reduction="none")
        return {"error": errors.mean()}


covary.testing.check_objective(Classify())

from covary.capabilities import Projection


class BestColumns(covary.Objective):
    """Each component is one column of each view."""

    max_views = 2

    def build(self, layout):
        return Picks()


class Picks(covary.Loss):
    needs_moments = True

    def project(self, features, n_components):
        a, b = features.widths
        cross = features.moments.covariance(a, b)
        sizes, partners = cross.abs().max(1)
        best = sizes.topk(n_components).indices
        left, right = (torch.eye(width).to(cross) for width in cross.shape)
        signs = cross[best, partners[best]].sign()
        return Projection({a: left[:, best], b: right[:, partners[best]] * signs})


covary.testing.check_objective(BestColumns())

class Squares(covary.Encoder):
    def build(self, view):
        return WithSquares()


class WithSquares(nn.Module):
    def forward(self, rows):
        return torch.cat([rows, rows**2], dim=1)


class QuadraticCCA(covary.Method):
    ridge: covary.PerView[covary.Ridge] = "auto"

    def parts(self, views):
        return {"encoders": Squares(), "objective": {"cca": {"ridge": self.ridge}}}


covary.testing.check_method(QuadraticCCA, custom=[Squares])
