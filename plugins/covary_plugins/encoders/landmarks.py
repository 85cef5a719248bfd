"""Features from kernel values at landmark rows: the base of `kernel` and `nystrom`."""

from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from covary import Rows, Scaling, ViewInfo
from covary.numerics import gram
from covary.specs import NonNegative
from covary_plugins.encoders.feature_maps import BasisExpansion, FeatureMap

type KernelName = Literal["rbf", "linear", "polynomial", "precomputed"]
type KernelFunction = Callable[[np.ndarray, np.ndarray], Any]

# Fractions of the trace to add to the diagonal. The first two cover float64's rounding error, and
# the others float32's.
_JITTERS = (1e-13, 1e-11, 1e-8, 1e-7, 1e-6)


class LandmarkMap(FeatureMap):
    """The features k(x, landmarks)·K^-½, where K is the kernel matrix of the landmarks.

    Args:
        kernel: `"rbf"`; `"linear"`, aᵀb; `"polynomial"`, (aᵀb/n_features + coef0)^degree; a
            function from two matrices of scaled rows to their kernel matrix; or `"precomputed"`,
            for a view that contains each row's kernel values against all training rows.
        degree: Degree of the polynomial kernel.
        coef0: Constant term of the polynomial kernel.
    """

    kernel: KernelName | KernelFunction = "rbf"
    degree: PositiveInt = 3
    coef0: NonNegative = 1.0

    def get_landmark_count(self, view: ViewInfo) -> int:
        """Return the number of landmarks."""
        raise NotImplementedError

    def scaling(self, view: ViewInfo) -> Scaling:
        """Leave a precomputed kernel unscaled, and standardise other views."""
        if self.kernel == "precomputed":
            return "none"
        return "standard" if self.kernel == "linear" else super().scaling(view)

    def candidates(self) -> list[Self]:
        """Return the candidate bandwidths, which only the RBF kernel has."""
        return super().candidates() if self.kernel == "rbf" else [self]

    def build(self, view: ViewInfo) -> "LandmarkFeatures":
        """Build the module, with empty buffers."""
        return LandmarkFeatures(self, view)

    def initialize(self, module: "LandmarkFeatures", view: ViewInfo, rows: Rows) -> None:
        """Sample the landmarks, and set the bandwidth."""
        landmark_count = self.get_landmark_count(view)
        module.exact = landmark_count == len(rows)
        indices = np.arange(landmark_count) if module.exact else rows.draw(landmark_count)
        module.landmarks = points = rows.read(view.name, indices).flatten(1).to(module.dtype)
        if self.kernel == "rbf":
            module.width = points.new_tensor([self.compute_width(rows, view)])
        if self.kernel == "precomputed":
            if view.shape != (len(rows.views),):
                raise ValueError(
                    f"The precomputed kernel of the view {view.name!r} must be square for fitting, "
                    f"not {len(rows.views)} × {view.n_columns}."
                )
            columns = indices if rows.indices is None else rows.indices[indices]
            module.landmarks = torch.from_numpy(columns).to(points.device)
            module.precomputed = points[:, module.landmarks]
        if view.trained:
            module.kernel_factor()


