"""Run an experiment, or its unfinished runs, and write its tables beside the published ones."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from covary import registry


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's flags."""
    experiment_names = ", ".join(registry.names("experiments"))
    parser.add_argument("experiment", help=f"a name ({experiment_names}), or a .toml file")
    parser.add_argument(
        "--output",
        "-o",
        type=Path,
        metavar="DIRECTORY",
        help="where to write (default: results/NAME)",
    )
    parser.add_argument(
        "--quick", action="store_true", help="a small run that checks it works; not the result"
    )
    parser.add_argument(
        "--rows",
        nargs="*",
        metavar="NAME",
        help="run only these rows, tables or TABLE/ROW; * matches anything; with no name, "
        "only write the tables of what has been run",
    )
    parser.add_argument("--seeds", nargs="+", type=int, metavar="N", help="run only these seeds")
    parser.add_argument(
        "--copy", type=Path, metavar="FILE", help="write its TOML file here to change; run nothing"
    )


def run(args: Namespace) -> None:
    """Run the experiment and print its tables, or copy its TOML file."""
    from covary.experiments.records import write_text
    from covary.experiments.reproduce import find_experiment_file, get_output_directory, reproduce

    if args.copy:
        if args.copy.suffix != ".toml" or args.copy.exists():
            raise ValueError(f"--copy needs a new file that ends in .toml, not {args.copy}.")
        write_text(args.copy, find_experiment_file(args.experiment).read_text(encoding="utf-8"))
        print(f"Wrote {args.copy}. Change it, then run: covary reproduce {args.copy}")
        return
    reproduce(args.experiment, args.output, quick=args.quick, rows=args.rows, seeds=args.seeds)
    output_directory = get_output_directory(args.experiment, args.output, args.quick)
    print((output_directory / "results.md").read_text(encoding="utf-8"))
    print(f"The tables and figures are in {output_directory}.")
