"""Print confidence intervals for the correlations and loadings of a saved model."""

from argparse import ArgumentParser, Namespace

import covary
from covary.cli.inference import add_inference_arguments, run_inference
from covary.cli.outputs import print_json, print_table


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's flags."""
    parser.add_argument("--n-resamples", type=int, metavar="N", help="default: 1000")
    parser.add_argument("--level", type=float, metavar="X", help="the coverage (default: 0.95)")
    add_inference_arguments(parser)


def run(args: Namespace) -> None:
    """Run `covary.bootstrap`, and print its tables."""
    intervals = run_inference(covary.bootstrap, args, "n_resamples", "level")
    if args.json:
        print_json(intervals)
        return
    print(f"{100 * intervals.level:g}% intervals from {intervals.n_resamples:,} resamples")
    tables = {"Correlations": intervals.correlations}
    tables |= {f"Loadings of {view}": table for view, table in intervals.loadings.items()}
    for view, table in intervals.selection_frequency.items():
        if table.stack().between(0, 1, inclusive="neither").any():  # a dense model has only 0 and 1
            tables[f"Selection frequencies of {view}"] = table[table.any(axis=1)]
    for title, table in tables.items():
        if len(table):  # one view has no correlations
            print(f"\n{title}")
            print_table(table)
