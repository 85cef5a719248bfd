import numpy as np

import covary

views = covary.testing.sample_views(200, widths=(5, 4, 3))
model = covary.PLS(2).fit(views)
by_covariance = np.argsort(-model.covariances_)

import pandas as pd

random = np.random.default_rng(0)
table = pd.DataFrame({"age": random.normal(50, 9, 200), "site": random.choice(["a", "b"], 200)})
study = covary.Views(views.only("view0", "view1"), {"confounds": table})
model = covary.PartialCCA(2).fit(study[:150])
model.correlations(study[150:])

deep = covary.Model(2, encoders="mlp", objective="partial_cca", optimizer={"epochs": 5}).fit(study)

chain = covary.RGCCA(2, connections={"view1": ["view0", "view2"]}, scheme="horst").fit(views)
supervised = covary.RGCCA(2, supervised=True).fit(views, views.side["label"])
codes = supervised.transform(views["view0"])

sparse = covary.SparseCCA(2, n_variables=[3, 2, 2]).fit(views)
chosen = covary.SparseCCA(2, penalty="elastic_net").fit(views)
print(sparse.weights_["view0"], chosen.n_variables_)

x, y = np.random.default_rng(0).normal(size=(2, 500, 3))
x[:50] += 20
y[:50] += 20  # plain CCA would report 0.99
robust = covary.RobustCCA(1).fit(x, y)
assert robust.outliers_[:50].all() and robust.correlations_[0] < 0.2

x, y = random.normal(size=(500, 1)) + random.normal(size=(2, 500, 3))
x[y[:, 0] > 0, 0] = np.nan
model = covary.ProbabilisticCCA(1, missing="impute").fit(x, y)
print(model.log_likelihood_, model.means_, model.factor_loadings_, model.noise_)
