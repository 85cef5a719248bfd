import covary

data = covary.load_dataset("noisy_digits", pairs_per_image=2)
model = covary.CCA(n_components=data.n_components).fit(data.train)

covary.evaluate(model, data)  # {'clustering_accuracy': ..., 'nmi': ..., 'svm_error': ...}
covary.evaluate(None, data, "clustering")  # the raw first view, as a baseline
covary.evaluate(model, data, "svm", split="tune")  # for choosing between models

covary.evaluate(model, data, [{"name": "clustering", "neighbors": [10]}, "svm"])

import numpy as np
from sklearn.neighbors import KNeighborsClassifier


class Neighbors(covary.Evaluation):
    k: int = 3

    def measure(self, encode, data):
        classifier = KNeighborsClassifier(self.k).fit(encode(data.train), data.train.side["label"])
        return {"knn_accuracy": classifier.score(encode(data.test), data.test.side["label"])}


class Blobs(covary.DataSource):
    noise: float = 0.3

    def load(self):
        random = np.random.default_rng(0)
        labels = random.integers(3, size=300)
        views = [np.eye(5)[labels] + random.normal(0, self.noise, (300, 5)) for _ in range(2)]
        rows = covary.Views(views, side={"label": labels})
        return covary.Dataset(rows[:200], rows[200:250], rows[250:], 2, evaluations=("svm",))


blobs = Blobs(noise=0.5).load()
covary.evaluate(covary.CCA(n_components=2).fit(blobs.train), blobs, ["svm", Neighbors(k=5)])
