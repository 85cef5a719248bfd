"""The identity encoder: the head is fitted to the columns themselves."""

from torch import nn

from covary import Columns, Encoder, ViewInfo


class Identity(Encoder):
    """Returns the scaled columns unchanged, for the closed-form linear methods."""

    linear = True

    def build(self, view: ViewInfo) -> nn.Module:
        """Build a module that returns the view's columns."""
        return Columns(view)
