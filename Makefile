# Each target creates the environment that it needs. The prerequisites are make and a python3 that
# can install uv. uv then finds or downloads the interpreter that .python-version names.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UV_VENV := .venv-uv
PEER_VENV := .venv-peers
SMOKE_VENV := .venv-smoke
SMOKE_PYTHON ?= 3.15
UV := $(UV_VENV)/bin/uv
# The entry points are written at install time, so a change to registry.toml installs again.
METADATA := pyproject.toml registry.toml hatch_build.py
INSTALL = $(UV) pip install --python $(@D) --reinstall-package covary --editable
# uv does not compile what it installs, so with this variable each process would recompile torch.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint format docs smoke benchmarks hooks

demo: $(VENV)/.has-plots
	$(BIN)/covary demo $(ARGS)

# One thread per worker: on small problems, threads that share cores mostly wait for each other.
test: ARGS = --cov
test: $(VENV)/.has-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

format: $(VENV)/.has-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: $(VENV)/.has-docs
	$(BIN)/zensical build --strict --clean

# The wheel on the newest Python, with the required dependencies only and no compiler.
smoke: | $(UV)
	$(UV) venv --clear --python $(SMOKE_PYTHON) $(SMOKE_VENV)
	$(UV) build --wheel --python $(SMOKE_VENV) --out-dir $(SMOKE_VENV)/dist
	$(UV) pip install --python $(SMOKE_VENV) --only-binary :all: $(SMOKE_VENV)/dist/*.whl
	$(SMOKE_VENV)/bin/python .ci/smoke.py

benchmarks: $(VENV)/.has-plots $(PEER_VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

hooks: $(VENV)/.has-dev
	$(BIN)/pre-commit install

# Outside the checkout: pyenv's python3 would obey .python-version, and fail if it lacks that one.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/$(UV_VENV)"
	$(UV_VENV)/bin/python -m pip install --quiet uv

$(VENV)/pyvenv.cfg $(PEER_VENV)/pyvenv.cfg: | $(UV)
	$(UV) venv $(@D)

$(VENV)/.has-%: $(METADATA) | $(UV) $(VENV)/pyvenv.cfg
	$(INSTALL) '.[$*]'
	touch $@

$(PEER_VENV)/.has-bench: $(METADATA) | $(UV) $(PEER_VENV)/pyvenv.cfg
	$(INSTALL) '.[bench]'
	touch $@
