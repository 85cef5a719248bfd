"""The rows that a fit uses: selected, checked, scaled and read on demand."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from math import isfinite, prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from covary.data.arrays import (
    RowIndex,
    fits_float32,
    get_row_shape,
    is_in_memory,
    is_integer,
    is_raw,
    iter_chunk_slices,
    read,
    read_in_chunks,
    read_rows_no_copy,
)
from covary.data.confounds import CONFOUNDS, ConfoundEncoder
from covary.data.items import copy_to_device
from covary.data.missing import Missing, MissingValueMask, check_finite
from covary.data.raw_view import ItemView, RawView
from covary.data.sampling_units import SamplingUnits, find_sampling_units, hash_rows
from covary.data.scaling import ColumnStatistics, Scaler, estimate_rounding_variances
from covary.data.shard import Shard, all_gather_array, all_reduce_moments
from covary.data.side import align_sample_weight, encode_side_column
from covary.data.views import Views
from covary.distributed import collectives
from covary.linalg.large_moments import compute_mixed_precision_moments, compute_sparse_moments
from covary.linalg.moments import Moments
from covary.utils.memory import can_cache

MIN_ROWS = 3  # any two rows correlate perfectly
# The sample that screens a large fit for dependent rows: enough to meet a duplicate wherever there
# are under ten distinct rows per column.
_SAMPLE_ENTRIES, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS, _SAMPLE_RUN_LENGTH = 2**20, 1024, 2048, 64
# Rows × columns² from which float32 or sparse products save a tenth of a second.
_LARGE_PRODUCT_FLOPS = 1e10
_SYRK_FLOPS = 3e9  # and from which SciPy's symmetric product is faster than torch's strips
_ROUNDING_SAMPLE_ROWS = 16
_RAW_ITEM_COLUMNS = 8192  # the size assumed for a raw item, which gives chunks of 256 rows


@dataclass(frozen=True)
class FrozenFeatures:
    """The output of an encoder's first `layer_count` layers, shape (n_rows, width)."""

    values: Tensor
    layer_count: int

    def __getitem__(self, rows: Any) -> "FrozenFeatures":
        return FrozenFeatures(self.values[rows], self.layer_count)


