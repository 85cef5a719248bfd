from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import covary

data = covary.load_dataset("mfeat")
train, test = data.train, data.test
print(train)

pipeline = make_pipeline(covary.GCCA(n_components=20, output="mean"), KNeighborsClassifier())
pipeline.fit(train, train.side["label"])

digits = test.side["label"]
print(f"all six: {pipeline.score(test, digits):.3f}")
for name in test.names:
    print(f"{name}: {pipeline.score({name: test[name]}, digits):.3f}")

model = pipeline[0]
covary.plots.code_map(model, test, view="pix", method="tsne").savefig("digits.png")

from sklearn.model_selection import GridSearchCV


def from_pixels(pipeline, views, digits):
    return pipeline.score(views.only("pix"), digits)


grid = {"gcca__n_components": [10, 30], "gcca__ridge": [0.1]}
search = GridSearchCV(pipeline, grid, scoring=from_pixels, cv=2).fit(train, train.side["label"])
print(search.best_params_)
assert search.score(test, digits) > 0.9

pixels = model.predict({"zer": test["zer"]}, view="pix")
figure = covary.plots.reconstructions(model, test.only("zer", "pix"), "pix", shape=(16, 15))
figure.savefig("pixels.png")
