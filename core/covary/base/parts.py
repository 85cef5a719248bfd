"""The three parts of a model: encoders, objectives and optimizers.

Each is a `Spec`: validated options, plus the methods that apply them.
"""

from abc import abstractmethod
from copy import deepcopy
from dataclasses import dataclass, field
from enum import StrEnum
from math import prod
from typing import Any, ClassVar, Self

from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from covary.base.loss import Batch, Loss, Stats
from covary.base.spec import NonNegative, Spec
from covary.data.raw_view import RAW_SHAPE
from covary.data.rows import Rows
from covary.data.scaling import Scaling
from covary.linalg.moments import Moments

# Sampling units per feature. Below the first, a linear fit always has a ridge. From the second it
# has none, and needs no held-out rows. In between, it has one if held-out rows show a gain.
MIN_UNITS_PER_FEATURE, AMPLE_UNITS_PER_FEATURE = 3, 10


@dataclass(frozen=True)
class ViewInfo:
    """The description of a view that its encoder receives. It is saved with the model.

    Attributes:
        name: The view's name.
        shape: The shape of one row. That of a raw view is `(0,)`.
        n_rows: The number of training rows.
        n_components: The requested width of the codes.
        trained: Whether the optimizer follows gradients.
        is_integer: Whether the training rows have an integer dtype.
        item_shape: For a raw view of arrays, the shape of one of them; otherwise `None`.
    """

    name: str
    shape: tuple[int, ...]
    n_rows: int
    n_components: int
    trained: bool
    is_integer: bool = False
    item_shape: tuple[int, ...] | None = None

    @property
    def is_raw(self) -> bool:
        """Whether the encoder receives collated items, in place of scaled rows."""
        return self.shape == RAW_SHAPE

    @property
    def n_columns(self) -> int:
        """The number of entries in one row."""
        return prod(self.shape)


class Encoder(Spec):
    """Builds the module that maps a view's scaled rows to features.

    The module is trained if it has parameters. It receives rows in the view's own shape. If it
    has no `out_features`, it is run once on zeros, or on a raw view's first items, to measure its
    output width.

    Frozen submodules stay in evaluation mode. If the module is frozen, or is an `nn.Sequential`
    whose first layers are, their output is computed once for a fit unless the input is augmented.

    Attributes:
        linear: Whether the module is an affine map, so that the model has a weight per column.
        accepts_raw: Whether it can encode a raw view, whose collated batch the module then gets.
    """

    kind = "encoders"
    linear: ClassVar[bool] = False
    accepts_raw: ClassVar[bool] = False

    def scaling(self, view: ViewInfo) -> Scaling:
        """Choose how `scale=True` scales this view.

        Returns:
            `"standard"` to standardize each column; `"robust"` to clip gross outliers first;
            `"bounded"` to also use a smaller factor where a value would exceed ±5; `"pooled"` for
            one mean and one scale over all columns, as images need; or `"none"` to leave the rows
            unchanged.
        """
        return "standard" if self.linear else "bounded"

    def settle(self, view: ViewInfo) -> Self:
        """Return a copy with every `"auto"` option resolved for this view.

        Raises:
            ValueError: If the encoder cannot be used on this view.
        """
        return self

    def candidates(self) -> list[Self]:
        """Return the variants among which a closed-form fit selects on held-out rows."""
        return [self]

    @abstractmethod
    def build(self, view: ViewInfo) -> nn.Module:
        """Create the module, without reading data.

        Loading a model calls this too, and then restores the parameters and buffers.
        """

    def initialize(self, module: Any, view: ViewInfo, rows: Rows) -> None:
        """Set the state that depends on the training rows, such as landmarks.

        Args:
            module: The result of `build`. Keep the state in its parameters or buffers.
            view: The view that it encodes.
            rows: The training rows. Gradients are disabled during this call.
        """

    def mirror(self, module: Any, view: ViewInfo, width: int) -> nn.Module | None:
        """Create a decoder that mirrors `module`, from `width` inputs; `None` if there is none."""
        return None

    @classmethod
    def parse(cls, part: Any) -> Any:
        """Create an encoder as `Spec.parse` does, or from an `nn.Module`."""
        return Custom(module=part) if isinstance(part, nn.Module) else super().parse(part)


