"""The examples in the manual run, its links resolve, and its reference is complete."""

import inspect
import re
import tomllib
from pathlib import Path

import pytest
from example_runner import run_example

import covary

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
CODE_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
RELEASED_SCRIPTS = [
    path.read_text("utf-8") for path in ROOT.glob("tests/compatibility/examples/*.py")
]


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def extract_scripts(page):
    """Join the page's code blocks into scripts. A block that imports covary starts a new one."""
    scripts = []
    for block in CODE_BLOCK.findall(page.read_text("utf-8")):
        if not scripts or "import covary\n" in block:
            scripts.append([])
        scripts[-1].append(block)
    return ["\n".join(blocks) for blocks in scripts]


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(source, id=f"{get_page_id(page)}-{index}")
        for page in PAGES
        for index, source in enumerate(extract_scripts(page))
        # tests/compatibility runs the others.
        if not any(source in script for script in RELEASED_SCRIPTS)
    ],
)
def test_example_runs(source, request):
    run_example(source, request)


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_relative_links_resolve(page):
    prose = CODE_BLOCK.sub("", page.read_text("utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_reference_lists_every_public_class_function_and_bundled_plugin():
    reference = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    documented = set(re.findall(r"^::: (\S+)$", reference, re.MULTILINE))
    stub = (ROOT / "core/covary/__init__.pyi").read_text("utf-8")
    expected = {
        f"covary.{name}"
        for name in re.findall(r" as (\w+)", stub)
        if inspect.isclass(value := getattr(covary, name)) or inspect.isfunction(value)
    }
    plugins = tomllib.loads((ROOT / "registry.toml").read_text("utf-8"))
    for kind in ("encoders", "objectives", "optimizers", "datasets", "evaluations", "experiments"):
        expected |= {target.replace(":", ".") for target in plugins[kind].values()}
    assert not expected - documented
