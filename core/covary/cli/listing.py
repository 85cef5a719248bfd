"""Show the installed plugins, each with the package that provides it. None is imported."""

from argparse import ArgumentParser, Namespace

from covary import registry


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's flags."""
    parser.add_argument("kind", nargs="?", choices=registry.KINDS, help="show only this kind")


def run(args: Namespace) -> None:
    """Print each plugin's name and package."""
    plugins = {
        kind: sorted((entry.name, entry.provider) for entry in registry.entries(kind))
        for kind in ([args.kind] if args.kind else registry.KINDS)
    }
    name_width = max((len(name) for entries in plugins.values() for name, _ in entries), default=0)
    indent = "" if args.kind else "  "
    for kind, entries in plugins.items():
        if not args.kind:
            print(kind)
        for name, provider in entries:
            print(f"{indent}{name:{name_width}}  {provider}")