class Custom(Encoder):
    """The user's own module. Each view trains a copy of it."""

    accepts_raw = True
    module: nn.Module

    def scaling(self, view: ViewInfo) -> Scaling:
        """Scale flat rows by column, and other shapes as images."""
        return "bounded" if len(view.shape) == 1 else "pooled"

    def build(self, view: ViewInfo) -> nn.Module:
        """Copy the module."""
        if any(
            isinstance(m, _BatchNorm) and not m.track_running_stats for m in self.module.modules()
        ):
            raise ValueError(
                f"The encoder of the view {view.name!r} has a batch norm with no running "
                "statistics, so codes would depend on the batch. Use track_running_stats=True."
            )
        return nn.Sequential(deepcopy(self.module))  # hides any `out_features` of an inner axis


class SharedEncoder(Encoder):
    """One set of weights for several views, which are also scaled alike.

    Give it as the encoder of all views, or give the same object to some of them.

    Args:
        module: An `nn.Module`, which is copied once; or any other form of an encoder.

    Example:
        >>> import covary
        >>> model = covary.Model(2, encoders=SharedEncoder("mlp"), optimizer={"epochs": 1})
        >>> first, second = model.fit(covary.testing.sample_views(widths=(5, 5))).encoders_.values()
        >>> first is second
        True
    """

    module: Any

    def __init__(self, module: Any, **options: Any) -> None:
        super().__init__(**{"module": module, **options})

    def __sklearn_clone__(self) -> Self:
        return self  # copies would no longer be shared

    @property
    def key(self) -> int:
        """A number that is equal for the encoders that share their weights."""
        return id(self.module if isinstance(self.module, nn.Module) else self)

    def build(self, view: ViewInfo) -> nn.Module:
        """Create the module of the wrapped encoder."""
        return Encoder.parse(self.module).settle(view).build(view)


@dataclass(frozen=True)
class Layout:
    """The resolved structure of a model, which an objective receives.

    Attributes:
        n_components: The requested width of the codes.
        views: Every view, by name.
        encoders: The encoder of each view that has one.
        modules: The modules that those encoders built.
        widths: Their output widths.
        side: For each side column that is read, its number of classes (`label`, `group`) or of
            columns (any other).
        flexible: Whether fewer components are acceptable, because the user gave no number.
        unit_count: The effective number of independent sampling units; `None` is `n_rows`.
    """

    n_components: int
    views: dict[str, ViewInfo]
    encoders: dict[str, Encoder]
    modules: dict[str, nn.Module]
    widths: dict[str, int]
    side: dict[str, int]
    flexible: bool = False
    unit_count: float | None = None

    @property
    def n_rows(self) -> int:
        """The number of training rows."""
        return next(iter(self.views.values())).n_rows

    @property
    def trained(self) -> bool:
        """Whether the optimizer follows gradients."""
        return next(iter(self.views.values())).trained

    @property
    def is_linear(self) -> bool:
        """Whether every encoder is an affine map."""
        return all(encoder.linear for encoder in self.encoders.values())

    @property
    def is_textbook(self) -> bool:
        """Whether the model is linear, with ten sampling units per column, so needs no ridge."""
        return self.is_linear and self.units_per_feature >= AMPLE_UNITS_PER_FEATURE

    @property
    def units_per_feature(self) -> float:
        """The effective number of sampling units, divided by the features of all views."""
        unit_count = self.n_rows if self.unit_count is None else self.unit_count
        # A linear encoder can overfit through every column, however few its outputs are.
        return unit_count / sum(
            self.views[view].n_columns if self.encoders[view].linear else width
            for view, width in self.widths.items()
        )


