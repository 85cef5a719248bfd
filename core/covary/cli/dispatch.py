"""Parsing the command line, running one command, and mapping its outcome to an exit status."""

import os
import signal
import sys
import threading
import warnings
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import NoReturn

from covary import __version__
from covary.cli.messages import format_error, show_warning

# name → (module, summary). Only the module of the chosen command is imported.
COMMANDS = {
    "list": ("listing", "show the installed plugins"),
    "fit": ("fit", "fit a model on files or on a data set, and save it"),
    "transform": ("transform", "write the codes that a saved model gives the rows of files"),
    "predict": ("predict", "predict one view from the others, or classes"),
    "significance": ("significance", "print a p-value for each component"),
    "bootstrap": ("bootstrap", "print confidence intervals for correlations and loadings"),
    "cross-validate": ("cross_validate", "print each component's held-out correlation"),
    "report": ("report", "write one HTML page about a saved model"),
    "reproduce": ("reproduce", "run one of the papers' experiments"),
    "demo": ("demo", "train DCCAE on small noisy digits, beside raw pixels and CCA"),
}
INTERRUPTED, BROKEN_PIPE = 130, 141  # what a shell reports for SIGINT and SIGPIPE


class _Terminated(BaseException):
    """SIGTERM as an exception, so that `finally` blocks remove partly written files."""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command.

    Args:
        argv: The arguments after the program name. The default is `sys.argv[1:]`.

    Returns:
        The exit status.
    """
    words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        if words[0] not in COMMANDS:
            _create_overview_parser().parse_args(words[:1])
        return _run_command(words[0], words[1:])
    except SystemExit as exit_request:  # argparse has printed the help or the usage error
        return int(exit_request.code or 0)
    except KeyboardInterrupt:
        print("covary: interrupted", file=sys.stderr)
        return INTERRUPTED
    except _Terminated:
        print("covary: terminated", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE


@contextmanager
def _raise_on_sigterm() -> Iterator[None]:
    def raise_terminated(*_: object) -> NoReturn:
        raise _Terminated

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other may set a handler
            previous_handler = signal.signal(signal.SIGTERM, raise_terminated)
            stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        yield


def _create_overview_parser() -> ArgumentParser:
    parser = _Parser(prog="covary", description="Multi-view representation learning.")
    parser.add_argument("--version", action="version", version=f"covary {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _run_command(name: str, words: list[str]) -> int:
    command = import_module(f"covary.cli.{COMMANDS[name][0]}")
    parser = _Parser(prog=f"covary {name}", description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    parser.add_argument("--traceback", action="store_true", help="show where an error arose")
    args = parser.parse_intermixed_args(words)
    try:
        with warnings.catch_warnings(), _raise_on_sigterm():
            warnings.showwarning = show_warning
            status = command.run(args) or 0
        sys.stdout.flush()
    except Exception as error:
        if args.traceback or isinstance(error, BrokenPipeError):
            raise
        print(f"covary: error: {format_error(error)}", file=sys.stderr)
        return 1
    return status
