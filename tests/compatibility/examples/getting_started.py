import numpy as np
import pandas as pd

import covary

rng = np.random.default_rng(0)
hidden = rng.normal(size=(400, 2))
genes = pd.DataFrame(hidden @ rng.normal(size=(2, 30)) + rng.normal(size=(400, 30))).add_prefix("g")
lipids = pd.DataFrame(hidden @ rng.normal(size=(2, 8)) + rng.normal(size=(400, 8))).add_prefix("l")
views = covary.Views({"gene": genes, "lipid": lipids})
train, test = views[:300], views[300:]

model = covary.CCA(n_components=3).fit(train, validation=test)
print(model.summary())
assert model.summary().n_suggested == 2

codes = model.transform(genes)  # a bare matrix is the first view
codes = model.transform({"lipid": lipids})
both = model.encode(views)  # {"gene": …, "lipid": …}, aligned, the strongest component first
guess = model.predict({"gene": genes}, view="lipid")
print(model.correlations(test), model.loadings_["lipid"])

deep = covary.DCCAE(n_components=2, optimizer={"epochs": 30}, random_state=0).fit(train)
deep.save("model.safetensors")
assert np.array_equal(covary.load("model.safetensors").transform(genes), deep.transform(genes))

from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

pipeline = make_pipeline(covary.CCA(), LogisticRegression())
search = GridSearchCV(pipeline, {"cca__n_components": [1, 2]}).fit(views, hidden[:, 0] > 0)
search.predict(genes)
