PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable

.PHONY: demo test lint wheel

demo: .venv/.installed
	$(BIN)/stablevec demo demo

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

wheel:
	PYTHON=$(PYTHON) .ci/wheel

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	touch $@ .venv/.installed

$(BIN)/pip:
	$(PYTHON) -m venv .venv