class LandmarkFeatures(BasisExpansion):
    """The module of a `LandmarkMap`. It implements `covary.capabilities.KernelFeatureMap`."""

    landmarks: Tensor  # their rows or, for a precomputed kernel, their column indices
    factor: Tensor  # computed on first use, and freed once it is folded into the head
    raw: Tensor  # `exposed`, as a buffer so that it is saved

    def __init__(self, options: LandmarkMap, view: ViewInfo) -> None:
        super().__init__(view, options.get_landmark_count(view), "landmarks", "factor")
        self.options, self.view_name, self.exact = options, view.name, False
        self.precomputed: Tensor | None = None  # K, until `kernel_matrix` consumes it
        self.register_buffer("raw", torch.tensor(False))

    @property
    def exposed(self) -> bool:
        """Whether the features are k(x, landmarks) itself."""
        return bool(self.raw)

    def expose(self) -> None:
        """Return k(x, landmarks) from now on, and free the Cholesky factor."""
        self.raw.fill_(True)
        self.factor = self.factor.new_empty(0)

    def compute_basis(self, rows: Tensor) -> Tensor:
        """Compute k(rows, landmarks)."""
        if self.options.kernel == "precomputed":
            return rows[:, self.landmarks]
        if callable(self.options.kernel):
            return _call_kernel(self.options.kernel, rows, self.landmarks)
        return self._apply_kernel_(rows @ self.landmarks.T, rows)

    def compute_features(self, basis: Tensor) -> Tensor:
        """Compute basis·factor⁻¹, unless the module is `exposed`."""
        if self.exposed:
            return basis
        return torch.linalg.solve_triangular(self.kernel_factor(), basis, upper=True, left=False)

    def compute_basis_weights(self, feature_weights: Tensor) -> Tensor:
        """Compute factor⁻¹·feature_weights."""
        return torch.linalg.solve_triangular(self.factor, feature_weights, upper=True)

    def kernel_matrix(self) -> Tensor:
        """Compute K, and check its symmetry if the user supplied the kernel."""
        if self.precomputed is None and not callable(self.options.kernel):
            return self._apply_kernel_(gram(self.landmarks.T), self.landmarks)
        kernel, self.precomputed = self.precomputed, None
        if kernel is None:
            kernel = self.compute_basis(self.landmarks)
        probe = torch.linspace(-1, 2, len(kernel)).sin().to(kernel)
        if (kernel @ probe - probe @ kernel).abs().max() > _JITTERS[-1] * kernel.trace():
            raise _make_invalid_kernel_error(self.view_name)
        return kernel

    def kernel_factor(self) -> Tensor:
        """Return the upper triangular Cholesky factor of K, computing it on first use."""
        if not len(self.factor):
            self.factor = _compute_cholesky(self.kernel_matrix(), self.view_name)
        return self.factor

    def _apply_kernel_(self, products: Tensor, rows: Tensor) -> Tensor:
        """Convert the inner products of `rows` and the landmarks to kernel values, in place."""
        if self.options.kernel == "polynomial":
            return products.div_(rows.shape[1]).add_(self.options.coef0).pow_(self.options.degree)
        if self.options.kernel == "rbf":
            products -= rows.square().sum(1, keepdim=True) / 2
            products -= torch.linalg.vector_norm(self.landmarks, dim=1).square() / 2
            return products.clamp_max_(0).div_(self.width**2).exp_()
        return products


def _call_kernel(kernel: KernelFunction, rows: Tensor, landmarks: Tensor) -> Tensor:
    """Call the user's kernel function on NumPy arrays, and validate its result."""
    hint = (
        "A kernel function takes matrices of n and m rows and returns n × m finite values, as "
        "sklearn.metrics.pairwise.laplacian_kernel does."
    )
    try:
        values = np.array(kernel(rows.cpu().numpy(), landmarks.cpu().numpy()), dtype=np.float64)
    except ValueError as error:
        raise ValueError(f"The kernel failed: {error}. {hint}") from error
    if values.shape != (len(rows), len(landmarks)) or not np.isfinite(values).all():
        raise ValueError(f"The kernel returned NaN, or the wrong shape {values.shape}. {hint}")
    return torch.from_numpy(values).to(rows)


def _compute_cholesky(kernel: Tensor, view_name: str) -> Tensor:
    """Factorise `kernel` with the smallest jitter that succeeds. Overwrites its diagonal."""
    diagonal, trace = kernel.diagonal().clone(), kernel.trace()
    for jitter in _JITTERS if kernel.dtype == torch.float64 else _JITTERS[2:]:
        kernel.diagonal().copy_(diagonal + jitter * trace)
        factor, failed = torch.linalg.cholesky_ex(kernel.T, upper=True)
        if not failed:
            return factor
    raise _make_invalid_kernel_error(view_name)


def _make_invalid_kernel_error(view_name: str) -> ValueError:
    return ValueError(
        f"The kernel of the view {view_name!r} is not symmetric and positive semi-definite. It "
        "must contain similarities, not distances, with its rows and columns in the same order."
    )
