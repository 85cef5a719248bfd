"""Drawing the random augmentation of data sets and raw views again, and loading batches of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from covary.data.arrays import is_raw
from covary.data.datasets import read_side_columns
from covary.data.items import BatchReader, ItemSource, derive_seed, peek_seed
from covary.data.raw_view import ItemView
from covary.data.rows import Rows
from covary.data.shard import all_gather_array
from covary.data.side import encode_side_column
from covary.data.streams import SpooledPass
from covary.data.views import Views
from covary.distributed import collectives


def get_sources(views: Views) -> dict[ItemSource, str]:
    """Return each item source, with the name of the first view that reads it."""
    return {v.source: name for name, v in reversed([*views.items()]) if isinstance(v, ItemView)}


def has_varying_stream(rows: Rows) -> bool:
    """Tell whether any process has a stream in which a row's index does not identify the row."""
    passes = [source.reader.items for source in get_sources(rows.local_views)]
    varies = any(isinstance(items, SpooledPass) and items.varies for items in passes)
    return any(collectives.all_gather_objects(varies)) if rows.shard else varies


def get_loader_batch_size(rows: Rows) -> int | None:
    """Return the batch size of the user's `DataLoader`, over all processes, unless it is 1."""
    size = max((source.batch_size or 1 for source in get_sources(rows.local_views)), default=1)
    if size == 1:
        return None
    return sum(collectives.all_gather_objects(size)) if rows.shard else size


def reseed_views(views: Views, seed: int, rereads_streams: bool = False) -> Views:
    """Return the views with the draw of their augmentation that `seed` determines.

    A stream that varies is read again, with its side columns. With `rereads_streams`, any is.
    """
    side = dict(views.side)

    def reseed(source: ItemSource, name: str) -> ItemSource:
        source, items = source.with_seed(derive_seed(seed, name)), source.reader.items
        if isinstance(items, SpooledPass) and (rereads_streams or items.varies):
            if items.varies:
                _check_whole_stream(views, name)
            reader = BatchReader(items.read_again(source.seed), source.reader.collate_fn)
            source = replace(source, reader=reader)
            side.update(read_side_columns(source) if items.varies else {})
        return source

    views = _replace_sources(views, reseed)
    views.side = side
    return views


def redraw_rows(rows: Rows, rereads_streams: bool) -> Rows:
    """Return the rows with a new draw, seeded by the state of torch's CPU generator.

    The generator is not advanced, so a data set trains exactly as the same arrays would.
    """
    seed = peek_seed(rows.shard.start if rows.shard else 0)
    views, side = reseed_views(rows.local_views, seed, rereads_streams), dict(rows.side)
    if has_varying_stream(rows):
        if rows.indices is not None or rows.observed:
            raise ValueError(
                "A stream that differs between passes cannot have rows dropped or held out. Leave "
                "out its incomplete rows, and pass validation= for early stopping."
            )
        for name in side.keys() & {n for source in get_sources(views) for n in source.side_paths}:
            column = all_gather_array(views.side[name]) if rows.shard else views.side[name]
            side[name] = encode_side_column(name, column).to(rows.device)
    return replace(_replace_local_views(rows, views), side=side)


def check_repeatable(rows: Rows) -> None:
    """Raise `ValueError` if reading all rows twice with one seed would give different results."""
    for source, name in get_sources(rows.local_views).items():
        if not source.is_repeatable():
            raise ValueError(
                f"The view {name!r} is augmented by a private random generator, so a full-batch "
                "gradient cannot read its rows twice. Draw from the global generator of torch, "
                "NumPy or random, or use the optimizer 'stochastic'."
            )


def iter_loaded_batches(
    rows: Rows, batch_indices: Sequence[np.ndarray], chunk_size: int
) -> Iterator[Rows]:
    """Yield batches that keep what they load, so that a replayed chunk has the same augmentation.

    Args:
        rows: The training rows.
        batch_indices: The indices into `rows` of each batch.
        chunk_size: The number of rows that are encoded at once. Workers load such chunks ahead.
    """
    views, loaded = rows.local_views, {}
    for source, name in get_sources(views).items():
        readers = [v for v in views.names if getattr(views[v], "source", None) is source]
        is_cached = all(is_raw(views[v]) and v in rows.frozen_features for v in readers)
        if is_cached or source.workers is None:
            continue
        items = [views[name].indices[rows.take(i).get_local_rows().indices] for i in batch_indices]
        chunks = [
            [each[start : start + chunk_size].tolist() for start in range(0, len(each), chunk_size)]
            for each in items
        ]
        requests = [(source.seed, chunk) for each in chunks for chunk in each]
        loaded[source] = iter(chunks), source.workers.iter_batches(requests)

    def keep_batches(source: ItemSource, name: str) -> ItemSource:
        batches = {}
        if source in loaded:
            chunks, results = loaded[source]
            batches = {tuple(chunk): next(results) for chunk in next(chunks)}
        return replace(source, keeps_batches=True, batches=batches)

    for indices in batch_indices:
        yield _replace_local_views(rows.take(indices), _replace_sources(views, keep_batches))


def _check_whole_stream(views: Views, name: str) -> None:
    """Raise `ValueError` if anything relies on the order of a stream that varies."""
    view: Any = views[name]
    problem = f"The view {name!r} is a stream that differs between passes, so"
    if not np.array_equal(view.indices, np.arange(len(view.source))):
        raise ValueError(
            f"{problem} a subset of its rows cannot be selected. Give separate streams for "
            "training and testing."
        )
    others = [n for n in views.names if getattr(views[n], "source", None) is not view.source]
    if others := others + sorted(views.side.keys() - view.source.side_paths.keys()):
        raise ValueError(
            f"{problem} its rows cannot be matched to those of {others[0]!r}. Yield all views "
            "and side columns from one stream."
        )


def _replace_sources(views: Views, convert: Callable[[ItemSource, str], ItemSource]) -> Views:
    sources = {source: convert(source, name) for source, name in get_sources(views).items()}
    return views.with_arrays(
        {
            name: view.with_source(sources[view.source]) if isinstance(view, ItemView) else view
            for name, view in views.items()
        }
    )


def _replace_local_views(rows: Rows, views: Views) -> Rows:
    if rows.shard is None:
        return replace(rows, views=views)
    shard = replace(rows.shard, local_views=views)
    return replace(rows, views=shard.replace_arrays(rows.views), shard=shard)
