"""Fit a model on files or on a data set, print its summary, and save it."""

from __future__ import annotations

import sys
import tomllib
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

import covary
from covary import registry
from covary.cli import inputs
from covary.cli.dispatch import INTERRUPTED
from covary.cli.outputs import find_unused_path
from covary.io.output_path import check_output_path

if TYPE_CHECKING:
    from covary.data.views import Views
    from covary.estimator.model import Model

_SUFFIX = ".safetensors"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's flags."""
    model_source = parser.add_mutually_exclusive_group(required=True)
    model_source.add_argument("--method", metavar="NAME", help="one of `covary list methods`")
    model_source.add_argument("--recipe", type=Path, metavar="FILE.toml", help="a composed model")
    add = parser.add_argument
    add("--dataset", metavar="NAME", help="one of `covary list datasets`, instead of files")
    add(
        "--validation",
        action="append",
        default=[],
        metavar="FILE",
        help="other rows of the views, to stop early and to check on; repeat it for each file",
    )
    add("--output", "-o", metavar=f"MODEL{_SUFFIX}", help="default: a new file in this directory")
    add("--n-components", type=int, metavar="N", help="the number of components")
    add("--seed", type=int, metavar="N", help="makes the fit repeatable")
    add(
        "--set",
        action="append",
        type=_parse_setting,
        metavar="KEY=VALUE",
        help="any option of the model, such as ridge=0.1 or optimizer__epochs=5",
    )
    add("--missing", choices=("error", "drop", "impute"), help="how to handle missing values")
    add("--checkpoint", metavar="PATH", help="save progress here, and resume from it")
    add("--device", help="auto, cpu, cuda, cuda:1, ...")
    inputs.add_file_arguments(parser, "*")


def run(args: Namespace) -> int:
    """Fit and save the model, and return the exit status."""
    inputs.check_files_or_dataset(args)
    if args.dataset and args.validation:
        raise ValueError("--validation applies to files: a data set has its own tuning rows.")
    output = _check_output_paths(args)
    model = _create_model(args)

    validation: Views | None
    if args.dataset:
        dataset = covary.load_dataset(args.dataset)
        if model.n_components is None:
            model.set_params(n_components=dataset.n_components)
        views, validation, weights = dataset.train, dataset.tune, None
    else:
        views, weights = inputs.read_files(args, model, like=None)
        if len(views.names) < 2 and "label" not in views.side:
            raise ValueError(
                f"There is only one view, {views.names[0]!r}. Give more files, or split a table "
                "with --view NAME=COLUMNS once for each view."
            )
        validation = inputs.read_validation_files(args, model, views) if args.validation else None
    start = perf_counter()
    model.fit(views, validation=validation, sample_weight=weights)
    seconds = perf_counter() - start

    if not args.output:  # another fit may have taken the name meanwhile
        output = _find_default_output(args)
    model.save(output)
    if model.interrupted_:
        print(f"covary: interrupted; the best model so far is in {output}", file=sys.stderr)
        return INTERRUPTED
    summary = str(model.summary()).replace("validation=", "--validation FILE")
    print(f"{summary}\n\nTrained in {seconds:.1f} s. The model is in {output}", flush=True)
    if args.dataset and dataset.evaluations:
        print()
        for name, value in covary.evaluate(model, dataset).items():
            print(f"{name}: {value:.4f}")
    return 0


def _check_output_paths(args: Namespace) -> Path:
    """Check `--output` and `--checkpoint` before any training, and return the model's path."""
    paths = [inputs.parse_path_words(args.files + args.validation), *filter(None, [args.recipe])]
    output = check_output_path(args.output or _find_default_output(args), [_SUFFIX], paths)
    if (
        args.checkpoint
        and check_output_path(args.checkpoint, (), paths).resolve() == output.resolve()
    ):
        raise ValueError("--checkpoint and --output must be different files.")
    return output


def _create_model(args: Namespace) -> Model:
    if args.recipe:
        model = covary.Model.from_recipe(args.recipe)
    else:
        model = registry.find("methods", args.method.lower())()
    flags = {
        "n_components": args.n_components,
        "random_state": args.seed,
        "missing": args.missing,
        "checkpoint": args.checkpoint,
        "device": args.device,
    }
    if args.checkpoint and "checkpoint" not in model.get_params():
        raise ValueError(f"--checkpoint is for methods that train in steps, not {args.method}.")
    options = {name: value for name, value in flags.items() if value is not None}
    return model.set_params(**options | dict(args.set or ()))


def _parse_setting(word: str) -> tuple[str, Any]:
    key, equals, text = word.partition("=")
    if not key or not equals:
        raise ArgumentTypeError(f"expected KEY=VALUE, not {word!r}")
    text = {"True": "true", "False": "false"}.get(text, text)
    try:
        return key, tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith(("[", "{", '"', "'")):
            raise ArgumentTypeError(f"{text} is not a TOML value") from None
        return key, None if text == "None" else text


def _find_default_output(args: Namespace) -> Path:
    stem = "-".join(filter(None, [args.method or args.recipe.stem, args.dataset]))
    return find_unused_path(Path(f"{stem}{_SUFFIX}"))
