"""The Python examples of the released manual run unchanged.

Each script in examples/ holds the examples of one page, verbatim. Never edit or format them.
"""

from pathlib import Path

import pytest
from example_runner import run_example

SCRIPTS = sorted(Path(__file__).with_name("examples").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_example_runs(script, request):
    run_example(script.read_text("utf-8"), request)
