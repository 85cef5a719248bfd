"""Print a p-value for each component of a saved model, on files that hold all its views."""

from argparse import ArgumentParser, Namespace

import covary
from covary.cli.inference import add_inference_arguments, run_inference
from covary.cli.outputs import print_json, print_table


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's flags."""
    add = parser.add_argument
    add(
        "--test",
        choices=("permutation", "wilks", "pillai", "hotelling"),
        help="default: permutation",
    )
    add("--n-permutations", type=int, metavar="N", help="default: 999")
    add("--n-splits", type=int, metavar="N", help="half-splits, unless the model is two-view CCA")
    add("--exchange", choices=("within", "between"), help="how --group limits the permutations")
    add("--ridge", type=float, metavar="X", help="that of the stepwise test, if fixed in advance")
    add("--unseen", action="store_true", default=None, help="the model was fitted on other rows")
    add_inference_arguments(parser)


def run(args: Namespace) -> None:
    """Run `covary.significance`, and print its table."""
    options = ("test", "n_permutations", "n_splits", "exchange", "ridge", "unseen")
    table = run_inference(covary.significance, args, *options)
    (print_json if args.json else print_table)(table)
