PYTHON ?= python3.11
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-interop lint bench

demo: .venv/core-installed
	$(BIN)/rollreg demo

test: .venv/test-installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(PYTEST_FLAGS)

test-interop: .venv/test-installed
	tests/interop/environments.sh
	$(BIN)/pytest tests/interop $(PYTEST_FLAGS)

lint: .venv/test-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: .venv/test-installed
	$(BIN)/python -m benchmarks.guard

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core-installed: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/test-installed: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[test]'
	touch $@ .venv/core-installed
