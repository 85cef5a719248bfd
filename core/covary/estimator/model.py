"""The estimator for any combination of parts, and loading of saved estimators."""

from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any, Self

import torch

from covary.estimator.config import ModelOptions, Recipe
from covary.estimator.device_choice import is_faster_on_cpu
from covary.estimator.incremental import IncrementalState
from covary.estimator.method import Method
from covary.estimator.model_file import read_model_file
from covary.utils.device import select_device


class Model(Method, ModelOptions):
    """Encoders × objective × optimizer, with an optional linear head.

    A part is a name, a dict with a `name` and options, or a typed object. The arguments of
    `Method` apply too.

    Args:
        encoders: One for all views, or a list or dict with one each. An encoder may also be any
            `nn.Module`, which is copied, or `None` for a view that is only reconstructed.
        objective: One term, a list of terms, or a dict of name → options. The terms add up.
        optimizer: `"auto"` is `exact` or `als` where one applies, and `stochastic` elsewhere.
        head: The objective whose closed form maps trained outputs to codes, or `None`. `"auto"`
            is the model's own objective if it has such a form, else `cca` or `maxvar`.
        checkpoint: A file that records training as it goes. The same fit resumes from it.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).normal(size=(300, 4))
        >>> objective = {"cca": {"ridge": 1e-4}}
        >>> model = Model(2, encoders="linear", objective=objective, optimizer="lbfgs")
        >>> model.fit([x, x[:, :2] + x[:, 2:]]).correlations_.round(2)
        array([1., 1.])
    """

    def parts(self, views: Sequence[str]) -> dict[str, Any]:
        """Return nothing, since every part is an argument."""
        return {}

    @classmethod
    def from_recipe(cls, path: str | PathLike[str]) -> Self:
        """Create a model from a TOML file whose keys are this class's arguments."""
        recipe = Recipe.read(path)
        return cls(**{name: getattr(recipe, name) for name in recipe.model_fields_set})

    def _get_saved_class(self) -> type | None:
        return None if type(self) is Model else type(self)


def load(
    path: str | PathLike[str], *, custom: Iterable[Any] = (), device: str | torch.device = "auto"
) -> Method:
    """Load the estimator that `save` wrote. No code in the file is run.

    Args:
        path: The model file.
        custom: Your own module objects, functions and unregistered classes, if the model has
            any. Modules built only from `torch.nn`'s layers are restored without this.
        device: Where the model is to run.

    Returns:
        The fitted estimator.

    Raises:
        ValueError: If the file is damaged or newer than this release, or needs a plugin or a
            `custom` object that is not available.
    """
    target = select_device(device)
    is_free = device == "auto" and target.type == "cuda"
    content = read_model_file(path, custom, torch.device("cpu") if is_free else target)
    if is_free and not is_faster_on_cpu(content.fitted.network):
        content = read_model_file(path, custom, target)
    fitted = content.fitted
    model: Method = (content.method or Model)(**content.params)
    model._state = fitted
    model.set_output(transform=content.output_container)
    if fitted.statistics:
        recipe = model.recipe(list(fitted.schema.shapes))
        model._state = IncrementalState(recipe, fitted.schema, fitted.statistics)
        vars(model._state)["fitted"] = fitted  # the saved solution, not a recomputed one
    return model
