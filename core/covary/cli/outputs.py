"""Printing results as tables, CSV or JSON, and choosing output paths."""

from __future__ import annotations

import json
import math
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import is_dataclass
from io import TextIOWrapper
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from covary.cli.inputs import parse_path_words
from covary.io.output_path import check_output_path

if TYPE_CHECKING:
    import pandas as pd


def find_unused_path(path: Path) -> Path:
    """Return `path` or, if it exists, the first of `name-2`, `name-3`, … that does not."""
    candidates = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in count(1))
    return next(candidate for candidate in candidates if not candidate.exists())


def add_row_output_arguments(parser: ArgumentParser) -> None:
    """Declare where a command writes a result that has a row for each sample."""
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--output",
        "-o",
        metavar="FILE",
        help=".csv, .tsv, .xlsx, .parquet, .npy, .npz, .h5, .h5ad or .mat (default: print CSV)",
    )
    group.add_argument("--json", action="store_true", help="print JSON instead of CSV")


def check_row_output(args: Namespace) -> None:
    """Raise `ValueError` if `--output` cannot be written or is one of the inputs."""
    from covary.io.writing import WRITERS

    if args.output:
        check_output_path(args.output, WRITERS, [args.model, parse_path_words(args.files)])


def write_rows(frame: pd.DataFrame, args: Namespace) -> None:
    """Write the result of `covary.io.writing.to_frame` where the flags say."""
    from covary.io.writing import write_table, write_text

    if args.output:
        write_table(args.output, frame)
    elif args.json:
        print_json(frame)
    else:
        if isinstance(sys.stdout, TextIOWrapper):  # IDs come out as in a file, whatever the locale
            sys.stdout.reconfigure(encoding="utf-8")
        write_text(frame, sys.stdout)


def print_table(frame: pd.DataFrame) -> None:
    """Print a table with four significant digits."""
    print(frame.to_string(float_format="{:.4g}".format))


def print_json(result: Any) -> None:
    """Print a table, or a dataclass or dict of tables, as strict JSON."""
    print(json.dumps(_to_builtin(result), allow_nan=False))


def _to_builtin(value: Any) -> Any:
    """Convert each table to a list of records, and each non-finite number to `None`."""
    import pandas as pd

    if isinstance(value, pd.DataFrame):
        return [
            _to_builtin({value.index.name or "index": label} | _nest_keys(row))
            for label, row in zip(value.index.tolist(), value.to_dict("records"), strict=True)
        ]
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {str(key): _to_builtin(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _nest_keys(record: dict[Any, Any]) -> dict[str, Any]:
    """Turn the keys of two-level columns, such as `("component0", "low")`, into nested dicts."""
    nested: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(key, tuple):
            nested.setdefault(key[0], {})[key[1]] = value
        else:
            nested[key] = value
    return nested
