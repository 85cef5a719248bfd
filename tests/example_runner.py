"""Run an example of the manual as a script."""

import os
import re
import runpy

import pytest

from covary import registry

REAL_DATA = re.compile(r'load_dataset\("(mfeat|en_de|mnist_halves)"')
HUB_MODEL = "sentence-transformers/"  # such an example downloads a model, and trains for minutes


def run_example(source, request):
    """Run `source` as `__main__` in a temporary directory, and discard what it registers."""
    monkeypatch, directory = map(request.getfixturevalue, ["monkeypatch", "tmp_path"])
    if HUB_MODEL in source and not os.environ.get("COVARY_TEST_HUB"):
        pytest.skip("COVARY_TEST_HUB is not set")
    if "COVARY_DATA" in source or REAL_DATA.search(source):
        monkeypatch.setenv("COVARY_DATA", str(request.getfixturevalue("data_directory")))
    monkeypatch.chdir(directory)
    monkeypatch.setattr(registry, "_registered", {kind: {} for kind in registry.KINDS})
    (script := directory / "example.py").write_text(source, "utf-8")
    runpy.run_path(str(script), run_name="__main__")
