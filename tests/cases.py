"""Inputs and model families that many tests share. Families come from the registry."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import hadamard

import covary
from covary import registry
from covary.testing import sample_views

METHODS = registry.names("methods")
# An encoder that needs a model's name reads text or images, and is tested in test_pretrained.py.
TABULAR_ENCODERS = [
    name
    for name in registry.names("encoders")
    if "model" not in registry.find("encoders", name).model_fields
]


def _add_constant_confounds(base):
    """Subclass the method to supply a constant for its confounds wherever a test gives none."""

    def _to_views(self, *arguments):
        views = base._to_views(self, *arguments)
        return covary.Views(views, {"confounds": np.ones(len(views))} | views.side)

    name = f"Unconfounded{base.__name__}"
    globals()[name] = type(name, (base,), {"_to_views": _to_views, "__module__": __name__})
    return globals()[name]  # where pickle looks


def get_side_columns(name):
    """Return the side columns that a method needs by default."""
    recipe = registry.find("methods", name)().recipe(["a", "b"])
    return {column for objective in recipe.objectives() for column in objective.side_columns()}


@cache
def get_method_class(name):
    """Return a registered class, or a subclass that needs no confounds. Loading needs `custom`."""
    method_class = registry.find("methods", name)
    return (
        _add_constant_confounds(method_class)
        if "confounds" in get_side_columns(name)
        else method_class
    )


def make_fast_model(name, n_components=2, **options):
    """Create a method that trains very briefly, for tests that are not about how well it learns."""
    # Procrustes alone does not scale by default, and so depends on the columns' units.
    model = get_method_class(name)(n_components, scale=True, random_state=0)
    optimizer = model.recipe(["a", "b"]).optimizer
    if isinstance(optimizer, dict | str):
        optimizer = covary.Optimizer.parse(optimizer)
    if "optimizer" in model.get_params() and "epochs" in type(optimizer).model_fields:
        model.set_params(optimizer__epochs=3)
    if "epochs" in model.get_params():
        model.set_params(epochs=3)
    if model.get_params().get("rank"):
        model.set_params(rank=40)
    if "width" in model.get_params() and "width" not in options:
        model.set_params(width=3.0)
    return model.set_params(**options)


def _classify_method(name):
    if "label" in get_side_columns(name):  # the tests of the other kinds pass no labels
        return "classifier"
    recipe = registry.find("methods", name)().recipe(["a", "b"])
    if covary.Optimizer.parse(recipe.optimizer).trains:
        return "trained"
    return "linear" if recipe.encoders_for(["a", "b"])["a"].linear else "kernel"


TRAINED, LINEAR, KERNEL = (
    [name for name in METHODS if _classify_method(name) == kind]
    for kind in ("trained", "linear", "kernel")
)
CLOSED_FORM = LINEAR + KERNEL
STREAMING = [name for name in LINEAR if hasattr(registry.find("methods", name), "partial_fit")]
RIDGED = [name for name in CLOSED_FORM if "ridge" in get_method_class(name)().get_params()]
# Without a ridge these are CCA itself, which no invertible map of a view's columns changes.
TEXTBOOK = [name for name in RIDGED if name in (*STREAMING, "partialcca", "rgcca")]


def get_fixed_options(name):
    """Options under which nothing is chosen on held-out rows."""
    options = {"ridge": 0.1, "n_variables": 1} if name in CLOSED_FORM else {}
    defaults = get_method_class(name)().get_params()
    return {key: value for key, value in options.items() if defaults.get(key) is not None}


def parametrize_methods(names):
    return pytest.mark.parametrize("name", names)


def make_two_factor_data(n_rows=200, seed=0):
    """Two views, 5 and 4 columns wide, that share two factors; and labels."""
    views = sample_views(n_rows, seed=seed)
    return views["view0"], views["view1"], views.side["label"]


def make_dataframes(n_rows=200):
    x, y, label = make_two_factor_data(n_rows)
    index = [f"m{index}" for index in range(n_rows)]
    left, right = pd.DataFrame(x, index, list("abcde")), pd.DataFrame(y, index, list("wxyz"))
    return left, right, pd.Series(label, index)


def make_tied_correlation_data():
    """All four correlations are 0.6."""
    h = hadamard(64)[:, 1:9].astype(float)
    return h[:, :4], 0.6 * h[:, :4] + 0.8 * h[:, 4:]


def standardize(x):
    return (x - x.mean(0)) / x.std(0)


def compute_dense_cca(x, y, ridge=0.0):
    """The singular values of Σxx^-½ Σxy Σyy^-½, and the two views' weights."""
    x, y = x - x.mean(0), y - y.mean(0)
    roots = []
    for view in (x, y):
        values, vectors = np.linalg.eigh(view.T @ view / len(x) + ridge * np.eye(view.shape[1]))
        roots.append(vectors / np.sqrt(values) @ vectors.T)
    left, values, right = np.linalg.svd(roots[0] @ (x.T @ y / len(x)) @ roots[1])
    return values, roots[0] @ left, roots[1] @ right.T


def compute_pearson(a, b):
    return (standardize(a) * standardize(b)).mean(0)


def assert_same_codes(model, views, other, other_views, atol=1e-6):
    expected, actual = model.encode(views), other.encode(other_views)
    for left, right in zip(expected.values(), actual.values(), strict=True):
        np.testing.assert_allclose(right, left, atol=atol)