@dataclass(frozen=True)
class Rows:
    """A selection of the rows of a `Views`, as encoders receive them.

    Methods take indices into this selection, from 0 to `len(rows) − 1`.

    Attributes:
        views: The source. In a distributed fit it has every process's rows.
        scalers: Each view's scaler.
        device: Where rows are delivered.
        impute: Whether NaN is replaced by the column's mean. If not, it is an error.
        indices: The selected rows of `views`; `None` is all of them.
        weights: Each selected row's sample weight, or `None`.
        side: The selected rows of the side columns that the model reads.
        observed: For each view that some rows lack, whether each selected row has it.
        cache: By view, all of this process's rows, already scaled.
        shard: This process's part of `views`, in a distributed fit.
        known_units: The sampling units, if they have been found. A selection inherits them.
        frozen_features: By view, those of all of this process's rows.
        device_indices: `indices` on the device, for a minibatch that is read from `cache`.
        is_checked: Whether every value of the arrays is known to be valid.
    """

    views: Views
    scalers: dict[str, Scaler]
    device: torch.device
    impute: bool = False
    indices: np.ndarray | None = None
    weights: Tensor | None = None
    side: dict[str, Tensor] = field(default_factory=dict)
    observed: dict[str, Tensor] = field(default_factory=dict)
    cache: dict[str, Tensor] = field(default_factory=dict)
    shard: Shard | None = None
    known_units: SamplingUnits | None = None
    frozen_features: dict[str, FrozenFeatures] = field(default_factory=dict)
    device_indices: Tensor | None = None
    is_checked: bool = False

    def __len__(self) -> int:
        return len(self.views if self.indices is None else self.indices)

    @cached_property
    def n_columns(self) -> int:
        """The total number of columns of all views, with a nominal number for a raw view."""
        return sum(prod(get_row_shape(view)) or _RAW_ITEM_COLUMNS for view in self.views.values())

    @property
    def local_views(self) -> Views:
        """The part of `views` that this process holds."""
        return self.shard.local_views if self.shard else self.views

    @cached_property
    def counts(self) -> Tensor:
        """Each row's sample weight, which is 1 if none were given."""
        if self.weights is not None:
            return self.weights
        return torch.ones((), dtype=torch.float64, device=self.device).expand(len(self))

    @property
    def normalized_weights(self) -> Tensor:
        """The sample weights, scaled to sum to 1."""
        return self.counts / self.counts.sum()

    @property
    def is_weighted(self) -> bool:
        """Whether the rows have unequal sample weights."""
        return self.weights is not None and bool((self.weights != self.weights[0]).any())

    def get_weights(self, indices: RowIndex) -> Tensor | None:
        """Return the sample weights of some rows, or `None` if none were given."""
        return None if self.weights is None else self.weights[indices]

    def take(self, indices: np.ndarray, device_indices: Tensor | None = None) -> "Rows":
        """Select some of these rows, without reading them.

        If the same indices are also given on the device, no transfer waits for that device.
        """
        index: Any = indices if device_indices is None else device_indices
        if device_indices is not None and self.indices is not None:
            device_indices = self._uploaded_indices[device_indices]
        return replace(
            self,
            indices=np.asarray(self._to_source_indices(indices)),
            device_indices=device_indices,
            weights=self.get_weights(index),
            side={name: column[index] for name, column in self.side.items()},
            observed={view: mask[index] for view, mask in self.observed.items()},
            known_units=self.known_units.take(indices) if self.known_units else None,
        )

    def iter_chunk_slices(self, n_columns: int = 0) -> Iterator[slice]:
        """Yield row slices sized for the views' columns, or for `n_columns` if that is more."""
        return iter_chunk_slices(len(self), max(self.n_columns, n_columns))

    def read(self, view: str, indices: RowIndex = slice(None)) -> Tensor:
        """Read scaled rows of one view, in float64 unless they were cached in another dtype."""
        if view not in self.cache or self.shard:
            confounds = self.side[CONFOUNDS][indices] if CONFOUNDS in self.side else None
            rows = self.read_unscaled(view, indices)
            return self.scalers[view].apply_(rows, self.impute, confounds)
        if self.device_indices is not None and isinstance(indices, slice):
            return self.cache[view].index_select(0, self.device_indices[indices])
        source_indices = self._to_source_indices(indices)
        if isinstance(source_indices, slice):
            return self.cache[view][source_indices].clone()  # a module may work in place
        return self.cache[view].index_select(0, torch.from_numpy(source_indices).to(self.device))

    def read_inputs(self, view: str, indices: RowIndex = slice(None)) -> Any:
        """Read what `Network.encode` takes: frozen features, a collated batch or scaled rows.

        In a distributed fit, call it on `get_local_rows()`.
        """
        source, source_indices = self.views[view], self._to_source_indices(indices)
        if view in self.frozen_features and not self.shard:
            index = source_indices if self.device_indices is None else self.device_indices[indices]
            return self.frozen_features[view][index]
        if isinstance(source, RawView):
            return copy_to_device(source.load_rows(source_indices), self.device)
        return self.read(view, indices)

    def read_unscaled(self, view: str, indices: RowIndex) -> Tensor:
        """Read a checked, conditioned float64 copy of rows in their own units, keeping any NaN."""
        source_indices = self._to_source_indices(indices)
        block = read(self.views[view], source_indices, self.device)
        if not self.is_checked and not isfinite(block.sum()):
            check_finite(block, self.views, view, source_indices, allow_nan=self.impute)
        return self.scalers[view].condition(block)

    def sample(self, view: str, count: int) -> Tensor:
        """Read up to `count` scaled rows of one view, drawn without replacement."""
        return self.read(view, self.draw(count))

    def draw(self, count: int) -> np.ndarray:
        """Draw up to `count` indices without replacement, independently of the rows' order."""
        return self.order[torch.randperm(len(self))[:count].numpy()]

    def get_missing_mask(self, view: str, indices: RowIndex = slice(None)) -> Tensor | None:
        """Return which entries `read` imputes, as rows × columns; `None` if it imputes none."""
        return self.read_unscaled(view, indices).isnan().flatten(1) if self.impute else None

    def loaded(self) -> "Rows":
        """Return the same rows, read into memory."""
        arrays: dict[str, Any] = {v: self.read_unscaled(v, slice(None)) for v in self.views.names}
        indices = self._to_source_indices(slice(None))
        features = {view: each[indices] for view, each in self.frozen_features.items()}
        views = self.views.with_arrays(arrays)
        return replace(self, views=views, indices=None, frozen_features=features)

    def copy_source(self) -> "Rows":
        """Return the same selection of a private copy of the views, which must be small.

        A raw view is not copied.
        """
        arrays: dict[str, Any] = {
            name: view if is_raw(view) else read_in_chunks(view, slice(None))
            for name, view in self.views.items()
        }
        return replace(self, views=self.views.with_arrays(arrays))

    def cache_on_device(self, dtype: torch.dtype) -> "Rows":
        """Return the same rows, scaled once and stored on the device if they are few enough.

        Data sets and raw views are never stored. Unscaled rows are not rounded to `dtype`.
        """
        if self.shard:
            return replace(self, cache=self.get_local_rows().cache_on_device(dtype).cache)
        names = [name for name, view in self.views.items() if not isinstance(view, ItemView)]
        dtypes = {name: self._select_cache_dtype(name, dtype) for name in names}
        row_size = sum(prod(get_row_shape(self.views[v])) * dtypes[v].itemsize for v in names)
        if not can_cache(len(self.views) * row_size, self.device):
            return self
        cache = {}
        for name, cache_dtype in dtypes.items():
            shape = (len(self.views), *get_row_shape(self.views[name]))
            cache[name] = torch.empty(shape, dtype=cache_dtype, device=self.device)
            for chunk in iter_chunk_slices(len(self), prod(shape[1:])):
                block = self.read(name, chunk).to(cache_dtype)
                cache[name][self._to_source_indices(chunk)] = block
        return replace(self, cache=cache)

    def compute_column_statistics(self, view: str) -> ColumnStatistics:
        """Compute the statistics of one view's unscaled columns, over all processes."""
        if self.shard:
            local_rows = self.get_local_rows()
            local = local_rows.compute_column_statistics(view).to("cpu") if local_rows else None
            parts = filter(None, collectives.all_gather_objects(local))
            return reduce(ColumnStatistics.__add__, parts).to(self.device)
        slices = iter_chunk_slices(len(self), prod(get_row_shape(self.views[view])), products=False)
        chunks = ((self.read_unscaled(view, chunk), self.get_weights(chunk)) for chunk in slices)
        return ColumnStatistics.from_chunks(chunks, self.impute)

    def estimate_rounding_variances(self) -> Tensor | None:
        """Estimate the variance that decimal rounding adds to each column; `None` if it is 0."""
        indices = slice(0, len(self), -(-len(self) // _ROUNDING_SAMPLE_ROWS))
        sample = np.hstack([self._read_flat_array(view, indices) for view in self.views.names])
        variances = estimate_rounding_variances(sample)
        return None if variances is None else torch.from_numpy(variances).to(self.device)

    def compute_moments(self, part_count: int = 1) -> Moments:
        """Compute the mean and covariance of all unscaled columns, over all processes.

        `part_count` is the number of such calls in a row, which decides the fastest kernel.
        """
        if self.shard:
            local_rows = self.get_local_rows()
            widths = {name: prod(get_row_shape(view)) for name, view in self.views.items()}
            local = local_rows.compute_moments() if local_rows else None
            return all_reduce_moments(local, widths, self.device)
        moments, flops = None, len(self) * self.n_columns**2
        if flops >= _LARGE_PRODUCT_FLOPS:
            if self.weights is None:
                moments = compute_sparse_moments(dict(self.views), self.indices, self.device)
            if moments is None and all(map(fits_float32, self.views.values())):
                moments = compute_mixed_precision_moments(self._iter_unchecked_chunks)
        moments = moments or Moments.of(
            self._iter_unchecked_chunks(torch.float64), part_count * flops >= _SYRK_FLOPS
        )
        if not isfinite(moments.joint.trace()):
            for view in moments.views:  # this locates a NaN; the scaler reports an overflow
                self.compute_column_statistics(view)
        return moments

    @cached_property
    def local_indices(self) -> np.ndarray:
        """The indices of the rows that this process holds."""
        indices = np.arange(len(self))
        if self.shard is None:
            return indices
        return self.shard.find_local_rows(np.asarray(self._to_source_indices(indices)))

    def get_local_rows(self) -> "Rows":
        """Return the rows that this process can read without communication."""
        if self.shard is None:
            return self
        local_rows = self.take(self.local_indices)
        assert local_rows.indices is not None
        indices = local_rows.indices - self.shard.start
        return replace(local_rows, views=self.shard.local_views, indices=indices, shard=None)

    def make_dummy_row(self) -> "Rows":
        """Create one row of zeros, for a process that holds none of these rows."""
        cache = {
            name: torch.zeros(1, *get_row_shape(view), device=self.device)
            for name, view in self.views.items()
        }
        first = np.zeros(1, dtype=np.int64)
        row = replace(self.take(first), indices=first, cache=cache, shard=None)
        if any(map(is_raw, self.views.values())):  # a raw view gives its first item instead
            return replace(row, views=self.local_views)
        return replace(row, frozen_features={})

    def all_gather_rows(self, local_values: Tensor) -> Tensor:
        """Combine each process's values for its own rows into values for all rows."""
        if self.shard is None:
            return local_values
        values = local_values.new_zeros(len(self), *local_values.shape[1:])
        values[self.local_indices] = local_values
        return collectives.all_reduce_sum(values)

    @cached_property
    def order(self) -> np.ndarray:
        """A pseudorandom order of the rows that depends only on their content.

        Folds, landmarks and starting points are drawn through it, so that they stay the same
        when rows or columns are permuted or units are changed.
        """
        local_rows = self.get_local_rows()
        keys = torch.zeros(len(local_rows), dtype=torch.float64, device=self.device)
        for view, scaler in self.scalers.items():
            if is_raw(self.views[view]):
                keys += torch.from_numpy(local_rows._hash_view(view) / 2**64).to(self.device)
                continue
            factor = torch.where(scaler.spread > 0, 1 / scaler.spread, 0)
            for chunk in local_rows.iter_chunk_slices():
                block = local_rows.read_unscaled(view, chunk)
                block = block.sub_(scaler.mean).mul_(factor).nan_to_num_()
                # The offset distinguishes x from −x. Subtracting it cancels constant columns.
                keys[chunk] += block.add_(1).sin_().sub_(np.sin(1)).flatten(1).sum(1)
        ranked = np.argsort(self.all_gather_rows(keys).cpu().numpy().round(9), kind="stable")
        return ranked[np.random.default_rng(0).permutation(len(self))]

    @cached_property
    def units(self) -> SamplingUnits:
        """The rows' sampling units."""
        return self.known_units or self.find_units()[0]

    def find_units(self, exact: bool = True) -> tuple[SamplingUnits, np.ndarray]:
        """Find the sampling units, and return them with the hashes of the rows examined.

        Unless `exact`, rows without groups count as independent if `get_spread_sample` is.
        """
        sample = self.get_spread_sample()
        blocks = [self._read_sample(view, sample) for view in self.views.names]
        has_raw_view = not all(block.shape[1] for block in blocks)
        if has_raw_view:
            hashes = self.compute_hashes()
        else:
            hashes = np.stack([hash_rows(block) for block in blocks], axis=1)
        groups = self.side["group"].cpu().numpy() if "group" in self.side else None
        if groups is not None and groups.ndim > 1:
            raise ValueError("The side column 'group' must have one value for each row.")
        if len(hashes) < len(self):
            if (
                not exact
                and groups is None
                and find_sampling_units(hashes, blocks, None).kind == "rows"
            ):
                return SamplingUnits(np.arange(len(self), dtype=np.int32)), hashes
            blocks = [self._read_sample(v, slice(len(hashes))) for v in self.views.names]
            hashes = self.compute_hashes()
        elif has_raw_view:  # serial dependence is not tested in items, so they count as constant
            blocks = [self._read_sample(v, slice(len(blocks[0]))) for v in self.views.names]
            blocks = [block if block.shape[1] else np.zeros((len(block), 1)) for block in blocks]
        return find_sampling_units(hashes, blocks, groups), hashes

    def get_spread_sample(self) -> RowIndex:
        """Return the indices of evenly spaced runs of rows; all rows, if they are few."""
        size = min(max(_SAMPLE_ENTRIES // self.n_columns, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
        if len(self) <= size:
            return slice(None)
        run_count = size // _SAMPLE_RUN_LENGTH
        starts = np.linspace(0, len(self) - _SAMPLE_RUN_LENGTH, run_count).astype(np.int64)
        return (starts[:, None] + np.arange(_SAMPLE_RUN_LENGTH)).ravel()

    def compute_hashes(self) -> np.ndarray:
        """Hash every row of every view, giving shape (n_rows, n_views)."""
        local_rows = self.get_local_rows()
        hashes = np.stack([local_rows._hash_view(view) for view in self.views.names], axis=1)
        if self.shard is None:
            return hashes
        return all_gather_array(hashes)[np.argsort(all_gather_array(self.local_indices))]

    def get_side_values(self, name: str) -> np.ndarray:
        """Return the rows' values of a one-dimensional side column, as the user gave them."""
        return self.views.side[name].ravel()[self._to_source_indices(slice(None))]

    def compute_effective_count(self) -> float:
        """Compute the effective number of sampling units that relate one view to another.

        It accounts for weights. If rows lack views, it is the smallest count over the views of
        the rows that each shares with its best-covered partner.
        """
        weights = None if self.weights is None else self.weights.cpu().numpy()
        if not self.observed:
            return self.units.compute_effective_count(weights)
        masks = [self.get_observed_mask(view).cpu().numpy() for view in self.views.names]
        weights = np.ones(len(self)) if weights is None else weights
        return min(
            max(self.units.compute_effective_count(weights * a * b) for b in masks if b is not a)
            for a in masks
        )

    def get_observed_mask(self, view: str) -> Tensor:
        """Return whether each row has the view."""
        if view in self.observed:
            return self.observed[view]
        return torch.ones(len(self), dtype=torch.bool, device=self.device)

    def folds(self, count: int) -> np.ndarray:
        """Assign each row to one of `count` folds, keeping every sampling unit whole."""
        return self.units.assign_folds(count, self.order)

    def _hash_view(self, name: str) -> np.ndarray:
        view, hashes = self.views[name], np.empty(len(self), dtype=np.uint64)
        width = 16 * (prod(get_row_shape(view)) or _RAW_ITEM_COLUMNS)  # small chunks stay in cache
        for chunk in iter_chunk_slices(len(self), width, products=False):
            if isinstance(view, RawView):
                hashes[chunk] = view.hash_rows(self._to_source_indices(chunk))
            else:
                hashes[chunk] = hash_rows(self._read_flat_array(name, chunk))
        return hashes

    def _select_cache_dtype(self, name: str, dtype: torch.dtype) -> torch.dtype:
        scaler, view = self.scalers[name], self.views[name]
        if scaler.shift.any() or (scaler.factor != 1).any():
            return dtype
        if is_integer(view) and not fits_float32(view):  # IDs above 2**24
            return torch.float64
        return torch.promote_types(dtype, torch.float32)

    def _read_sample(self, view: str, indices: RowIndex) -> np.ndarray:
        if is_in_memory(self.views[view]):
            return self._read_flat_array(view, indices)
        block = read_in_chunks(self.views[view], self._to_source_indices(indices))
        return block.flatten(1).cpu().numpy()

    def _read_flat_array(self, view: str, indices: RowIndex) -> np.ndarray:
        block = read_rows_no_copy(self.views[view], self._to_source_indices(indices), torch.float64)
        return block.cpu().numpy()

    @cached_property
    def _uploaded_indices(self) -> Tensor:
        return torch.as_tensor(self.indices).to(self.device)

    def _to_source_indices(self, indices: RowIndex) -> RowIndex:
        return indices if self.indices is None else self.indices[indices]

    def _iter_unchecked_chunks(
        self, dtype: torch.dtype
    ) -> Iterator[tuple[dict[str, Tensor], Tensor | None]]:
        on_gpu = self.device.type == "cuda"
        for chunk in iter_chunk_slices(len(self), self.n_columns, on_gpu=on_gpu):
            indices = self._to_source_indices(chunk)
            blocks = {
                name: read_rows_no_copy(view, indices, dtype, self.device)
                for name, view in self.views.items()
            }
            yield blocks, self.get_weights(chunk)


def select_usable_rows(
    views: Views,
    scalers: Mapping[str, Scaler],
    device: torch.device,
    missing: Missing,
    *,
    min_views: int | None = None,
    side: Iterable[str] = (),
    sample_weight: Any = None,
    shard: Shard | None = None,
    coding: ConfoundEncoder | None = None,
) -> Rows:
    """Select the rows that have positive weight and enough data.

    Args:
        views: The input.
        scalers: A scaler for each view, fitted or not.
        device: Where rows are delivered.
        missing: The policy for NaN.
        min_views: Under `"impute"`, the number of views that a row needs; by default, all.
        side: The side columns to keep.
        sample_weight: A weight for each of this process's rows, or `None`.
        shard: This process's part of `views`, in a distributed fit.
        coding: The encoder of the confounds, if they are read.
    """
    usable, weights, observed = np.ones(len(views), dtype=bool), None, {}
    columns = {name: views.side[name] for name in side if name in views.side}
    if coding is not None and CONFOUNDS in columns:
        columns[CONFOUNDS] = coding.apply(columns[CONFOUNDS], views.index, missing == "drop")
        usable &= ~np.isnan(columns[CONFOUNDS]).any(1)
    local_views = shard.local_views if shard else views
    if sample_weight is not None:
        values = align_sample_weight(sample_weight, len(local_views), local_views.index)
        values = all_gather_array(values) if shard else values
        if not values.any():
            raise ValueError("sample_weight must not be all zero.")
        weights = torch.from_numpy(values).to(device)
        usable &= values > 0
    if missing != "error":
        mask = MissingValueMask.from_views(local_views)
        if shard:
            mask = reduce(MissingValueMask.__add__, collectives.all_gather_objects(mask))
        if missing == "drop":
            mask.check_no_empty_column(views)
        usable &= mask.get_usable_rows(missing, min_views or len(views.names))
        observed = {
            view: torch.from_numpy(present).to(device)
            for view, present in mask.present.items()
            if not present[usable].all()
        }
    rows = Rows(
        views,
        {view: scalers[view] for view in views.names},
        device,
        impute=missing == "impute",
        weights=weights,
        side={name: encode_side_column(name, c).to(device) for name, c in columns.items()},
        observed=observed,
        shard=shard,
    )
    return rows if usable.all() else rows.take(np.flatnonzero(usable))


def check_row_count(rows: Rows, purpose: str) -> None:
    """Raise `ValueError` if a view shares fewer than `MIN_ROWS` rows with the other views."""
    if len(rows) < MIN_ROWS:
        detail = " are given." if rows.indices is None else f" of the {len(rows.views)} are usable."
        if rows.impute and rows.indices is not None:
            detail += " If the views share no rows, check that their row labels are of one kind."
        raise ValueError(f"{purpose} needs {MIN_ROWS} rows or more; {len(rows)} samples{detail}")
    for view, mask in rows.observed.items():
        other_count = sum(rows.observed.get(v, True) for v in rows.views.names if v != view)
        if (shared_count := int((mask & (other_count > 0)).sum())) < MIN_ROWS:
            raise ValueError(
                f"The view {view!r} shares {shared_count} rows with the other views. Check that "
                "their row labels are of one kind."
            )
