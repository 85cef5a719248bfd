"""Write the codes that a saved model gives the rows of files, which may hold any of its views."""

from argparse import ArgumentParser, Namespace

import covary
from covary.cli.inputs import (
    add_file_arguments,
    add_model_argument,
    read_files,
    refuse_unused_flags,
)
from covary.cli.outputs import add_row_output_arguments, check_row_output, write_rows


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's flags."""
    add_model_argument(parser)
    parser.add_argument(
        "--unadjusted", action="store_true", help="keep the effect of the model's confounds"
    )
    add_row_output_arguments(parser)
    add_file_arguments(parser)


def run(args: Namespace) -> None:
    """Encode the files' rows, and write the codes."""
    from covary.io.writing import to_frame

    check_row_output(args)
    model = covary.load(args.model)
    refuse_unused_flags(args, model, ["sample_weight"])
    if args.unadjusted and (args.confounds or model.fitted_.schema.confounds is None):
        raise ValueError("--unadjusted is for a model with confounds, instead of --confounds.")
    views, _ = read_files(args, model, like=model)
    write_rows(to_frame(model.encode(views, unadjusted=args.unadjusted), views.index), args)
