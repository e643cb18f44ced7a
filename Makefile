PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UV := $(VENV)-uv/bin/uv
INSTALL := $(UV) pip install --quiet --python $(VENV)

.PHONY: demo test compile-gpu results benchmark

demo: $(VENV)/.base
	$(BIN)/jaxfuse demo

test: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(PYTEST_ARGS)

# It needs NVIDIA's ptxas on the path, but no GPU.
compile-gpu: $(VENV)/.base
	$(INSTALL) $$($(BIN)/python -c 'import jax; print(*(f"jax-cuda13-{x}=={jax.__version__}" for x in ("plugin", "pjrt")))')
	JAX_PLATFORMS=cpu $(BIN)/python tests/compile_for_gpu.py

results: $(VENV)/.peers $(VENV)/.detect
	$(BIN)/python -m experiments.results
	$(BIN)/python -m experiments.noise
	$(BIN)/python -m experiments.alignment
	$(BIN)/python -m experiments.train_dictionary

benchmark: $(VENV)/.peers
	$(BIN)/python -m experiments.benchmark

$(UV):
	$(PYTHON) -m venv $(VENV)-uv
	$(VENV)-uv/bin/python -m pip install --quiet uv

# uv finds or downloads the Python in .python-version: 3.14, until cvxpy installs on 3.15.
$(VENV)/.base: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --allow-existing $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.test $(VENV)/.peers $(VENV)/.detect: $(VENV)/.%: $(VENV)/.base
	$(INSTALL) --editable '.[$*]'
	touch $@
