import numpy as np

import covary

for name, view in covary.testing.sample_views(5000).items():
    np.save(f"{name}.npy", view)
views = [np.load(f"view{number}.npy", mmap_mode="r") for number in range(2)]
model = covary.CCA(n_components=2).fit(views)

streamed = covary.CCA(n_components=2)
for start in range(0, 5000, 1000):
    streamed.partial_fit([view[start : start + 1000] for view in views])
assert np.allclose(streamed.correlations_, model.correlations_)
