"""Building a torch optimizer whose parameter groups have their own learning rates."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from covary.base.loss import Term
from covary.base.parts import Custom, Layout
from covary.base.spec import Auto
from covary.optimizers.pretrained import find_pretrained_parameters

type Algorithm = Callable[..., torch.optim.Optimizer]
type LearningRate = float | Auto | Mapping[str, float | Auto]

_WILDCARD = "*"
# Gives 5e-5 under AdamW, a usual rate for fine-tuning a transformer.
_PRETRAINED_RATE_FACTOR = 0.01
_DEFAULTS: dict[Any, dict[str, Any]] = {
    # Ill-conditioned codes give huge gradients, which with the usual β₂ of 0.999 stall later steps.
    torch.optim.AdamW: {"lr": 5e-3, "weight_decay": 0.1, "betas": (0.9, 0.95), "fused": True},
    # The fused kernel fails if a parameter gets its first gradient late, as after a warm-up.
    torch.optim.SGD: {"lr": 1e-2, "weight_decay": 1e-4, "momentum": 0.9, "foreach": True},
}


def find_algorithm(algorithm: str | Algorithm) -> Algorithm:
    """Return the class of `torch.optim` with this name, in any case, or `algorithm` itself."""
    if isinstance(algorithm, str):
        classes: dict[str, Algorithm] = {
            name.lower(): value
            for name, value in vars(torch.optim).items()
            if isinstance(value, type) and value is not torch.optim.Optimizer
        }
        if algorithm.lower() not in classes:
            raise ValueError(f"torch.optim has no such class. Known: {', '.join(sorted(classes))}")
        algorithm = classes[algorithm.lower()]
    if algorithm is torch.optim.LBFGS:
        raise ValueError("its line search needs full batches. Use optimizer='lbfgs'")
    return algorithm


def build_torch_optimizer(
    algorithm: Algorithm,
    groups: list[dict[str, Any]],
    momentum: float | None,
    weight_decay: float | None,
) -> torch.optim.Optimizer:
    """Build the optimizer, with each group's peak learning rate under `"initial_lr"`.

    Args:
        algorithm: Creates the optimizer from a list of parameter groups.
        groups: The result of `build_parameter_groups`.
        momentum: The momentum or β₁; `None` is the algorithm's default.
        weight_decay: The decay of matrices; `None` is the algorithm's default.

    Raises:
        ValueError: If `momentum` or `weight_decay` is given and the algorithm has no such option.
    """
    optimizer = algorithm(groups, **_DEFAULTS.get(algorithm, {}))
    defaults, name = optimizer.defaults, type(optimizer).__name__
    if momentum is not None and not defaults.keys() & {"momentum", "betas"}:
        raise ValueError(f"The algorithm {name} has no momentum. Omit momentum={momentum}.")
    if weight_decay and "weight_decay" not in defaults:
        raise ValueError(f"The algorithm {name} has no decay. Omit weight_decay={weight_decay}.")
    for group in optimizer.param_groups:
        group["initial_lr"] = group["lr"] * group.pop("rate_factor", 1.0)
        if group["params"][0].ndim <= 1:
            group["weight_decay"] = 0.0
        elif weight_decay is not None:
            group["weight_decay"] = weight_decay
        if momentum is not None and "betas" in defaults:
            group["betas"] = (momentum, *group["betas"][1:])
        elif momentum is not None:
            group["momentum"] = momentum
    return optimizer


def build_parameter_groups(
    layout: Layout, terms: Sequence[Term], learning_rate: LearningRate
) -> list[dict[str, Any]]:
    """Group the trainable parameters by their learning rate, with matrices apart from vectors.

    Raises:
        ValueError: If a key of `learning_rate` matches no trainable parameter, or equally specific
            keys give one parameter different rates.
    """
    rates = learning_rate if isinstance(learning_rate, Mapping) else {_WILDCARD: learning_rate}
    names, pretrained = _list_parameter_names(layout, terms), find_pretrained_parameters(layout)
    groups, unused_keys = defaultdict(list), set(rates) - {_WILDCARD}
    for parameter, aliases in names.items():
        matches = [(_match_prefix(key, *alias), key) for key in rates for alias in aliases]
        matches = [match for match in matches if match[0]]
        unused_keys -= {key for _, key in matches}
        keys = sorted(key for specificity, key in matches if specificity == max(matches)[0])
        if len({rates[key] for key in keys}) > 1:
            raise ValueError(
                f"The learning_rate keys {keys} give the shared parameter {aliases[0][1]!r} "
                "different rates. Give them one rate."
            )
        rate = rates[keys[0]] if keys else rates.get(_WILDCARD, "auto")
        factor = _PRETRAINED_RATE_FACTOR if rate == "auto" and parameter in pretrained else 1.0
        groups[rate, factor, parameter.ndim > 1].append(parameter)
    if unused_keys:
        pairs = [alias for aliases in names.values() for alias in aliases]
        prefixes = dict.fromkeys(f"{owner}.{path.split('.')[0]}" for owner, path in pairs)
        raise ValueError(
            f"The learning_rate key {min(unused_keys)!r} matches no trainable parameter. Use a "
            f"view, an objective, '*', or a parameter prefix such as {list(prefixes)[:8]}."
        )
    return [
        {"params": parameters, "rate_factor": factor} | ({} if rate == "auto" else {"lr": rate})
        for (rate, factor, _), parameters in groups.items()
    ]


def _list_parameter_names(
    layout: Layout, terms: Sequence[Term]
) -> dict[nn.Parameter, list[tuple[str, str]]]:
    """Return each trainable parameter's names, as (view or term, path within its module)."""
    owners: list[tuple[str, nn.Module]] = [
        (view, next(module.children()) if isinstance(layout.encoders[view], Custom) else module)
        for view, module in layout.modules.items()  # `Custom` wraps the user's module
    ]
    names = defaultdict(list)
    for owner, module in owners + [(term.name, term.loss) for term in terms]:
        for path, parameter in module.named_parameters():
            if parameter.requires_grad:
                names[parameter].append((owner, path))
    return names


def _match_prefix(key: str, owner: str, path: str) -> int:
    """Return how specifically `key` selects a parameter, or 0 if it does not.

    A longer prefix of `path` is more specific. At equal length, so is one that names `owner`.
    """
    prefix = key.removesuffix(".") + "."
    for owner_prefix in (f"{owner}.", ""):
        if prefix.startswith(owner_prefix) and f"{owner_prefix}{path}.".startswith(prefix):
            return 2 * (len(prefix) - len(owner_prefix)) + bool(owner_prefix)
    return 0
