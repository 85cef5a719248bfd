"""Detecting the views that per-column scaling would damage: sparse counts and gross outliers."""

import torch
from torch import Tensor

from covary.data.rows import Rows
from covary.data.scaling import ColumnStatistics

# Word, gene and species counts are sparser than this, and images are denser.
_MAX_COUNT_DENSITY = 0.15
_MIN_COUNT_COLUMNS = 100
# Variance over mean. It is 1 for the totals of equally likely entries, and 0 for one-hot rows.
_MIN_DISPERSION = 2.0
_MAX_CATEGORY_VALUE = 2  # indicators and genotypes

# Gross outliers are at most this fraction of a column, at each end.
_MAX_OUTLIER_FRACTION = 0.05
# In multiples of the range of the other values: the gap that separates gross outliers from them
# (about 15 standard deviations for normal values), and the distance of the clipping limit.
_MIN_OUTLIER_GAP, _CLIP_MARGIN = 3.0, 0.05
# Outliers that dominate the variance are at least this many standard deviations from the mean.
_MIN_OUTLIER_Z_SCORE = 3.0
_OUTLIER_SAMPLE_ROWS = 1000


def may_hold_counts(rows: Rows, view: str) -> bool:
    """Tell whether these rows could be part of a view that `detect_count_row_norm` accepts."""
    if not _has_count_shape(rows, view):
        return False
    blocks = (rows.read_unscaled(view, chunk) for chunk in (slice(1), *rows.iter_chunk_slices()))
    return all(map(_is_counts, blocks))


def detect_count_row_norm(rows: Rows, view: str) -> Tensor | None:
    """Return the mean norm of a view's rows if it holds sparse, uneven counts; otherwise `None`.

    Such a view has non-negative whole numbers, mostly zeros, whose totals differ between rows or
    between columns by more than chance. Standardizing it would inflate its rare columns, and its
    long rows would dominate every component.
    """
    shape = rows.scalers[view].shape
    if not _has_count_shape(rows, view):
        return None
    local = rows.get_local_rows()
    # For each row: its fraction of observed entries, nonzero count, total and norm.
    summaries = torch.zeros(len(local), 4, dtype=torch.float64, device=rows.device)
    for chunk in (slice(1), *local.iter_chunk_slices()) if local else ():  # one row rejects most
        block = local.read_unscaled(view, chunk)
        observed_fractions = 1 - block.isnan().double().mean(1)
        if not _is_counts(block.nan_to_num_()):
            summaries.fill_(torch.nan)  # this also informs the other processes
            break
        values = (observed_fractions, block.sign().sum(1), block.sum(1), block.norm(dim=1))
        summaries[chunk] = torch.stack(values, dim=1)
    fractions, nonzero_counts, totals, norms = rows.all_gather_rows(summaries).T
    weights = rows.counts * fractions / (rows.counts @ fractions)
    if not 0 < weights @ (nonzero_counts / fractions).nan_to_num() <= _MAX_COUNT_DENSITY * shape[0]:
        return None
    if not _is_overdispersed((totals / fractions).nan_to_num(), weights):
        columns = rows.compute_column_statistics(view)
        uniform = torch.full_like(columns.mean, 1 / shape[0])
        is_categorical = columns.high.max() <= _MAX_CATEGORY_VALUE
        if is_categorical or not _is_overdispersed(columns.mean * len(rows), uniform):
            return None
    return weights @ (norms / fractions.sqrt()).nan_to_num()


def detect_outlier_limits(rows: Rows, view: str, statistics: ColumnStatistics) -> Tensor | None:
    """Return limits that clip a view's gross outliers, or `None` if it has none.

    One value such as 9999 would set its column's scale, and shrink the other values to nothing.

    Returns:
        The lower and upper limits, of shape (2, *row_shape). They are infinite where a column has
        no outlier.
    """
    if len(rows.scalers[view].shape) > 1:
        return None  # in a sequence or an image, a value that is rare at one position is signal
    extremes = torch.stack([-statistics.low, statistics.high])  # negated: both ends are maxima
    deviations = extremes - torch.stack([-statistics.mean, statistics.mean])
    is_suspect = deviations.amax(0) > _MIN_OUTLIER_Z_SCORE * statistics.variance.sqrt()
    if len(rows) * _MAX_OUTLIER_FRACTION < 1 or not is_suspect.any():
        return None
    is_small = len(rows) <= _OUTLIER_SAMPLE_ROWS
    sample = rows if is_small else rows.take(rows.order[:_OUTLIER_SAMPLE_ROWS])
    chunks = (sample.read_unscaled(view, chunk) for chunk in sample.iter_chunk_slices())
    values = torch.cat([chunk.flatten(1)[:, is_suspect] for chunk in chunks])
    limits = torch.full_like(extremes, torch.inf)
    for end, sign in enumerate((-1, 1)):
        limits[end, is_suspect] = _find_upper_limits(sign * values, extremes[end, is_suspect])
    limits[0].neg_()
    return limits.view(2, *rows.scalers[view].shape) if limits.isfinite().any() else None


def _find_upper_limits(values: Tensor, maxima: Tensor) -> Tensor:
    """Return a limit for each column whose largest values lie beyond a wide gap, or else ∞."""
    observed_counts = (~values.isnan()).sum(0, keepdim=True)
    tail_counts = (observed_counts * _MAX_OUTLIER_FRACTION).long()
    ordered = values.nan_to_num(-torch.inf).sort(0, descending=True).values
    low = ordered.gather(0, (observed_counts - 1 - tail_counts).clamp_min(0))
    tail = ordered[: int(tail_counts.max()) + 1]
    ranges, spacings = tail - low, torch.cat([maxima[None], tail[:-1]]) - tail
    is_in_tail = torch.arange(len(tail), device=tail.device)[:, None] <= tail_counts
    # In a column that is nearly constant, the rare values are the signal and not outliers.
    is_eligible = (ordered.gather(0, 3 * tail_counts) > low) & (tail_counts > 0)
    is_gap = is_eligible & is_in_tail & (spacings > _MIN_OUTLIER_GAP * ranges)
    return (tail + _CLIP_MARGIN * ranges).where(is_gap, torch.inf).amin(0)


def _has_count_shape(rows: Rows, view: str) -> bool:
    shape = rows.scalers[view].shape
    return len(shape) == 1 and shape[0] >= _MIN_COUNT_COLUMNS


def _is_counts(block: Tensor) -> bool:
    return not ((block < 0).any() or block.frac().any())


def _is_overdispersed(totals: Tensor, weights: Tensor) -> bool:
    """Tell whether totals vary much more than Poisson counts with a common mean."""
    mean = weights @ totals
    return bool(weights @ (totals - mean).square() > _MIN_DISPERSION * mean)
