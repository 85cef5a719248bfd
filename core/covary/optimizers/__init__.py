"""The registered optimizers, by class name."""

from functools import partial

from covary.registry import find_class

__getattr__ = partial(find_class, "optimizers")
