"""Splitting rows into training and test sets that share no sampling unit."""

from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter1d

from covary.data.sampling_units import SamplingUnits
from covary.inference.context import InferenceContext

type Split = tuple[np.ndarray, np.ndarray]  # the indices of the training rows and the test rows


def is_serial(units: SamplingUnits) -> bool:
    """Tell whether consecutive rows are dependent."""
    return units.kind == "blocks of consecutive rows"


def iter_half_splits(units: SamplingUnits, count: int, rng: np.random.Generator) -> Iterator[Split]:
    """Yield `count` splits into halves. A sequence is tested on windows of consecutive rows."""
    rows = np.arange(len(units.labels))
    if is_serial(units):
        window = len(rows) // 2
        for start in np.linspace(0, len(rows) - window, count).astype(np.int64):
            test = rows[start : start + window]
            yield _remove_dependent_rows(np.setdiff1d(rows, test), test, units), test
        return
    for index in range(count):
        if index % 2 == 0:
            is_test = (rng.permutation(units.count) % 2 == 0)[units.indices]
        is_test = ~is_test  # each half is tested in turn, so all rows are tested equally often
        yield rows[~is_test], rows[is_test]


def make_cv_splits(context: InferenceContext, cv: Any, rng: np.random.Generator) -> list[Split]:
    """Convert the argument `cv` of `cross_validate` to splits."""
    units, rows = context.units, np.arange(len(context.rows))
    cv = units.count if isinstance(cv, str) and cv == "loo" else cv
    if isinstance(cv, Integral):
        if not 2 <= int(cv) <= units.count:
            raise ValueError(
                f"cv={cv} folds cannot be made of {units.count} {units.kind}. Use two folds or "
                f"more, and at most {units.count}; cv='loo' holds out one of them at a time."
            )
        order = np.argsort(rng.permutation(units.count)[units.indices], kind="stable")
        folds = units.assign_folds(int(cv), order)
        splits = [(rows[folds != fold], rows[folds == fold]) for fold in range(int(cv))]
    else:
        splits = _read_splits(context, cv)
    separated = [(_remove_dependent_rows(train, test, units), test) for train, test in splits]
    for (train, test), (remaining, _) in zip(splits, separated, strict=True):
        # A few copies, or the neighbors of a contiguous fold, can be removed from training.
        if units.kind in ("rows", "groups"):
            is_leaky = len(remaining) < len(train)
        else:
            is_leaky = not isinstance(cv, Integral) and 2 * len(remaining) < len(train)
        if is_leaky or np.isin(test, train).any():
            unit = {"rows": "a row", "groups": "a group", "distinct rows": "copies of a row"}
            raise ValueError(
                f"cv puts {unit.get(units.kind, 'dependent neighboring rows')} on both sides of "
                "a split, which inflates the correlations. Pass a number of folds, 'loo', or a "
                "splitter that keeps them together, such as GroupKFold or an unshuffled KFold."
            )
    return separated


def _read_splits(context: InferenceContext, cv: Any) -> list[Split]:
    rows = np.arange(len(context.rows))
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(
            f"cv must be a number of folds, 'loo', a splitter or pairs of row indices, not {cv!r}."
        )
    if hasattr(cv, "split"):
        groups = None if context.groups is None else context.units.indices
        cv = cv.split(rows, context.views.side.get("label"), groups)
    try:
        splits = [(rows[np.asarray(train)], rows[np.asarray(test)]) for train, test in cv]
    except (IndexError, TypeError):
        splits = []
    if not splits:
        raise ValueError(
            f"cv must give pairs of training and test row indices, below {len(rows)}: the number "
            "of usable rows. Or pass a number of folds."
        )
    return splits


def _remove_dependent_rows(train: np.ndarray, test: np.ndarray, units: SamplingUnits) -> np.ndarray:
    """Remove the training rows that share a unit with a test row, or are its close neighbors."""
    is_dependent = np.isin(units.indices, units.indices[test])
    if is_serial(units):
        is_test = np.isin(np.arange(len(is_dependent)), test)
        half_block = len(is_test) // (2 * units.count)
        is_dependent |= maximum_filter1d(is_test, 2 * half_block + 1)
    return train[~is_dependent[train]]
