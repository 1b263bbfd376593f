PYTHON ?= python3.11
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-interop lint bench docs

demo: .venv/core-installed
	$(BIN)/rollreg demo

test: .venv/test-installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(PYTEST_FLAGS)

test-interop: .venv/test-installed .venv-zarr2/installed
	tests/interop/environments.sh
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv-robomimic robomimic==0.3.0
	$(BIN)/pytest tests/interop $(PYTEST_FLAGS)

lint: .venv/test-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: .venv/test-installed
	$(BIN)/python -m benchmarks.guard

docs: .venv/test-installed
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/site
	@echo "Open build/site/docs/index.html"

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Diffusion Policy pins zarr 2, which cannot share an environment with zarr 3.
.venv-zarr2/installed:
	$(PYTHON) -m venv .venv-zarr2
	.venv-zarr2/bin/pip install --quiet zarr==2.18.7 'numcodecs<0.16'
	touch $@

.venv/core-installed: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/test-installed: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[test]'
	touch $@ .venv/core-installed
