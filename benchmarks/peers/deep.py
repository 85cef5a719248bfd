"""cca-zoo's side of the deep jobs."""

import logging
import warnings
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import cca_zoo.deep
import lightning.pytorch as lightning
import numpy as np
import torch
from cca_zoo.deep import DCCA, MultiviewDataset
from cca_zoo.linear import CCA
from torch import Tensor, nn
from torch.utils.data import BatchSampler, DataLoader, RandomSampler

from benchmarks.deep import BATCH_SIZE, EPOCH_COUNT, TARGET_ACCURACY, format_accuracy_note
from benchmarks.deep_variants import DeepVariant, EncodeFunction
from benchmarks.job import JobData, Measurement
from benchmarks.networks import COMPONENT_COUNT, make_plain_encoders, make_regularized_encoders
from benchmarks.quality import compute_clustering_accuracy

# (learning rate, batch size). Large batches keep plain DCCA from losing a shared direction.
_SEARCH_GRID = ((1e-3, 500), (3e-3, 1500), (1e-2, 1500))
_MAX_EPOCHS = 36
_EVALUATION_INTERVAL = 3  # epochs
_EVERY_EPOCH_ACCURACY = 0.965  # from this accuracy on, every epoch is evaluated


def time_epoch(data: JobData, *, index_by_batch: bool, bfloat16: bool) -> Measurement:
    """Time one epoch of DCCA. `index_by_batch` indexes the data set once per batch, not per row."""
    networks = make_plain_encoders()
    timer = _TimingCallback(lambda: False)
    encoders = [_Bfloat16Module(network) if bfloat16 else network for network in networks]
    model = DCCA(COMPONENT_COUNT, encoders)
    _train_model(model, data, EPOCH_COUNT, BATCH_SIZE, [timer], index_by_batch=index_by_batch)
    return Measurement(timer.epoch_seconds[-1], _encode_views(networks, data.test))


def time_gpu_epochs(data: JobData, epoch_count: int) -> dict[str, tuple[list[float], list[Any]]]:
    """Return the epoch times and the test codes of DCCA on a GPU, for each way to load batches."""
    runs = {}
    for name, index_by_batch in {"its default loader": False, "indexed by batch": True}.items():
        networks, timer = make_plain_encoders(), _TimingCallback(lambda: False)
        options: dict[str, Any] = {"index_by_batch": index_by_batch, "accelerator": "cuda"}
        _train_model(
            DCCA(COMPONENT_COUNT, networks), data, epoch_count, BATCH_SIZE, [timer], **options
        )
        runs[name] = timer.epoch_seconds, _encode_views(networks, data.test)
    return runs


def time_to_accuracy(data: JobData) -> Measurement:
    """Time the setting that reaches `TARGET_ACCURACY` first, or else the most accurate one."""
    runs = [_train_to_accuracy(data, *setting) for setting in _SEARCH_GRID]
    return min(runs, key=lambda run: (-min(run[0], TARGET_ACCURACY), run[1].seconds))[1]


def time_variant(data: JobData, *, variant: DeepVariant) -> Measurement:
    """Time a whole fit of a variant of DCCA, at its best learning rate."""
    return variant.search_learning_rates(partial(_fit_variant, variant), data)


def _fit_variant(
    variant: DeepVariant, data: JobData, learning_rate: float
) -> tuple[float, EncodeFunction]:
    options = variant.make_network_options(data) | variant.peer_options
    estimator = getattr(cca_zoo.deep, variant.peer_estimator)
    model, start = (
        estimator(COMPONENT_COUNT, learning_rate=learning_rate, **options),
        perf_counter(),
    )
    _train_model(model, data, variant.epoch_count, variant.batch_size, [])

    @torch.no_grad()
    def encode_views(views: list[np.ndarray]) -> list[np.ndarray]:
        return [z.numpy() for z in model.eval()([torch.from_numpy(view) for view in views])]

    return perf_counter() - start, encode_views


def _train_to_accuracy(
    data: JobData, learning_rate: float, batch_size: int
) -> tuple[float, Measurement]:
    """Return the best tuning accuracy and its measurement. The head and evaluation are untimed."""
    networks = make_regularized_encoders()
    best_accuracy = -1.0
    best_codes: list[np.ndarray] = []

    def has_reached_target() -> bool:
        nonlocal best_accuracy, best_codes
        if (
            len(timer.epoch_seconds) % _EVALUATION_INTERVAL
            and best_accuracy < _EVERY_EPOCH_ACCURACY
        ):
            return False
        head = CCA(COMPONENT_COUNT).fit(_encode_views(networks, data.train))
        tune_codes = head.transform(_encode_views(networks, data.tune))
        accuracy = compute_clustering_accuracy(tune_codes, data, "tune")
        if accuracy > best_accuracy:
            best_accuracy, best_codes = accuracy, head.transform(_encode_views(networks, data.test))
        return accuracy >= TARGET_ACCURACY

    timer = _TimingCallback(has_reached_target)
    model = DCCA(COMPONENT_COUNT, networks, learning_rate=learning_rate)
    _train_model(model, data, _MAX_EPOCHS, batch_size, [timer])
    setting = f"{len(timer.epoch_seconds)} epochs at rate {learning_rate}, batch {batch_size}"
    note = format_accuracy_note(setting, best_accuracy)
    return best_accuracy, Measurement(sum(timer.epoch_seconds), best_codes, note=note)


def _train_model(
    model: Any,
    data: JobData,
    epoch_count: int,
    batch_size: int,
    callbacks: list[Any],
    *,
    index_by_batch: bool = True,
    accelerator: str = "cpu",
) -> None:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
    dataset = MultiviewDataset(list(data.train))
    if index_by_batch:
        sampler = BatchSampler(RandomSampler(dataset), batch_size, drop_last=True)
        loader = DataLoader(dataset, batch_size=None, sampler=sampler)
    else:
        loader = DataLoader(dataset, batch_size, shuffle=True, drop_last=True)
    lightning.Trainer(
        max_epochs=epoch_count,
        accelerator=accelerator,
        callbacks=callbacks,
        logger=False,
        enable_progress_bar=False,
        enable_checkpointing=False,
        enable_model_summary=False,
    ).fit(model, loader)


@torch.no_grad()
def _encode_views(networks: list[nn.Module], views: list[np.ndarray]) -> list[Any]:
    return [
        torch.cat(list(map(network.eval(), torch.from_numpy(view).split(BATCH_SIZE)))).numpy()
        for network, view in zip(networks, views, strict=True)
    ]


class _TimingCallback(lightning.Callback):
    """Records each epoch's duration, and stops training when `should_stop` returns true."""

    def __init__(self, should_stop: Callable[[], bool]) -> None:
        self.should_stop = should_stop
        self.epoch_seconds: list[float] = []

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        module.train()
        self.start = perf_counter()

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        self.epoch_seconds.append(perf_counter() - self.start)
        trainer.should_stop = self.should_stop()


class _Bfloat16Module(nn.Module):
    """Autocasts only the network. Under Lightning's `precision`, the loss's `eigh` would fail."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, rows: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return self.network(rows).float()
