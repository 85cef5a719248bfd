"""The flags that say how to read files, which all commands with input files share."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import covary
from covary.io.input_file import Paths

if TYPE_CHECKING:
    import numpy as np

    from covary.data.views import Views
    from covary.estimator.method import Method

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def _parse_yes_or_no(word: str) -> bool:
    if word not in ("yes", "no"):
        raise ValueError(word)
    return word == "yes"


# option → (parser, metavar, help)
_LAYOUT_OPTIONS: dict[str, tuple[Callable[[str], Any], str, str]] = {
    "sep": (lambda word: _SEPARATOR_NAMES.get(word, word), "CHAR", "separator, or tab or space"),
    "decimal": (str, "MARK", "decimal mark, . or , (the other then separates thousands)"),
    "encoding": (str, "NAME", "text encoding, if it is not UTF-8"),
    "header": (_parse_yes_or_no, "yes|no", "whether the first row holds column names"),
    "skip_rows": (int, "N", "lines above the header"),
    "skip_footer": (int, "N", "rows below the table"),
    "empty_rows": (str, "skip|missing", "whether an empty row is spacing or a missing sample"),
    "transpose": (_parse_yes_or_no, "yes|no", "whether the samples are the file's columns"),
}
_PER_FILE_OPTIONS = ("id", *_LAYOUT_OPTIONS)
_COLUMN_FLAGS = ("label", "group", "confounds", "sample_weight", "side", "view", "drop")


def add_model_argument(parser: ArgumentParser) -> None:
    """Declare the positional argument for a saved model."""
    parser.add_argument("model", metavar="MODEL", help="a file that `covary fit` saved")


def add_file_arguments(parser: ArgumentParser, nargs: str = "+") -> None:
    """Declare the input files, and a flag for each argument of `covary.read_views`."""
    parser.add_argument(
        "files", nargs=nargs, metavar="FILE", help="path, path:variable or view=path"
    )
    add = parser.add_argument_group(
        "columns", "COLUMNS is a comma-separated list of name, first..last, pattern* or @position."
    ).add_argument
    add(
        "--id",
        action="append",
        type=_create_per_file_parser(str, "COLUMN"),
        metavar="COLUMN",
        help="joins rows across files, and is carried to the output; FILE=COLUMN for one file",
    )
    add("--label", metavar="COLUMN", help="classes")
    add("--group", metavar="COLUMN", help="groups of dependent rows, such as subjects")
    add("--sample-weight", metavar="COLUMN", help="a weight for each row")
    for flag, text in {"--confounds": "variables to regress out", "--drop": "leave out"}.items():
        add(flag, action="extend", type=_parse_columns, metavar="COLUMNS", help=text)
    for flag, text in {"--side": "another side column", "--view": "a view within a table"}.items():
        add(flag, action="append", type=_parse_named_columns, metavar="NAME=COLUMNS", help=text)
    add = parser.add_argument_group(
        "layout", "Needed only where a message asks. FILE=VALUE applies to one file."
    ).add_argument
    for option, (parse, metavar, text) in _LAYOUT_OPTIONS.items():
        parse_entry = _create_per_file_parser(parse, metavar)
        add(_to_flag(option), action="append", type=parse_entry, metavar=metavar, help=text)


def parse_path_words(words: list[str]) -> Paths:
    """Convert `path` and `view=path` words to the `paths` of `covary.read_views`."""
    paths: list[Paths] = []
    for word in words:
        view, equals, path = word.partition("=")
        is_path = os.path.exists(word) or os.path.isfile(word.rpartition(":")[0])
        paths.append({view: path} if view and equals and not is_path else word)
    return paths


def check_files_or_dataset(args: Namespace) -> None:
    """Raise `ValueError` unless there are either files, or `--dataset` without file flags."""
    if bool(args.files) == bool(args.dataset):
        raise ValueError("Give the rows: either files or --dataset NAME.")
    for option in (*_COLUMN_FLAGS, *_PER_FILE_OPTIONS):
        if args.dataset and getattr(args, option):
            raise ValueError(f"{_to_flag(option)} applies to files, not to --dataset.")


def refuse_unused_flags(args: Namespace, model: Method, options: Collection[str]) -> None:
    """Raise `ValueError` for any of these flags, and for confounds that the model does not take."""
    for option in options:
        if column := getattr(args, option):
            raise ValueError(
                f"{_to_flag(option)} has no effect on this command. To leave the column out, use "
                f"--drop {column}."
            )
    if args.confounds and model.fitted_.schema.confounds is None:
        raise ValueError("--confounds has no effect: the model was fitted without confounds.")


def read_files(args: Namespace, model: Method, like: Any) -> tuple[Views, np.ndarray | None]:
    """Read the command's files.

    Args:
        args: The parsed flags.
        model: The model, whose `missing` option says how rows are joined.
        like: The model, if the files are to be matched to its views, or else `None`.

    Returns:
        The views, and the column of `--sample-weight` if that is given.
    """
    options = _get_read_options(args, model)
    if args.sample_weight:
        options["side"]["sample_weight"] = args.sample_weight
    views = covary.read_views(parse_path_words(args.files), like=like, **options)
    weights = views.side.pop("sample_weight", None)
    if weights is not None and weights.ndim > 1:
        raise ValueError(f"--sample-weight must select one column, not {weights.shape[1]}.")
    return views, weights


def read_validation_files(args: Namespace, model: Method, like: Views) -> Views:
    """Read the `--validation` files, with the flags that name no particular file."""
    options = _get_read_options(args, model)
    for name in _PER_FILE_OPTIONS:
        if isinstance(options[name], dict):
            options[name] = options[name].get("*")
    return covary.read_views(parse_path_words(args.validation), like=like, **options)


def _get_read_options(args: Namespace, model: Method) -> dict[str, Any]:
    from covary.estimator.config import get_join_mode

    options: dict[str, Any] = {"label": args.label, "group": args.group, "drop": args.drop or ()}
    options |= {"join": get_join_mode(model.missing), "progress": sys.stderr.isatty()}
    options |= {"side": {"confounds": list(args.confounds)} if args.confounds else {}, "views": {}}
    for option, entries in {"side": args.side, "views": args.view}.items():
        for name, columns in entries or ():
            options[option].setdefault(name, []).extend(columns)
    if "sample_weight" in options["side"]:
        raise ValueError("Give the weights with --sample-weight COLUMN, not with --side.")
    for option in _PER_FILE_OPTIONS:
        values = dict(getattr(args, option) or ())
        options[option] = values["*"] if list(values) == ["*"] else values or None
    return options


def _to_flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def _parse_columns(word: str) -> list[str]:
    return [column.strip() for column in word.split(",")]


def _parse_named_columns(word: str) -> tuple[str, list[str]]:
    name, _, columns = word.partition("=")
    if not name or not columns:
        raise ArgumentTypeError(f"expected NAME=COLUMNS, not {word!r}")
    return name, _parse_columns(columns)


def _create_per_file_parser(
    parse: Callable[[str], Any], metavar: str
) -> Callable[[str], tuple[str, Any]]:
    """Return a parser of `VALUE` or `FILE=VALUE`, which gives `"*"` for an unnamed file."""

    def parse_entry(word: str) -> tuple[str, Any]:
        file, _, value = word.rpartition("=")
        try:
            return (file, parse(value)) if file else ("*", parse(word))
        except ValueError:
            raise ArgumentTypeError(f"expected {metavar}, not {value!r}") from None

    return parse_entry
