import os
from pathlib import Path

import covary

folder = Path(os.environ["COVARY_DATA"]) / "nutrimouse"
files = [folder / "gene.csv", folder / "lipid.csv", folder / "diet.csv"]

mice = covary.read_views(files, label="diet")
model = covary.CCA(n_components=3).fit(mice)
tests = covary.significance(model, mice, test="permutation", random_state=0)
intervals = covary.bootstrap(model, mice, n_resamples=200, random_state=0)
covary.report(model, mice, "report.html", significance=tests, intervals=intervals)

print(model.summary())
print(tests)
assert (tests["p_value"] < 0.01).all()

covary.plots.correlation_circle(model).savefig("circle.png")
covary.plots.loadings(model, 0, intervals=intervals).savefig("loadings.png")

import pandas as pd

groups = pd.read_csv(folder / "genotype.csv")["genotype"] + ", " + mice.side["label"]
covary.plots.code_map(model, mice, color=groups).savefig("mice.png")
