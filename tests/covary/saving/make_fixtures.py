"""Writes a directory with the models that this format has no fixture of: make_fixtures.py [SUFFIX].

Released fixtures are never written again.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from torch import nn

import covary
from covary.serialization.container import FORMAT_VERSION


def make_models():
    small = {"encoders": {"name": "mlp", "hidden": [4]}, "optimizer": {"epochs": 3}}
    linear = {**small, "decoders": "linear"}
    layers = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Tanh(), nn.Linear(3, 2))
    cnn = {"name": "cnn", "channels": [2], "hidden": 3}
    return {
        "cca": covary.CCA(2, missing="impute"),
        "mcca": covary.MCCA(2),
        "ccals": covary.CCALS(2),
        "tcca": covary.TCCA(2),
        "kcca": covary.KCCA(2),
        "nkcca": covary.NKCCA(2, rank=10, kernel="polynomial"),
        "fkcca": covary.FKCCA(2, rank=10),
        "ktcca": covary.KTCCA(2, rank=10),
        "dcca": covary.DCCA(2, encoders=[cnn, layers], optimizer={"name": "noi", "epochs": 3}),
        "dccae": covary.DCCAE(2, **small, decoders="mirror"),
        "splitae": covary.SplitAE(2, **linear),
        "corrae": covary.CorrAE(2, **linear),
        "distae": covary.DistAE(2, variant=2, **linear),
        "bimodalae": covary.BimodalAE(2, **linear),
        "hmtml": covary.HMTML(2, epochs=3),
        "pls": covary.PLS(2),
        "partialcca": covary.PartialCCA(2),
        "rgcca": covary.RGCCA(2, supervised=True),
        "sparsecca": covary.SparseCCA(2, n_variables=2),
        "robustcca": covary.RobustCCA(2),
        "pcca": covary.ProbabilisticCCA(2, missing="impute"),
        "ncca": covary.NCCA(2),
        "dtcca": covary.DTCCA(2, **small),
        "vcca": covary.VCCA(2, **linear, n_private=1),
        "recurrent": covary.Model(
            2,
            encoders={"name": "recurrent", "units": 3},
            objective=["stochastic_decorrelation", "supervised"],
            optimizer={"epochs": 3},
        ),
        "model": covary.Model(
            2,
            encoders=["linear", {"name": "nystrom", "rank": 10}],
            objective=["cca", "infonce"],
            optimizer=covary.optimizers.LBFGS(epochs=3),
        ),
    }


if __name__ == "__main__":
    directory = Path(__file__).with_name("-".join(["format", str(FORMAT_VERSION), *sys.argv[1:]]))
    released = {file.stem for file in directory.parent.glob(f"format-{FORMAT_VERSION}*/*")}
    directory.mkdir()
    sample = covary.testing.sample_views(40)
    x, y = sample.values()
    views, expected = {"x": pd.DataFrame(x, columns=list("abcde")), "y": y}, {"x": x, "y": y}
    side = {"label": sample.side["label"], "confounds": np.resize(["a", "b", "c"], len(x))}
    for name, model in make_models().items():
        if name not in released:
            fit = model.partial_fit if name == "ccals" else model.fit
            model.set_params(random_state=0)
            fit(
                covary.Views(views, side if name == "partialcca" else {"label": side["label"]})
            ).save(directory / f"{name}.safetensors")
            expected[f"{name}.codes"] = model.transform(views, unadjusted=True)
            regression = model.fitted_.components.confound_regression
            mean = {"confounds": regression.mean.cpu().expand(len(x), -1)} if regression else {}
            expected[f"{name}.predicted"] = model.predict(covary.Views({"x": x}, mean))
    np.savez_compressed(directory / "expected.npz", **expected)
