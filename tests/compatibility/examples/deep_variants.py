import covary

views, brief = covary.testing.sample_views(300), {"epochs": 10}
covary.Model(2, objective="eckart_young", optimizer=brief).fit(views)
private = covary.VCCA(2, n_private=1, optimizer=brief).fit(views).encode_private(views)

import numpy as np

random = np.random.default_rng(0)
x = random.normal(size=(600, 2))
y = np.sin(2 * x) + 0.2 * random.normal(size=(600, 2))

model = covary.NCCA(2).fit([x, y])
print(model.neighbours_, model.heldout_correlations_)

covary.Model(2, objective="margin", optimizer=brief).fit([x, y])
covary.Model(2, objective=["cca", "hsic"], optimizer=brief).fit([x, y])

labels = np.where(x[:, 0] > 0, "east", "west").astype(object)
labels[40:] = None
objective = {"cca": {}, "supervised": {"classes": ["east", "west"]}}
model = covary.Model(2, objective=objective, optimizer=brief).fit([x, y], labels)
print(covary.objectives.Supervised.predict(model, x[:5]))
print(covary.objectives.Supervised.probabilities(model, {"view1": y[:5]}))

walks = random.normal(size=(600, 8, 3)).cumsum(1) + x[:, :1, None]
walks[::2, 5:] = np.nan
encoders = [{"name": "recurrent", "cell": "gru", "bidirectional": True}, "mlp"]
covary.Model(1, encoders=encoders, optimizer=brief, missing="impute").fit([walks, y])
