"""Base classes with the options that the kernel methods share."""

from collections.abc import Sequence
from typing import Any

from covary import Method, PerView, Ridge, per_view


class WidthMethod(Method):
    """Base class of methods whose feature map has a bandwidth.

    Args:
        width: The bandwidth s in exp(−‖a − b‖²/2s²), on scaled rows: one value, or a list or dict
            with one per view. `"auto"` is selected on held-out rows, among multiples of the median
            distance between rows.
        ridge: Added to the diagonal of the 1/N covariance of the kernel features. `"auto"` is
            selected on held-out rows.

    Attributes:
        width_: The bandwidth of each view with an RBF kernel, by view name.
    """

    width: PerView[float | str] = "auto"
    ridge: PerView[Ridge] = "auto"

    @property
    def width_(self) -> dict[str, float]:
        """The bandwidth of each view with an RBF kernel, by view name."""
        return {
            view: float(encoder.width)
            for view, encoder in self.encoders_.items()
            if len(encoder.width)
        }

    def build_feature_map_specs(
        self, name: str, views: Sequence[str], **options: Any
    ) -> dict[str, Any]:
        """Return, by view, the specification of the encoder `name` with that view's options."""
        view_options = {
            option: per_view(value, views, option)
            for option, value in (options | {"width": self.width}).items()
        }
        return {
            view: {"name": name, **{option: value[view] for option, value in view_options.items()}}
            for view in views
        }


class KernelMethod(WidthMethod):
    """Base class of methods that accept any kernel.

    Args:
        kernel: `"rbf"`, `"linear"`, `"polynomial"`, `"precomputed"`, or a function that maps two
            matrices of rows to their kernel matrix.
        degree: The degree of the polynomial kernel (aᵀb/n_features + coef0)^degree.
        coef0: The constant term of the polynomial kernel.
    """

    kernel: Any = "rbf"
    degree: PerView[int] = 3
    coef0: PerView[float] = 1.0

    def build_kernel_specs(
        self, name: str, views: Sequence[str], rank: Any = None
    ) -> dict[str, Any]:
        """Return `build_feature_map_specs` with the kernel's options and, if given, `rank`."""
        options = {"kernel": self.kernel, "degree": self.degree, "coef0": self.coef0}
        return self.build_feature_map_specs(
            name, views, **options, **({} if rank is None else {"rank": rank})
        )
