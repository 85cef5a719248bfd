import numpy as np

import covary

x = np.random.default_rng(0).normal(size=(2000, 4))
views = [x[:, :2], np.tanh(x[:, :2]) + x[:, 2:]]
model = covary.DCCA(n_components=2, optimizer={"epochs": 5}, random_state=0).fit(views)

table = covary.minibatch_error(model, views, [50, 200, 800])
assert (table["error"] < table["bound"]).all()
