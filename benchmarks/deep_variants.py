"""Jobs for the variants of DCCA. Each times a whole fit, with equal networks and step counts."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import nn

import covary
from benchmarks import datasets, machine, quality
from benchmarks.deep import FIXED_OPTIONS
from benchmarks.job import Job, JobData, Measurement, Peer
from benchmarks.networks import COMPONENT_COUNT, count_weights, make_mlp

_MNIST_ROW_COUNT = 5000
_LEARNING_RATES = (1e-3, 3e-3, 1e-2)  # each side selects its best on the tuning rows

type EncodeFunction = Callable[[list[np.ndarray]], list[np.ndarray]]


@dataclass(frozen=True)
class DeepVariant:
    """One method, as both libraries implement it.

    Attributes:
        covary_estimator: Constructs covary's model.
        peer_estimator: The name of the class in `cca_zoo.deep`.
        epoch_count: The number of epochs on both sides.
        peer_options: cca-zoo's loss coefficients, adjusted for codes of ten components.
        n_private: The number of private components, or `None` if the method is not variational.
        hidden_sizes: The hidden widths. The default is covary's for the full noisy MNIST.
        batch_size: The batch size on both sides.
    """

    covary_estimator: Callable[..., Any]
    peer_estimator: str
    epoch_count: int
    peer_options: dict[str, Any] = field(default_factory=dict)
    n_private: int | None = None
    hidden_sizes: tuple[int, ...] = (512, 512, 512)
    batch_size: int = 250

    def compute_quality(self, codes: list[np.ndarray], data: JobData, split: str = "test") -> float:
        """Score codes by total correlation if the method maximises it, else by kNN accuracy."""
        if self.n_private is None and self.covary_estimator is not covary.DTCCA:
            return quality.compute_total_correlation(codes, data)
        return quality.compute_knn_accuracy(codes, data, split)

    def search_learning_rates(
        self, fit_model: Callable[[JobData, float], tuple[float, EncodeFunction]], data: JobData
    ) -> Measurement:
        """Fit at each learning rate. Return the best fit's codes and the median time."""
        durations, encoders = zip(*(fit_model(data, rate) for rate in _LEARNING_RATES), strict=True)
        scores = [self.compute_quality(encode(data.tune), data, "tune") for encode in encoders]
        best_index = int(np.argmax(scores))
        codes, note = encoders[best_index](data.test), f"rate {_LEARNING_RATES[best_index]}"
        return Measurement(median(durations), codes, self._count_flops(data), note)

    def fit_covary(self, data: JobData, learning_rate: float) -> tuple[float, EncodeFunction]:
        """Fit covary's model. Return the fit's seconds and a function that encodes views."""
        options = self.make_network_options(data)
        if self.n_private is not None:
            options["encoders"] = options.pop("encoder")
        options["optimizer"] = {
            "name": "stochastic",
            "learning_rate": learning_rate,
            "epochs": self.epoch_count,
            "batch_size": self.batch_size,
            "holdout": 0,
            "warmup": None,
        }
        model = self.covary_estimator(COMPONENT_COUNT, **options, **FIXED_OPTIONS)
        start = perf_counter()
        model.fit(data.train)
        return perf_counter() - start, lambda views: list(model.encode(views).values())

    def make_network_options(self, data: JobData) -> dict[str, Any]:
        """Build seeded networks, keyed by the names of cca-zoo's constructor arguments."""
        torch.manual_seed(0)
        feature_counts = [view.shape[1] for view in data.train]
        if self.n_private is None:
            return {"encoders": [self._make_mlp(size, COMPONENT_COUNT) for size in feature_counts]}
        latent_size = COMPONENT_COUNT + self.n_private
        options: dict[str, Any] = {
            "encoder": self._make_mlp(feature_counts[0], 2 * COMPONENT_COUNT),
            "decoders": [self._make_mlp(latent_size, size) for size in feature_counts],
        }
        if self.n_private:
            options["n_private"] = self.n_private
            options["private_encoders"] = [
                self._make_mlp(size, 2 * self.n_private) for size in feature_counts
            ]
        return options

    def _make_mlp(self, input_size: int, output_size: int) -> nn.Module:
        return make_mlp([input_size, *self.hidden_sizes, output_size], batch_norm=True)

    def _count_flops(self, data: JobData) -> float:
        """Count three products per weight matrix: an upper bound, as a first layer needs two."""
        options = self.make_network_options(data)
        options.pop("n_private", None)
        groups = (value if type(value) is list else [value] for value in options.values())
        weight_count = sum(sum(count_weights(network)) for network in chain(*groups))
        return 6 * weight_count * len(data.train[0]) * self.epoch_count


def _bind_objective(*names: str) -> Callable[..., Any]:
    return partial(covary.Model, objective=list(names))


_MULTIVIEW_VARIANTS = {
    "dmcca": DeepVariant(covary.DMCCA, "DMCCA", 15),
    "dgcca": DeepVariant(covary.DGCCA, "DGCCA", 15),
    "dtcca": DeepVariant(covary.DTCCA, "DTCCA", 15),
}
_TWO_VIEW_VARIANTS = {
    "eckart_young": DeepVariant(_bind_objective("eckart_young"), "DCCAEY", 5),
    "eckart_young_small": DeepVariant(
        _bind_objective("eckart_young"), "DCCAEY", 5, hidden_sizes=(256, 256)
    ),
    "barlow_twins": DeepVariant(_bind_objective("barlow_twins"), "BarlowTwins", 5, {"lam": 1.0}),
    "vicreg": DeepVariant(_bind_objective("vicreg"), "VICReg", 5, {"cov_coeff": 25.0}),
    "sdl": DeepVariant(_bind_objective("stochastic_decorrelation"), "DCCASDL", 5, {"lam": 2.0}),
    "nrdcca": DeepVariant(_bind_objective("cca", "noise_regularisation"), "NRDCCA", 1),
    "vcca": DeepVariant(covary.VCCA, "DVCCA", 3, n_private=0),
    "vcca_private": DeepVariant(covary.VCCA, "DVCCAPrivate", 2, n_private=10),
}


def _make_job(variant: DeepVariant, data_title: str, load_data: Callable[[float], JobData]) -> Job:
    return Job(
        f"{variant.peer_estimator}, {data_title}, layers {variant.hidden_sizes}, "
        f"epochs: {variant.epoch_count}",
        2,
        load_data,
        partial(variant.search_learning_rates, variant.fit_covary),
        {"indexed by batch": Peer("deep:time_variant", variant=variant)},
        variant.compute_quality,
        machine.get_fastest_dtype(),
    )


JOBS = {
    name: _make_job(variant, "three views of mfeat", datasets.load_mfeat_splits)
    for name, variant in _MULTIVIEW_VARIANTS.items()
} | {
    name: _make_job(
        variant,
        f"{_MNIST_ROW_COUNT:,} pairs of noisy MNIST",
        partial(datasets.load_noisy_mnist, _MNIST_ROW_COUNT),
    )
    for name, variant in _TWO_VIEW_VARIANTS.items()
}
