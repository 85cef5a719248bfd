import covary

genes, lipids = covary.testing.sample_views(widths=(30, 8)).values()  # or DataFrames, AnnData, …

model = covary.CCA(n_components=2).fit({"gene": genes, "lipid": lipids})
print(model.summary())
codes = model.transform(genes)  # one view is enough

variant = covary.Model(
    n_components=2,
    encoders={"name": "mlp", "hidden": [64, 64]},
    objective={"cca": {"ridge": 1e-4}, "reconstruction": {"weight": 0.01}},
    optimizer={"name": "noi", "batch_size": 50, "epochs": 5},
).fit([genes, lipids])
