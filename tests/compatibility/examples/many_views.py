import numpy as np
import covary

rng = np.random.default_rng(0)
shared = rng.normal(size=(600, 3))
views = [shared @ rng.normal(size=(3, d)) + rng.normal(size=(600, d)) for d in (8, 6, 2)]

streamed = covary.CCALS(n_components=3)
for rows in np.split(np.arange(600), 6):
    streamed.partial_fit([view[rows] for view in views])
assert np.allclose(streamed.transform(views), covary.GCCA(n_components=3).fit_transform(views))

import numpy as np
import covary

x, y, z = np.random.default_rng(0).choice([-1.0, 1.0], size=(3, 1000, 5))
z[:, 0] = x[:, 0] * y[:, 0]  # every pair of views is still independent

model = covary.TCCA(n_components=1).fit([x, y, z])
assert model.converged_
assert model.transform([x, y, z]).prod(axis=1).mean() > 0.95
