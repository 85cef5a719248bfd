"""Tests of covary and its plugins as pip installs them, in separate virtual environments."""

import os
import re
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "plugins" / "example"
OFFLINE_FLAGS = ("--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check")

TRAIN_AND_SAVE = """
import numpy as np, covary

rng = np.random.default_rng(0)
x = rng.normal(size=(400, 6))
views = [x, np.column_stack([x[:, :2], rng.normal(size=(400, 4))])]
objectives = {
    "alone": "distance_correlation",
    "summed": {"cca": {}, "reconstruction": {"weight": 0.01}, "distance_correlation": {}},
}
for name, objective in objectives.items():
    model = covary.Model(
        n_components=2,
        encoders="linear",
        objective=objective,
        optimizer={"name": "stochastic", "epochs": 30, "batch_size": 100, "learning_rate": 0.05},
        random_state=0,
    ).fit(views)
    history = model.history_["distance_correlation" if name == "summed" else "loss"]
    assert history.iloc[0] > -0.7 and history.iloc[-1] < -0.95, history
    model.save(f"{name}.safetensors")
    loaded = covary.load(f"{name}.safetensors")
    np.testing.assert_array_equal(loaded.transform(x), model.transform(x))
    assert loaded.objective == objective
"""

FIND_OBJECTIVES = """
import covary

for name in ["duplicate", "broken", "valid", "cca"]:
    try:
        print(covary.registry.find("objectives", name).__name__)
    except ValueError as error:
        print(error)
"""


class Environment:
    """A virtual environment with linked dependencies and an empty working directory."""

    def __init__(self, directory, dependencies):
        self.prefix, self.working_directory = directory / "venv", directory / "work"
        self.working_directory.mkdir()
        venv.create(self.prefix, symlinks=True)
        site = sysconfig.get_path("purelib", "venv", {"base": str(self.prefix)})
        Path(site, "dependencies.pth").write_text(str(dependencies))

    def run(self, program, *arguments, expected_status=0):
        variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        result = subprocess.run(
            [self.prefix / "bin" / program, *arguments],
            cwd=self.working_directory,
            env=variables,
            capture_output=True,
            text=True,
        )
        assert result.returncode == expected_status, result.stdout + result.stderr
        return result.stderr if expected_status else result.stdout

    def install(self, *sources):
        self.run("python", "-m", "pip", "install", "--no-compile", *OFFLINE_FLAGS, *sources)


@pytest.fixture(scope="module")
def dependencies(tmp_path_factory):
    """Symlink every package of the running environment, except covary and its plugins."""
    directory = tmp_path_factory.mktemp("dependencies")
    for site in {Path(sysconfig.get_path(kind)).resolve() for kind in ("purelib", "platlib")}:
        for path in site.iterdir():
            if "covary" not in path.name and not (directory / path.name).exists():
                (directory / path.name).symlink_to(path)
    return directory


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", *OFFLINE_FLAGS, "-w", directory, ROOT], check=True
    )
    return next(directory.glob("covary-*.whl"))


@pytest.fixture
def environment(tmp_path, dependencies):
    return Environment(tmp_path, dependencies)


def write_plugin_project(directory, name, objectives):
    """Write a project that defines `Loss` and registers `objectives`, a dict of module names."""
    module, project = name.replace("-", "_"), directory / name
    project.mkdir()
    (project / f"{module}.py").write_text("class Loss: ...\n")
    entry_points = "".join(f'{key} = "{target}:Loss"\n' for key, target in objectives.items())
    (project / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
        f'[project]\nname = "{name}"\nversion = "1"\n'
        f'[project.entry-points."covary.objectives"]\n{entry_points}'
        f'[tool.hatch.build.targets.wheel]\nonly-include = ["{module}.py"]\n'
    )
    return project


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_the_demo_outside_the_checkout(environment, request, source):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    assert "No module named 'covary'" in environment.run(
        "python", "-c", "import covary", expected_status=1
    )
    # git gives the last commit, so this also fails if a file that is needed was never committed.
    environment.install(
        f"git+{ROOT.as_uri()}" if source == "git" else request.getfixturevalue("wheel")
    )
    output = environment.run("covary", "demo", "--epochs", "2", "--pairs-per-image", "1")
    assert "Raw pixels" in output
    file_names = sorted(path.name for path in (environment.working_directory / "demo").iterdir())
    assert file_names == ["codes.png", "dccae.safetensors"]


