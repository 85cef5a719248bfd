"""Print each component's correlation on held-out rows, refitting a saved model for each fold."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

import covary
from covary.cli.inference import add_inference_arguments, run_inference
from covary.cli.outputs import print_json, print_table


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's flags."""
    parser.add_argument(
        "--cv", type=_parse_cv, metavar="N|loo", help="folds (default: 5), or loo to leave one out"
    )
    add_inference_arguments(parser)


def run(args: Namespace) -> None:
    """Run `covary.cross_validate`, and print its table."""
    table = run_inference(covary.cross_validate, args, "cv")
    (print_json if args.json else print_table)(table)


def _parse_cv(word: str) -> int | str:
    if word != "loo" and not word.isdecimal():
        raise ArgumentTypeError(f"expected a number of folds or loo, not {word!r}")
    return word if word == "loo" else int(word)
