"""The `covary` command. Each command is a module with `add_arguments(parser)` and `run(args)`.

A command imports what is slow to load inside `run`, so that `--help` answers at once.
"""

from covary.cli.dispatch import main

__all__ = ["main"]
