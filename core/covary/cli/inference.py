"""What `significance`, `bootstrap` and `cross-validate` share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

import covary
from covary.cli.inputs import add_file_arguments, add_model_argument, read_files


def add_inference_arguments(parser: ArgumentParser) -> None:
    """Declare the model, the files, `--seed` and `--json`."""
    add_model_argument(parser)
    parser.add_argument(
        "--seed", type=int, dest="random_state", metavar="N", help="makes the result repeatable"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    add_file_arguments(parser)


def run_inference(function: Callable[..., Any], args: Namespace, *option_names: str) -> Any:
    """Call `function(model, views, ...)` with those of these flags that were given."""
    model = covary.load(args.model)
    views, weights = read_files(args, model, like=model)
    options = {name: getattr(args, name) for name in ("random_state", *option_names)}
    options["sample_weight"] = weights
    return function(model, views, **{k: v for k, v in options.items() if v is not None})
