"""Similarity measures between two representations of the same rows."""

import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property
from math import prod
from typing import Any, Literal

import pandas as pd
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from covary import Views
from covary.numerics import gram, principal_axes, read_rows, unitless_axes
from covary.specs import Spec, validate_options

type Measure = Literal["cka", "svcca", "pwcca", "procrustes"]

_MIN_ROWS = 3  # with two rows, every measure is 1
_CHUNK_ENTRIES, _MIN_CHUNK_ROWS = 2**21, 256  # 16 MB of float64, but enough rows for fast products
_SVCCA_VARIANCE_FRACTION = 0.99  # the value of Raghu et al.


class _Options(Spec):
    measure: Measure
    variance_fraction: float | None = Field(gt=0, le=1)
    chunk_size: PositiveInt | None

    @classmethod
    def label(cls) -> str:
        return "compute_similarity"


def compute_similarity(
    a: Any,
    b: Any,
    measure: Measure = "cka",
    *,
    variance_fraction: float | None = None,
    chunk_size: int | None = None,
) -> float | pd.DataFrame:
    """Measure how similar two representations of the same rows are, from 0 to 1.

    With X and Y the centred matrices, and ρ their canonical correlations:

    - `"cka"`: ‖XᵀY‖² / (‖XᵀX‖ ‖YᵀY‖) in Frobenius norms, linear centred kernel alignment
      (Kornblith et al. 2019).
    - `"svcca"`: the mean of ρ, after each matrix is reduced to its leading principal components
      (Raghu et al. 2017).
    - `"pwcca"`: the mean of ρ weighted by Σⱼ |⟨hᵢ, xⱼ⟩|, where hᵢ is a canonical variate of X and
      xⱼ a column of X (Morcos, Raghu and Bengio 2018). It is not symmetric.
    - `"procrustes"`: ‖XᵀY‖ in the nuclear norm, divided by the Frobenius norms of X and Y. After
      the best rotation, the squared distance between the normalized matrices is 2 − 2·similarity.

    Rows are read in chunks, so they may be on disk. A layer needs memory for
    `min(n_samples, n_features)²` numbers. Constant columns (dead units) have no effect, and a layer
    with no other columns has similarity 0.

    Args:
        a: A matrix of shape (n_samples, ...), of any type that `Views` takes, or a dict of them by
            layer name. Further axes are flattened, and labelled rows are matched by label.
        b: The same, for the same rows.
        measure: One of the four names above.
        variance_fraction: For `"svcca"`, the fraction of the variance to keep. `None` is 0.99.
        chunk_size: The number of rows to read at once. `None` is about 16 MB, and at least 256.

    Returns:
        A float for two matrices. Otherwise a DataFrame, with a row for each layer of `a` and a
        column for each layer of `b`; a matrix beside a dict is named `"a"` or `"b"`.

    Raises:
        ValueError: If an option is invalid, the rows do not match or are not finite, or a layer's
            rank is `n_samples − 1`, at which `"svcca"` and `"pwcca"` are 1 for any data.

    Example:
        >>> x = torch.randn(100, 5, generator=torch.Generator().manual_seed(0))
        >>> round(compute_similarity(x, 3 * x.flip(1)), 6)
        1.0
        >>> compute_similarity({"input": x, "relu": x.relu()}, {"input": x}).shape
        (2, 1)
    """
    options = validate_options(
        _Options,
        {"measure": measure, "variance_fraction": variance_fraction, "chunk_size": chunk_size},
    )
    if variance_fraction is not None and measure != "svcca":
        raise ValueError(f"variance_fraction applies to measure='svcca', not to {measure!r}.")
    a_names, b_names = _name_layers(a, "a"), _name_layers(b, "b")
    views = Views(dict([*a_names.values(), *b_names.values()]))
    if len(views) < _MIN_ROWS:
        raise ValueError(f"compute_similarity needs at least {_MIN_ROWS} rows, not {len(views)}.")
    width = max(prod(view.shape[1:]) for view in views.values())
    chunk_size = options.chunk_size or max(_MIN_CHUNK_ROWS, _CHUNK_ENTRIES // width)
    device = next((v.device for v in views.values() if isinstance(v, Tensor)), torch.device("cpu"))
    a_layers, b_layers = (
        [_Layer(name, views[name], chunk_size, device, options) for name, _ in names.values()]
        for names in (a_names, b_names)
    )
    values = [[_compare_layers(left, right, measure) for right in b_layers] for left in a_layers]
    if not isinstance(a, Mapping) and not isinstance(b, Mapping):
        return values[0][0]
    return pd.DataFrame(values, pd.Index(list(a_names)), pd.Index(list(b_names)))


def _name_layers(layers: Any, argument: str) -> dict[Any, tuple[str, Any]]:
    """Return, by the user's key, each layer's name in error messages and its rows."""
    if not isinstance(layers, Mapping):
        return {argument: (argument, layers)}
    if not layers:
        raise ValueError(f"{argument} is an empty dict. Pass a matrix, or at least one layer.")
    return {key: (f"{argument}[{key!r}]", rows) for key, rows in layers.items()}


class _Layer:
    """One matrix, read in centred chunks. Its decompositions are shared by all of its pairs."""

    def __init__(
        self, name: str, view: Any, chunk_size: int, device: torch.device, options: _Options
    ) -> None:
        self.name, self.view, self.device, self.options = name, view, device, options
        self.row_count, self.chunk_size = view.shape[0], chunk_size
        # Subtracting the first row makes a constant column exactly zero.
        self.origin = read_rows(view, slice(1)).flatten(1).to(device)
        self.mean, self.magnitude = torch.zeros_like(self.origin), 1.0
        total, magnitude = torch.zeros_like(self.origin), 0.0
        for chunk in self.iter_columns():
            if not chunk.isfinite().all():
                raise ValueError(f"{name} has NaN or infinite values. Drop those rows.")
            total += chunk.sum(0)
            magnitude = max(magnitude, float(chunk.abs().max()))
        # No measure depends on a common factor, and this one keeps fourth powers in range.
        self.mean, self.magnitude = total / self.row_count, magnitude or 1.0
        self.is_constant = not magnitude

    def iter_columns(self) -> Iterator[Tensor]:
        """Yield the centred rows, shape (chunk_size, n_features)."""
        for start in range(0, self.row_count, self.chunk_size):
            chunk = read_rows(self.view, slice(start, start + self.chunk_size))
            chunk = chunk.flatten(1).to(self.device)
            yield chunk.sub_(self.origin).sub_(self.mean).div_(self.magnitude)

    def iter_coordinates(self) -> Iterator[Tensor]:
        """Yield the same rows; if there are fewer rows than columns, in a basis of their span."""
        if self.origin.numel() <= self.row_count:
            return self.iter_columns()
        return iter(self.row_space_coordinates.split(self.chunk_size))

    @cached_property
    def row_space_coordinates(self) -> Tensor:
        """The principal component scores, shape (n_samples, rank), from the rows' Gram matrix."""
        blocks = [
            torch.cat([rows @ others.T for others in self.iter_columns()], dim=1)
            for rows in self.iter_columns()
        ]
        eigenvalues, eigenvectors = principal_axes(torch.cat(blocks))
        return eigenvectors * eigenvalues.sqrt()

    @cached_property
    def scatter(self) -> Tensor:
        """XᵀX of the coordinates."""
        return sum(map(gram, self.iter_coordinates()), self.origin.new_zeros(()))

    @cached_property
    def whitening(self) -> Tensor:
        """The map from the coordinates to an orthonormal basis of the subspace that CCA uses."""
        if self.options.measure == "pwcca":
            variances, axes = unitless_axes(self.scatter)
        else:
            variances, axes = principal_axes(self.scatter)
            fraction = self.options.variance_fraction or _SVCCA_VARIANCE_FRACTION
            count = int((variances.cumsum(0) < fraction * variances.sum()).sum()) + 1
            variances, axes = variances[:count], axes[:, :count]
        if len(variances) >= self.row_count - 1:
            raise ValueError(
                f"{self.name} has rank {len(variances)} in {self.row_count} rows, so every "
                f"canonical correlation of measure={self.options.measure!r} is 1 for any data. "
                "Use more rows, or measure='cka' or 'procrustes'."
            )
        return axes * variances.rsqrt()

    @cached_property
    def loadings(self) -> Tensor:
        """The inner products of the columns with that basis, shape (n_features, rank)."""
        if self.origin.numel() <= self.row_count:
            return self.scatter @ self.whitening
        return _sum_products(self.iter_columns(), self.iter_coordinates()) @ self.whitening


def _sum_products(left: Iterator[Tensor], right: Iterator[Tensor]) -> Tensor:
    """Compute XᵀY from the row chunks of X and Y."""
    total = next(left).T @ next(right)
    for left_chunk, right_chunk in zip(left, right, strict=True):
        total.addmm_(left_chunk.T, right_chunk)
    return total


def _compare_layers(left: _Layer, right: _Layer, measure: Measure) -> float:
    if left.is_constant or right.is_constant:
        return 0.0
    cross = _sum_products(left.iter_coordinates(), right.iter_coordinates())
    if measure == "cka":
        value = cross.square().sum() / (left.scatter.norm() * right.scatter.norm())
    elif measure == "procrustes":
        norms = (left.scatter.trace() * right.scatter.trace()).sqrt()
        value = torch.linalg.svdvals(cross).sum() / norms
    else:
        whitened = left.whitening.T @ cross @ right.whitening
        if (forced_count := sum(whitened.shape) - left.row_count + 1) > 0:
            warnings.warn(
                f"{left.name} and {right.name} have ranks {tuple(whitened.shape)} in "
                f"{left.row_count} rows, so {forced_count} canonical correlations are 1 for any "
                "data. Use more rows, or measure='cka' or 'procrustes'.",
                stacklevel=3,
            )
        directions, correlations, _ = torch.linalg.svd(whitened, full_matrices=False)
        value = correlations.mean()
        if measure == "pwcca":
            weights = (left.loadings @ directions).abs().sum(0)
            value = weights @ correlations / weights.sum()
    return float(value.clamp(0, 1))
