"""Predict one view of a saved model from its other views, or a classifier's classes."""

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
        "--target", metavar="VIEW", help="the view to predict (default: the one that is not given)"
    )
    add_row_output_arguments(parser)
    add_file_arguments(parser)


def run(args: Namespace) -> None:
    """Write the predicted view under its training column names, or a classifier's classes."""
    from sklearn.base import is_classifier

    from covary.io.writing import to_frame

    check_row_output(args)
    model = covary.load(args.model)
    refuse_unused_flags(args, model, ["label", "group", "sample_weight"])
    views, _ = read_files(args, model, like=model)
    if is_classifier(model) and not args.target:
        write_rows(to_frame(model.predict(views), views.index, ["label"]), args)
        return
    target = args.target or getattr(model, "target_", None)  # a regression has its own
    targets = [target] if target else [name for name in model.views_ if name not in views]
    if len(targets) != 1 or targets[0] not in model.views_:
        raise ValueError(f"Name the view to predict with --target: {', '.join(model.views_)}.")
    (target,) = targets
    predictions = model.predict(views, view=target).reshape(len(views), -1)
    default_names = [f"{target}_{index}" for index in range(predictions.shape[1])]
    names = model.fitted_.schema.columns[target] or default_names
    write_rows(to_frame(predictions, views.index, names), args)
