"""torch data sets, loaders and streams: augmentation, workers and side columns."""

import gc
import multiprocessing
import random
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
    get_worker_info,
)

import covary

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(120, 4, generator=GENERATOR)
Y = X + 0.3 * torch.randn(120, 4, generator=GENERATOR)
LABELS = (X[:, 0] > 0).long()
PRIVATE_RNG = np.random.default_rng(0)
NOISES = {
    "torch": lambda: torch.randn(4),
    "numpy": lambda: torch.tensor(np.random.normal(size=4)).float(),  # noqa: NPY002
    "random": lambda: torch.tensor([random.gauss() for _ in range(4)]),
    "private": lambda: torch.tensor(PRIVATE_RNG.normal(size=4)).float(),
}
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")
allows_fork = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:This DataL")


class Items(Dataset):
    def __init__(self, get_item):
        self.get_item = get_item

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return self.get_item(index)


class ItemStream(IterableDataset):
    def __init__(self, get_item, shuffles=False):
        self.get_item, self.shuffles, self.pass_count = get_item, shuffles, 0

    def __iter__(self):
        order = PRIVATE_RNG.permutation(len(X)) if self.shuffles else range(len(X))
        worker = get_worker_info()
        yield from map(self.get_item, order[worker.id :: worker.num_workers] if worker else order)
        self.pass_count += 1


def make_augmented(noise="torch"):
    return lambda index: (X[index] + 0.1 * NOISES[noise](), Y[index] + 0.1 * NOISES[noise]())


def make_recorder():
    """Return a linear module, and a list that its copies fill with their training batches."""
    batches = []

    class Recorder(nn.Linear):
        def forward(self, rows):
            if self.training:
                batches.append(rows.detach().cpu().clone())
            return super().forward(rows)

    torch.manual_seed(0)
    return Recorder(4, 2), batches


def make_model(encoders="linear", optimizer=None, **options):
    optimizer = {"epochs": 3, "batch_size": 30, "holdout": 0} | (optimizer or {})
    return covary.Model(2, encoders=encoders, optimizer=optimizer, random_state=0, **options)


def count_distinct_rows(batches):
    return len(torch.cat(batches).unique(dim=0))


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("container", [Items, ItemStream])
def test_augmentation_is_drawn_again_in_each_epoch(container, noise):
    recorder, batches = make_recorder()
    make_model([recorder, "linear"]).fit(container(make_augmented(noise)))
    assert count_distinct_rows(batches) == 3 * len(X)


def test_a_subset_and_a_tensor_dataset_subclass_are_drawn_again():
    class Augmented(TensorDataset):
        def __getitem__(self, index):
            return tuple(part + torch.randn(4) for part in super().__getitem__(index))

    recorder, batches = make_recorder()
    make_model([recorder, "linear"]).fit(covary.Views(Augmented(X, Y))[:60])
    assert count_distinct_rows(batches) == 3 * 60


@pytest.mark.parametrize("is_raw", [False, True])
def test_one_source_for_two_views_is_augmented_independently(is_raw):
    source = Items(lambda index: X[index] + torch.randn(4))
    source = covary.RawView(source) if is_raw else source
    recorder, batches = make_recorder()
    make_model(recorder, scale="none").fit([source, source])
    assert count_distinct_rows(batches) == 2 * 3 * len(X)


@pytest.mark.parametrize("noise", ["torch", "numpy", "random"])
def test_random_state_determines_the_augmentation_and_leaves_global_generators(noise):
    codes = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        states = torch.get_rng_state(), random.getstate()
        codes.append(make_model().fit(Items(make_augmented(noise))).transform(X))
        assert torch.equal(torch.get_rng_state(), states[0])
        assert random.getstate() == states[1]
    assert_array_equal(*codes)


class Chunked(covary.Optimizer):
    """Takes three SGD steps, on a minibatch or on all rows, in chunks."""

    chunk_size: int
    is_full_batch: bool = False

    def run(self, problem):
        problem.chunk_size = self.chunk_size
        problem.network.train()
        optimizer = torch.optim.SGD(problem.parameters(), 0.05)
        for batch in [None] * 3 if self.is_full_batch else problem.batches(40):
            torch.manual_seed(0)
            optimizer.zero_grad()
            problem.backward(problem.terms, batch)
            optimizer.step()
        return covary.Result()


