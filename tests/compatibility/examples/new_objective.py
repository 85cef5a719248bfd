import torch

import covary


def centred_distances(z):
    # By a matrix product, distances near zero would lose their digits, and their gradients.
    distances = torch.cdist(z, z, compute_mode="donot_use_mm_for_euclid_dist")
    return distances - distances.mean(0) - distances.mean(1, keepdim=True) + distances.mean()


class DistanceCorrelation(covary.BatchObjective):
    max_views = 2

    def loss(self, *codes):
        a, b = (centred_distances(z).flatten() for z in codes)
        return -torch.cosine_similarity(a, b, dim=0)

covary.testing.check_objective(DistanceCorrelation())

import numpy as np

x, y = np.random.default_rng(0).uniform(-1, 1, size=(2, 600, 4))
y[:, 0] = x[:, 0] ** 2 + 0.1 * y[:, 0]
views = covary.Views({"x": x, "y": y})
train, test = views[:200], views[200:]

cca = covary.CCA(n_components=1).fit(train)
model = covary.Model(
    n_components=1,
    encoders="linear",
    objective=DistanceCorrelation(),
    optimizer="lbfgs",
    random_state=0,
).fit(train)
assert abs(model.weights_["x"]).argmax() == abs(model.weights_["y"]).argmax() == 0

from matplotlib.figure import Figure

figure = Figure(figsize=(8, 3.4), layout="constrained")
left, right = figure.subplots(1, 2)
covary.plots.view_against_view(cca, test, ax=left)
covary.plots.view_against_view(model, test, ax=right)
left.set_title("CCA")
right.set_title("Distance correlation")
figure.savefig("parabola.png")
