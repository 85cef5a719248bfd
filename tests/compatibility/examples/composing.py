from torch import nn

import covary

views = covary.testing.sample_views(300)  # view0 has 5 columns, and view1 has 4
model = covary.Model(
    n_components=2,
    encoders={
        "view0": {"name": "mlp", "hidden": [32, 32]},
        "view1": nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2)),
    },
    objective={"cca": {"ridge": 1e-4}, "reconstruction": {"weight": 0.01}},
    optimizer=covary.optimizers.NOI(batch_size=50, epochs=10),
    random_state=0,
).fit(views)

model.set_params(objective__cca__ridge=1e-3, optimizer__epochs=20)  # as a search would

nystrom_tcca = covary.Model(2, encoders={"name": "nystrom", "rank": 30}, objective="tensor")
nystrom_tcca.fit(covary.testing.sample_views(200, widths=(5, 4, 3)))

try:
    covary.Model(encoders="mlp", optimizer="exact").fit(views)
except ValueError as error:
    print(error)  # … cannot train the encoder … Use the optimizer 'stochastic', 'noi' or 'lbfgs'.

from pathlib import Path

Path("variant.toml").write_text("""
n_components = 2
encoders = { name = "mlp", hidden = [32] }
optimizer = { name = "lbfgs", epochs = 10 }

[objective]
cca = {}
reconstruction = { weight = 0.01, decoders = "linear" }
""")
covary.Model.from_recipe("variant.toml").fit(views)
