PYTHON ?= python3.11
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
IN_PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile
OLDEST_TESTS := $(addprefix tests/,codecs compatibility conversion dataset formats video) \
	--ignore tests/dataset/test_distributed.py

.PHONY: demo test test-quick test-oldest test-interop lint bench docs

demo: .venv/core-installed
	$(BIN)/rollreg demo

test: .venv/test-installed
	$(BIN)/pytest $(IN_PARALLEL) $(PYTEST_FLAGS)

test-quick: .venv/test-installed
	$(BIN)/pytest $(IN_PARALLEL) -m 'not slow' $(PYTEST_FLAGS)

test-oldest: .venv/test-installed
	tests/environments.sh oldest
	.venv-oldest/bin/pytest $(IN_PARALLEL) $(OLDEST_TESTS) $(PYTEST_FLAGS) \
		-k 'not slow or test_contract or test_lossless or test_video or test_colour'

test-interop: .venv/test-installed
	tests/environments.sh oldest lerobot-v3 lerobot-v2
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

.venv/core-installed: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/test-installed: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[test]'
	touch $@ .venv/core-installed
