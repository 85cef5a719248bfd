import numpy as np

import covary

x = np.random.default_rng(0).normal(size=(600, 2))
views = {"x": x, "y": x**2}

model = covary.SplitAE(n_components=2, optimizer={"epochs": 100}, random_state=0).fit(views)
codes = model.transform(x)
y = model.predict({"x": x}, view="y")  # through q, in y's own units

import numpy as np
from torch import nn

import covary

random = np.random.default_rng(0)
views = {"table": random.normal(size=(200, 5)), "image": random.normal(size=(200, 1, 8, 8))}
painter = nn.Sequential(
    nn.Linear(3, 64), nn.GELU(), nn.Unflatten(1, (4, 4, 4)), nn.ConvTranspose2d(4, 1, 2, stride=2)
)
model = covary.BimodalAE(3, decoders={"table": "mirror", "image": painter}, optimizer={"epochs": 2})
assert model.fit(views).predict({"table": views["table"]}).shape == (200, 1, 8, 8)

import numpy as np

import covary

x = np.random.default_rng(0).normal(size=(600, 4))
encoder = {"name": "mlp", "hidden": [32, 32], "pretraining": {"epochs": 10}}
model = covary.CorrAE(2, encoders=encoder, optimizer={"epochs": 5}).fit([x, np.tanh(x)])
