PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install install-dev install-bench demo test fuzz lint wheel

# The base install: no torch and no CUDA.
install: .venv/installed-base

# Every extra, and the test and lint tools.
install-dev: .venv/installed-dev

install-bench: install-dev
	$(BIN)/pip install --quiet --group bench

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed-base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[gpu,train,cluster]" --group test --group lint
	touch $@ .venv/installed-base

demo: install
	$(BIN)/cracksys demo

test: install-dev
	$(BIN)/pytest $(ARGS)

# 2,000 seeded inputs for each parser, with limits of 5 s per input and 3 GB of memory.
fuzz: install-dev
	ulimit -d 3000000 && $(BIN)/pytest -q -k fuzz --hypothesis-profile=long

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

wheel: | $(BIN)/pip
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