def test_example_plugin_trains_and_load_names_it_after_uninstall(environment, wheel):
    environment.install(wheel)
    assert "distance_correlation" not in environment.run("covary", "list")

    environment.install(EXAMPLE)
    listing = [line.split() for line in environment.run("covary", "list").splitlines()]
    assert ["distance_correlation", "covary-distance-correlation"] in listing
    environment.run("python", "-c", TRAIN_AND_SAVE)

    environment.run("python", "-m", "pip", "uninstall", "--yes", "covary-distance-correlation")
    load = "import covary; covary.load('summed.safetensors')"
    error = environment.run("python", "-c", load, expected_status=1).splitlines()[-1]
    assert error.startswith("ValueError")
    assert "covary-distance-correlation" in error


def test_the_example_plugin_passes_its_own_tests(environment, wheel):
    environment.install(wheel, EXAMPLE)
    # A copy, so that the installed module is imported and not the one beside the tests.
    test_file = "test_distance_correlation.py"
    (environment.working_directory / test_file).write_bytes((EXAMPLE / test_file).read_bytes())
    assert " passed" in environment.run("python", "-m", "pytest", test_file)


def test_duplicate_or_broken_entry_point_does_not_affect_other_names(environment, wheel, tmp_path):
    entry_points = {
        "duplicate": "first_plugin",
        "valid": "first_plugin",
        "broken": "no_such_module",
    }
    first = write_plugin_project(tmp_path, "first-plugin", entry_points)
    second = write_plugin_project(tmp_path, "second-plugin", {"duplicate": "second_plugin"})
    environment.install(wheel, first, second)

    duplicate_error, import_error, *class_names = environment.run(
        "python", "-c", FIND_OBJECTIVES
    ).splitlines()
    assert "first-plugin" in duplicate_error
    assert "second-plugin" in duplicate_error
    assert "first-plugin failed to import" in import_error
    assert "no_such_module" in import_error
    assert class_names == ["Loss", "CCA"]
    assert environment.run("covary", "list").count("duplicate") == 2


def get_extras():
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    return pyproject["project"]["optional-dependencies"]


def resolve_extra(extra, python_version):
    """Return the set of requirements that `extra` installs on `python_version`, without markers."""
    requirements = set()
    for requirement in map(Requirement, get_extras()[extra]):
        if requirement.name == "covary":
            requirements.update(*(resolve_extra(e, python_version) for e in requirement.extras))
        elif not requirement.marker or requirement.marker.evaluate(
            {"python_version": python_version}
        ):
            requirements.add(f"{requirement.name}{requirement.specifier}")
    return requirements


def test_extra_all_is_the_union_of_the_feature_extras():
    feature_extras = get_extras().keys() - {"all", "bench", "dev", "docs"}
    expected = set().union(*(resolve_extra(extra, "3.14") for extra in feature_extras))
    assert resolve_extra("all", "3.14") == expected


def test_every_import_optional_call_names_a_declared_extra():
    sources = [*ROOT.glob("core/**/*.py"), *ROOT.glob("plugins/covary_plugins/**/*.py")]
    pattern = re.compile(r'import_optional\(\s*[^,()]+,\s*"(\w+)"')
    used = {extra for path in sources for extra in pattern.findall(path.read_text("utf-8"))}
    assert "plots" in used
    assert used <= get_extras().keys()
