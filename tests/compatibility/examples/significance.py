import numpy as np

import covary

random = np.random.default_rng(0)
shared = random.normal(size=(40, 2))
gene, lipid = (shared @ random.normal(size=(2, d)) + random.normal(size=(40, d)) for d in (120, 21))

views = covary.Views({"gene": gene, "lipid": lipid})  # or read_views(["gene.csv", "lipid.csv"])
model = covary.CCA(3).fit(views)
print(model.summary())
print(covary.significance(model, views, random_state=0))
print(covary.bootstrap(model, views, random_state=0))
print(covary.cross_validate(model, views))

import numpy as np

import covary

random = np.random.default_rng(0)
age, site = random.normal(size=(120, 1)), np.arange(120) % 4
brain, behaviour = (age + random.normal(size=(120, d)) for d in (6, 4))
views = covary.Views([brain, behaviour], {"confounds": age, "group": site})
print(covary.significance(covary.CCA(2), views, random_state=0))  # age was all they shared
