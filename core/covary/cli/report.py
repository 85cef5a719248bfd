"""Write one HTML page about a saved model, shown on the rows of files or of a data set."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import covary
from covary.cli import inputs
from covary.cli.outputs import find_unused_path
from covary.io.output_path import check_output_path


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's flags."""
    inputs.add_model_argument(parser)
    parser.add_argument("--dataset", metavar="NAME", help="show its test rows, instead of files")
    parser.add_argument("--title", metavar="TEXT", help="the page's heading")
    parser.add_argument(
        "--output", "-o", metavar="FILE.html", help="default: a new file beside the model"
    )
    inputs.add_file_arguments(parser, "*")


def run(args: Namespace) -> None:
    """Write the report."""
    inputs.check_files_or_dataset(args)
    output = args.output or find_unused_path(Path(args.model).with_suffix(".html"))
    input_paths = [args.model, inputs.parse_path_words(args.files)]
    output = check_output_path(output, (".html", ".htm"), input_paths)
    model = covary.load(args.model)
    inputs.refuse_unused_flags(args, model, [])
    if args.dataset:
        views, weights = covary.load_dataset(args.dataset).test, None
    else:
        views, weights = inputs.read_files(args, model, like=model)
    covary.report(model, views, output, title=args.title, sample_weight=weights)
    print(f"Wrote {output}.")
