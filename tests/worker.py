"""The script that each process of the distributed tests runs."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import torch

import covary

THREE_VIEWS = covary.testing.sample_views(180, (5, 4, 3))
VIEWS = THREE_VIEWS.only("view0", "view1")
WIDE = covary.testing.sample_views(180, (300, 40))
INCOMPLETE = covary.Views([np.where(VIEWS["view0"] > 4, np.nan, VIEWS["view0"]), VIEWS["view1"]])
SEQUENCES = [row[: 2 + index % 4] for index, row in enumerate(VIEWS["view0"])]
RAGGED = covary.Views([covary.RawView(SEQUENCES), VIEWS["view1"]])
RAW = covary.Views([covary.RawView(VIEWS["view0"]), VIEWS["view1"]])
DATASET = covary.Views(torch.utils.data.StackDataset(*VIEWS.values()))
FROZEN = torch.nn.Linear(5, 4, dtype=torch.float64).requires_grad_(False)
FROZEN.load_state_dict({"weight": torch.tensor(VIEWS["view0"][:4]), "bias": torch.zeros(4)})
SHARDS = [slice(0, 120), slice(120, 122), slice(122, None)]  # many batches omit rank 1
SGD_OPTIONS = {"epochs": 2, "batch_size": 40, "algorithm": "sgd", "learning_rate": 1e-3}
FLOAT64_TOLERANCE, FLOAT32_TOLERANCE = 1e-7, 2e-3

# Row i lacks the view i % 4, and every fourth row is complete.
MISSING_VIEWS = covary.Views(
    {
        name: np.where(np.arange(180)[:, None] % 4 == index, np.nan, rows)
        for index, (name, rows) in enumerate(THREE_VIEWS.items())
    }
)
CASES = {
    "missing views": (
        covary.Model(
            2,
            encoders="linear",
            objective=["maxvar", "reconstruction", "infonce"],
            optimizer={"name": "noi", **SGD_OPTIONS},
            missing="impute",
        ),
        MISSING_VIEWS,
        FLOAT32_TOLERANCE,
    ),
    "cca": (covary.CCA(3), VIEWS, FLOAT64_TOLERANCE),
    "weighted": (covary.CCA(3), VIEWS, FLOAT64_TOLERANCE),
    "validated": (covary.CCA(2), WIDE, FLOAT64_TOLERANCE),
    "streamed": (covary.GCCA(3), THREE_VIEWS, FLOAT64_TOLERANCE),
    "wide": (covary.CCA(2), WIDE, FLOAT64_TOLERANCE),
    "dropped": (covary.CCA(2, missing="drop"), INCOMPLETE, FLOAT64_TOLERANCE),
    "imputed": (covary.MCCA(2, missing="impute"), INCOMPLETE, FLOAT64_TOLERANCE),
    "partial": (covary.PartialCCA(2), THREE_VIEWS, FLOAT64_TOLERANCE),
    "partial, wide": (covary.PartialCCA(2), WIDE, FLOAT64_TOLERANCE),
    "projected": (covary.RGCCA(2, supervised=True), WIDE, FLOAT64_TOLERANCE),
    "ccals": (covary.CCALS(2), THREE_VIEWS, FLOAT64_TOLERANCE),
    "tcca": (covary.TCCA(2), THREE_VIEWS, FLOAT64_TOLERANCE),
    "nkcca": (covary.NKCCA(2, rank=30), VIEWS, 1e-6),
    "lbfgs": (covary.DCCAE(2, optimizer={"name": "lbfgs", "epochs": 3}), VIEWS, FLOAT32_TOLERANCE),
    "stochastic": (
        covary.DCCAE(2, optimizer=SGD_OPTIONS, decoders="mirror", reconstruction_batch_size=10),
        VIEWS,
        FLOAT32_TOLERANCE,
    ),
    "noi": (covary.DCCA(2, optimizer={"name": "noi", **SGD_OPTIONS}), VIEWS, FLOAT32_TOLERANCE),
    "raw": (
        covary.Model(2, encoders=["recurrent", "linear"], optimizer=SGD_OPTIONS),
        RAGGED,
        FLOAT32_TOLERANCE,
    ),
    "raw, frozen": (covary.Model(2, encoders=[FROZEN, "identity"]), RAW, FLOAT64_TOLERANCE),
    "data set": (covary.DCCAE(2, optimizer=SGD_OPTIONS), DATASET, FLOAT32_TOLERANCE),
    "penalised": (
        covary.Model(2, encoders="linear", objective=["cca", "sparsity"], optimizer=SGD_OPTIONS),
        VIEWS,
        FLOAT32_TOLERANCE,
    ),
}


def fit_case(name, row_slice, distributed):
    model, views, _ = CASES[name]
    model.set_params(random_state=0, distributed=distributed, device="cpu")  # NCCL needs a GPU each
    options = {
        "weighted": {"sample_weight": (np.arange(180) % 3)[row_slice]},
        "validated": {"validation": covary.testing.sample_views(180, (300, 40), seed=1)[row_slice]},
    }
    fit = model.partial_fit if name == "streamed" else model.fit
    fit(views[row_slice], **options.get(name, {}))
    outputs = [model.transform(views), model.correlations_, model.loadings_["view1"]]
    return np.concatenate([part.ravel() for part in outputs])


class EpochObserver:
    def __init__(self, kill_process):
        self.kill_process, self.epochs = kill_process, []

    @covary.hookimpl
    def covary_epoch(self, record):
        self.epochs.append(record["epoch"])
        if self.kill_process and record["epoch"] == 4:
            os.kill(os.getpid(), signal.SIGKILL)


def main(task, directory):
    rank = int(os.environ["RANK"])
    if task == "compare":
        results = {name: fit_case(name, SHARDS[rank], distributed=True) for name in CASES}
    else:
        covary.plugin_manager().register(observer := EpochObserver(task == "die" and rank == 1))
        local_views, encoders = VIEWS[rank :: 2 + rank], {"name": "mlp", "dropout": 0.2}
        model = covary.DCCAE(encoders=encoders, optimizer={"epochs": 8}, random_state=0)
        model.set_params(distributed=True, device="cpu", checkpoint=directory / "fit.checkpoint")
        results = {
            "resumed": model.fit(local_views).transform(VIEWS),
            "first_epoch": observer.epochs[0],
        }
        results["uninterrupted"] = (
            model.set_params(checkpoint=None).fit(local_views).transform(VIEWS)
        )
    np.savez(directory / f"{rank}.npz", **results)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
