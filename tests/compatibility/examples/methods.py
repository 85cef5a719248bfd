import numpy as np

import covary

x = np.random.default_rng(0).uniform(-3, 3, size=(300, 1))
model = covary.KCCA(n_components=1).fit(x, np.cos(x))
assert model.heldout_correlations_[0] > 0.99
print(model.width_, model.ridge_)
