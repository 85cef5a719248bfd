"""Help, listing, and how failures reach the terminal."""

import subprocess
import sys

import pytest

from covary import registry
from covary.cli import listing, main
from covary.cli.dispatch import COMMANDS
from covary.cli.messages import format_error
from covary.utils.errors import Argument, ArgumentError


def test_list_and_help_import_no_large_library():
    lines = [["list"], ["--help"], *([command, "--help"] for command in COMMANDS)]
    script = (
        "import sys; from covary.cli import main\n"
        f"assert not any(map(main, {lines}))\n"
        "heavy = {'torch', 'sklearn', 'pandas', 'numpy', 'covary_plugins'} & set(sys.modules)\n"
        "assert not heavy, heavy"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_python_m_covary_passes_on_the_status():
    process = subprocess.run(
        [sys.executable, "-m", "covary", "frob"], capture_output=True, text=True
    )
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)


def test_list_gives_names_and_packages(covary_command):
    rows = [line.split() for line in covary_command("list methods").out.splitlines()]
    assert [row[0] for row in rows] == registry.names("methods")
    assert ["dccae", "covary"] in rows
    assert set(registry.KINDS) <= set(covary_command("list").out.splitlines())


def test_an_unexpected_error_is_one_line_unless_a_traceback_is_asked(covary_command, monkeypatch):
    monkeypatch.setattr(listing, "run", lambda args: 1 / 0)
    assert covary_command("list", status=1).err.startswith("covary: error: ZeroDivisionError")
    with pytest.raises(ZeroDivisionError):
        main(["list", "--traceback"])


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("missing", "drop", "--missing drop"),
        ("header", False, "--header no"),
        ("sep", ";", "--sep ';'"),
        ("sep", "\t", "--sep tab"),
        ("id", "Sample ID", "--id 'Sample ID'"),
        ("skip_rows", {"a b.csv": 2}, "--skip-rows 'a b.csv=2'"),
        ("random_state", 0, "--seed 0"),
        ("ridge", "auto", "--set ridge=auto"),
        ("scale", False, "--set scale=false"),
        ("encoders__hidden", [8, 8], "--set 'encoders__hidden=[8, 8]'"),
        ("ridge", {"gene": 0.5}, """--set 'ridge={"gene" = 0.5}'"""),
        ("paths", {"VIEW": "a b.csv"}, "'VIEW=a b.csv'"),
    ],
)
def test_argument_is_formatted_as_flag(name, value, expected):
    error = ArgumentError("Use ", Argument(name, value, "the Python wording"), ".")
    assert format_error(error) == f"Use {expected}."


def test_text_that_resembles_an_argument_is_unchanged():
    assert format_error(ValueError("Cell 2 holds id='4'.")) == "Cell 2 holds id='4'."
