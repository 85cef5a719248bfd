"""The base of presets with trained encoders."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from covary.base.parts import Optimizer
from covary.estimator.method import Method


class DeepMethod(Method):
    """A preset whose `encoders`, `optimizer` and `checkpoint` are given as to `Model`.

    Its `parts` returns only what the preset decides.

    Args:
        encoders: One encoder for all views, or a list or dict with one for each.
        optimizer: A name, a dict of options or an `Optimizer`.
        checkpoint: A file that records training as it goes. The same fit resumes from it.
    """

    encoders: Any = "automatic"
    optimizer: Any = "stochastic"
    checkpoint: str | PathLike[str] | None = None

    def optimizer_with(self, **defaults: Any) -> Optimizer:
        """Return the user's optimizer, with these defaults for its options that are not set."""
        part = self.optimizer
        if isinstance(part, Mapping) and "name" not in part:
            part = {"name": type(self).optimizer, **part}
        optimizer = Optimizer.parse(type(self).optimizer if part == "auto" else part)
        unset = type(optimizer).model_fields.keys() - optimizer.model_fields_set
        return optimizer.replace(**{name: defaults[name] for name in unset & defaults.keys()})