@pytest.mark.parametrize("noise", NOISES)
def test_a_replayed_chunk_has_the_same_augmentation(noise):
    recorder, batches = make_recorder()
    model = covary.Model(2, encoders=[recorder, "linear"], optimizer=Chunked(chunk_size=16))
    model.fit(Items(make_augmented(noise)))
    assert len(torch.cat(batches)) == 2 * len(X)
    assert count_distinct_rows(batches) == len(X)


@pytest.mark.parametrize("is_full_batch", [False, True])
def test_the_chunk_size_does_not_change_an_augmented_fit(is_full_batch):
    codes = []
    for chunk_size in (16, 1000):
        optimizer = Chunked(chunk_size=chunk_size, is_full_batch=is_full_batch)
        model = covary.Model(2, encoders="linear", optimizer=optimizer, random_state=0)
        codes.append(model.fit(Items(make_augmented("numpy"))).transform(X))
    assert_allclose(*codes, atol=1e-4)


def test_a_full_batch_gradient_refuses_a_private_generator():
    with pytest.raises(ValueError, match="private random generator"):
        covary.Model(2, encoders="linear", optimizer="lbfgs").fit(Items(make_augmented("private")))


@pytest.mark.parametrize("container", [Items, ItemStream])
def test_a_resumed_fit_has_the_same_augmentation(container, tmp_path):
    data, model = container(make_augmented("numpy")), make_model(checkpoint=tmp_path / "file")
    modes = []

    class Crashing(nn.Linear):
        def forward(self, rows):
            modes.append(self.training)
            if self.training and sum(modes) == 6:
                raise MemoryError
            return super().forward(rows)

    encoders = [Crashing(4, 2), "linear"]
    with pytest.raises(MemoryError):
        model.set_params(encoders=encoders).fit(data)
    resumed = model.fit(data).transform(X)
    assert sum(modes) == 6 + 8  # the first of three epochs, of four steps each, is not repeated
    assert_array_equal(resumed, make_model(encoders).fit(data).transform(X))


@needs_fork
@allows_fork
@pytest.mark.parametrize("persistent_workers", [False, True])
def test_workers_load_the_training_batches_and_do_not_change_them(persistent_workers):
    def get_item(index):
        first, second = make_augmented("numpy")(index)
        return first, second + 1e-5 * (get_worker_info() is not None)

    options = {"multiprocessing_context": "fork", "persistent_workers": persistent_workers}
    batches = {}
    for worker_count in (0, 2):
        recorder, recorded = make_recorder()
        loader = DataLoader(
            Items(get_item), 30, True, num_workers=worker_count, **(options if worker_count else {})
        )
        make_model(["linear", recorder], scale="none").fit(loader)
        batches[worker_count] = torch.cat(recorded)
    assert_allclose(batches[2] - batches[0], 1e-5, atol=1e-6)


@needs_fork
@allows_fork
def test_workers_read_the_items_to_encode_and_then_exit():
    model, children = covary.CCA(2).fit(X, Y), set(multiprocessing.active_children())
    dataset = Items(lambda index: (X[index] + (get_worker_info() is not None), Y[index]))
    loader = DataLoader(dataset, num_workers=2, multiprocessing_context="fork")
    assert_allclose(model.transform(loader), model.transform(X + 1), atol=1e-6)
    make_model().fit(loader)
    gc.collect()
    assert set(multiprocessing.active_children()) <= children


@needs_fork
@allows_fork
def test_workers_read_a_stream():
    stream = ItemStream(lambda index: (X[index], Y[index]))
    loader = DataLoader(stream, 30, num_workers=2, multiprocessing_context="fork")
    assert_allclose(covary.CCA(2).fit(loader).correlations_, covary.CCA(2).fit(X, Y).correlations_)
    assert stream.pass_count == 0


