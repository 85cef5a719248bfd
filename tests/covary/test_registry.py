import ast
import subprocess
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest

import covary
from covary import registry

ROOT = Path(__file__).parents[2]
BUNDLED = tomllib.loads((ROOT / "registry.toml").read_text())
PUBLIC = {
    "covary",
    "covary.capabilities",
    "covary.numerics",
    "covary.reproduction",
    "covary.specs",
}


def list_imports(directory):
    for path in (ROOT / directory).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield node.module
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)


def test_the_installed_entry_points_are_those_of_the_registry_file():
    installed = {(p.group, p.name, p.value) for p in distribution("covary").entry_points}
    listed = {(f"covary.{k}", *item) for k, names in BUNDLED.items() for item in names.items()}
    assert {point for point in installed if point[0] != "console_scripts"} == listed


def test_the_stub_shows_editors_every_public_name():
    nodes = ast.parse((ROOT / "core/covary/__init__.pyi").read_text()).body
    shown = {
        (node.module, alias.asname)
        for node in nodes
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    targets = [*BUNDLED["methods"].values(), *BUNDLED["functions"].values()]
    methods = {tuple(target.split(":")) for target in targets}
    core = {(f"covary.{home}", name) for name, home in covary._HOME_OF.items()}
    assert shown == methods | core | {("covary", name) for name in covary._MODULES}


def test_the_core_imports_no_plugin_and_plugins_use_only_public_names():
    assert not [name for name in list_imports("core") if name.startswith("covary_plugins")]
    used = set(list_imports("plugins"))
    assert {name for name in used if name.partition(".")[0] == "covary"} <= PUBLIC
    plugins = {target.split(":")[0] for names in BUNDLED.values() for target in names.values()}
    assert not used & plugins


def test_importing_and_listing_load_nothing_heavy():
    script = (
        "import sys, covary; covary.registry.names('methods'); dir(covary);"
        "assert not {'torch', 'sklearn', 'pandas'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_hook_offers_plugins_and_a_taken_name_is_refused():
    class Still(covary.RowObjective):
        def loss(self, *codes):
            return codes[0].sum(1)

    class Package:
        @covary.hookimpl
        def covary_plugins(self):
            return {"objectives": {"still": Still}}

    name = covary.plugin_manager().register(Package())
    try:
        assert registry.find("objectives", "still") is covary.objectives.Still is Still
    finally:
        covary.plugin_manager().unregister(name=name)
    with pytest.raises(ValueError, match="taken by the package covary"):
        covary.register("cca", Still)


def test_a_linear_fit_runs_code_in_at_most_25_modules():
    views, files = covary.testing.sample_views(), set()
    arrays, model = list(views.values()), covary.CCA(2)
    model.fit(arrays)  # imports and first lookups are no part of a fit
    sys.setprofile(lambda frame, event, _: files.add(frame.f_code.co_filename))
    try:
        model.fit(arrays)
    finally:
        sys.setprofile(None)
    packages = tuple(str(ROOT / name) for name in ("core/covary", "plugins/covary_plugins"))
    assert 0 < sum(file.startswith(packages) for file in files) <= 25