class Objective(Spec):
    """Builds one term of the loss.

    Args:
        weight: The term's coefficient in the sum.
        batch_size: The rows of each minibatch that this term uses; `None` is the optimizer's.

    Attributes:
        min_views: The minimum number of encoded views.
        max_views: The maximum number, or `None`.
        equal_widths: Whether the views' codes are compared entry by entry.
        side: The side columns that the loss reads from `batch.side`.
        reads_present: Whether the loss applies `batch.present`, and so receives every row.
            Otherwise it receives only rows that have the views of its batch.
        default_head: The meaning of `head="auto"` if no term has a closed form or an alignment:
            an objective's name, `None` for no head, or `"auto"` for `cca` or `maxvar`. The first
            term that declares one decides. `None` needs outputs that are `n_components` wide.
        default_warmup: The objective of the optimizer's `warmup`, if it has that option and the
            user did not set it. The first term that declares one decides.
        full_width: Whether `n_components=None` is as many as the views allow, instead of 2.
    """

    kind = "objectives"
    weight: NonNegative = 1.0
    batch_size: PositiveInt | None = None

    min_views: ClassVar[int] = 2
    max_views: ClassVar[int | None] = None
    equal_widths: ClassVar[bool] = False
    side: ClassVar[tuple[str, ...]] = ()
    reads_present: ClassVar[bool] = False
    default_head: ClassVar[str | None] = "auto"
    default_warmup: ClassVar[str | None] = None
    full_width: ClassVar[bool] = False

    def side_columns(self) -> tuple[str, ...]:
        """Return the side columns that the loss reads. Override it if an option decides them."""
        return self.side

    def check(self, layout: Layout) -> None:
        """Check that this objective applies to the model.

        Raises:
            ValueError: If the number of views, their widths or the side columns do not suit it.
        """
        view_count = len(layout.widths)
        if view_count < self.min_views:
            raise ValueError(
                f"The objective {self.label()} needs {self.min_views} views with encoders, "
                f"not {view_count}. Add a view or an encoder, or use 'reconstruction'."
            )
        if self.max_views and view_count > self.max_views:
            raise ValueError(
                f"The objective {self.label()} takes {self.max_views} views, not {view_count}. "
                "For more, use 'maxvar', 'mcca' or 'tensor' (the methods GCCA, MCCA and TCCA)."
            )
        if self.equal_widths and len(set(layout.widths.values())) > 1:
            raise ValueError(
                f"The objective {self.label()} needs codes of one width, not {layout.widths}. "
                "Give each view a trainable encoder, such as 'linear', or use 'cca'."
            )
        if missing_columns := [name for name in self.side_columns() if name not in layout.side]:
            raise ValueError(
                f"The objective {self.label()} needs the side column {missing_columns[0]!r}. Pass "
                f"Views(views, side={{{missing_columns[0]!r}: ...}}); `y` is the column 'label'."
            )

    @abstractmethod
    def build(self, layout: Layout) -> Loss:
        """Create the loss, with any parameters of its own."""


class MomentLoss(Loss):
    """A loss of the codes' first two moments, for objectives that need a class of their own."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.widths = layout.widths
        self.min_rows = max(layout.widths.values()) + 1  # else a covariance is singular

    def of_moments(self, moments: Moments) -> Tensor:
        """Compute the scalar loss from the codes' moments."""
        raise NotImplementedError

    def statistics(self, batch: Batch) -> Stats:
        """Compute the first and second moments of the codes."""
        return Moments.statistics(batch.codes)

    def value(self, stats: Stats) -> Tensor:
        """Compute `of_moments` of the pooled statistics."""
        return self.of_moments(Moments.from_statistics(stats, self.widths))


class StopReason(StrEnum):
    """Why an optimizer stopped."""

    CLOSED_FORM = "solved in closed form"
    CONVERGED = "converged"
    NOT_CONVERGED = "not converged"
    MAX_EPOCHS = "ran all epochs"
    EARLY_STOPPED = "stopped early"
    INTERRUPTED = "interrupted"


@dataclass
class Result:
    """The outcome of an optimizer's run.

    Attributes:
        message: The text for the summary's first line. It defaults to that of `reason`.
        history: A record for each epoch or sweep, with at least `"epoch"` and `"loss"`.
        converged: Whether the convergence test was met; `None` if the optimizer has none.
        reason: Why it stopped. By default this follows from `converged`. `NOT_CONVERGED` makes
            `fit` emit scikit-learn's `ConvergenceWarning`.
    """

    message: str = ""
    history: list[dict[str, Any]] = field(default_factory=list)
    converged: bool | None = None
    reason: StopReason | None = None

    def __post_init__(self) -> None:
        reason = self.reason
        if not isinstance(reason, StopReason):
            tested = StopReason.CONVERGED if self.converged else StopReason.NOT_CONVERGED
            self.reason = StopReason.MAX_EPOCHS if self.converged is None else tested
        self.message = self.message or str(reason or self.reason)


class Optimizer(Spec):
    """Minimizes the loss of a `covary.Problem`.

    Attributes:
        trains: Whether it updates the encoders by gradient. If not, it only solves for the head.
        requires: Protocols from `covary.capabilities`. If there are any, one of the losses must
            implement one of them, and `fit` checks that before any work.
    """

    kind = "optimizers"
    trains: ClassVar[bool] = True
    requires: ClassVar[tuple[type, ...]] = ()

    def check(self, problem: Any) -> None:
        """Check any condition beyond `trains` and `requires`, before any work.

        Args:
            problem: The `covary.Problem`.

        Raises:
            ValueError: If this optimizer cannot solve the problem.
        """

    @abstractmethod
    def run(self, problem: Any) -> Result:
        """Optimize, leaving the solution in the problem's modules.

        Args:
            problem: The `covary.Problem`.

        Returns:
            The history, and why the run stopped.
        """