def test_a_loader_supplies_the_batch_size_the_rows_and_the_collate_function():
    def collate(items):
        first, second = map(torch.stack, zip(*items, strict=True))
        return {"x": 100 * first, "y": second}

    recorder, batches = make_recorder()
    sampler = SubsetRandomSampler(range(60))
    loader = DataLoader(TensorDataset(X, Y), 20, sampler=sampler, collate_fn=collate)
    model = make_model([recorder, "linear"], {"batch_size": "auto"}, scale="none").fit(loader)
    assert model.views_ == ["x", "y"]
    assert {len(batch) for batch in batches} == {20}
    assert torch.equal(torch.cat(batches).unique(dim=0), (100 * X[:60]).unique(dim=0))


def test_a_stream_is_read_once_in_each_epoch_and_fits_as_its_arrays_do():
    stream = ItemStream(lambda index: (X[index], Y[index]))
    codes = make_model(optimizer={"holdout": 0.2}).fit(stream).transform(X)
    assert stream.pass_count == 1 + 3
    assert_allclose(codes, make_model(optimizer={"holdout": 0.2}).fit([X, Y]).transform(X))


def test_a_shuffling_stream_keeps_its_pairs_and_labels():
    stream = ItemStream(lambda index: (X[index], Y[index], LABELS[index]), shuffles=True)
    assert_allclose(covary.CCA(2).fit(stream).correlations_, covary.CCA(2).fit(X, Y).correlations_)
    mismatches = []

    class LabelCheck(covary.Objective):
        side = ("label",)

        def build(self, layout):
            return LabelLoss()

    class LabelLoss(covary.Loss):
        def statistics(self, batch):
            mismatches.append(int(((batch.inputs["view0"][:, 0] > 0) != batch.side["label"]).sum()))
            return {"": batch.codes["view0"].square().mean()}

    options = {"objective": ["cca", LabelCheck()], "scale": "none"}
    model = make_model(optimizer={"holdout": "auto"}, **options).fit(stream)
    assert mismatches == [0] * 12
    assert "heldout_loss" not in model.history_
    with pytest.raises(ValueError, match="pass validation="):
        make_model(optimizer={"holdout": 0.2}).fit(stream)
    with pytest.raises(ValueError, match="cannot be matched"):
        make_model().fit([ItemStream(lambda index: X[index], shuffles=True), Y])


def test_an_exhausted_stream_is_refused():
    class OneShot(IterableDataset):
        iterator = zip(X, Y, strict=True)

        def __iter__(self):
            return self.iterator

    with pytest.raises(ValueError, match="120 items in its first pass and 0"):
        make_model().fit(OneShot())


@pytest.mark.parametrize(
    "data",
    [
        TensorDataset(X, Y, LABELS),
        TensorDataset(X, Y, LABELS[:, None]),
        DataLoader(TensorDataset(X, Y, LABELS), 16, shuffle=True),
        Items(lambda index: (X[index], Y[index], int(LABELS[index]))),
        Items(lambda index: ((X[index], Y[index]), LABELS[index])),
        Items(lambda index: {"x": X[index], "y": Y[index], "labels": LABELS[index]}),
        {"x": X, "y": Y, "labels": LABELS},
    ],
)
def test_a_label_becomes_a_side_column(data):
    views = covary.Views(data)
    assert len(views.names) == 2
    assert_array_equal(views.side["label"].ravel(), LABELS)


def test_strings_dicts_and_ragged_arrays_become_raw_views():
    def get_item(index):
        ragged = X[: index % 5 + 1]
        return {"text": str(index), "tokens": {"ids": LABELS[index]}, "ragged": ragged, "x": X[0]}

    views = covary.Views(Items(get_item))
    assert repr(views) == "Views(120 rows: text (raw), tokens (raw), ragged (raw), x (4,))"
    assert views["text"][7] == "7"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TensorDataset(X, Y, X[:, 0]), "would leak"),
        (Items(lambda index: (X[index], Y[index], LABELS[index], index)), "would leak"),
        (Items(lambda index: {"x": X[index], "y": Y[index], "target": index}), "'target'"),
        (Items(lambda index: (X[index], Y[index], random.randrange(9))), "changes when"),
        (DataLoader(TensorDataset(X, Y), batch_size=None), "batch_size=None"),
        (DataLoader(TensorDataset(X, Y), sampler=WeightedRandomSampler([1, 2], 9)), "Weighted"),
    ],
)
def test_ambiguous_input_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        covary.Views(data)
