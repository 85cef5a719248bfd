import numpy as np
from sklearn.datasets import load_wine
from sklearn.neighbors import KNeighborsClassifier
import covary

x, classes = load_wine(return_X_y=True)
views = {"first": x[:, :6], "second": x[:, 6:]}
known = np.arange(len(x)) % 6 == 0
model = covary.HMTML(random_state=0).fit(views, np.where(known, classes, -1))

metric = {"VI": model.metrics_["second"]}
neighbours = KNeighborsClassifier(1, metric="mahalanobis", metric_params=metric)
neighbours.fit(views["second"][known], classes[known])
assert neighbours.score(views["second"][~known], classes[~known]) > 0.85

import numpy as np
import torch
import covary


class Bounded(torch.nn.Linear):
    def project(self):
        self.weight.clamp_(-0.1, 0.1)


x, noise = np.random.default_rng(0).normal(size=(2, 100, 4))
optimizer = {"name": "projected", "epochs": 10}
model = covary.Model(2, encoders=Bounded(4, 2), optimizer=optimizer).fit([x, x + noise])
assert all(module[0].weight.abs().max() <= 0.1 for module in model.encoders_.values())
