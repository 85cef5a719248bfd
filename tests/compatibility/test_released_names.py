"""Every name in the reference of the released manual resolves, and keeps its parameters.

A line of released_names.txt is a dotted path, or `kind:name` for a registered plugin, followed by
its parameter names. The capability protocols and the members of `Rows`, `Features`, `Problem`,
`Run` and `Whitened` are not listed, since they may change.
"""

import inspect
from operator import attrgetter
from pathlib import Path

import pytest

import covary

LINES = Path(__file__).with_name("released_names.txt").read_text("utf-8").splitlines()
PARAMETERS_BY_NAME = {name: parameters for name, *parameters in map(str.split, LINES)}


def resolve_name(name):
    if ":" not in name:
        return attrgetter(name.removeprefix("covary."))(covary)
    kind, plugin_name = name.split(":")
    return {entry.name: entry for entry in covary.registry.entries(kind)}[plugin_name].load()


@pytest.mark.parametrize("name", PARAMETERS_BY_NAME)
def test_name_resolves_with_its_parameters(name):
    value = resolve_name(name)
    if expected := PARAMETERS_BY_NAME[name]:
        assert set(expected) <= set(inspect.signature(value).parameters)
