# `make demo` and `make test` need only Python 3.11+ and make.
PYTHON ?= python3
BIN := .venv/bin
PACKAGES := cli receipts replay sealing verify

.PHONY: demo test lint types docs

demo: .venv/has-core
	$(BIN)/receipts demo

test: .venv/has-test
	$(BIN)/pytest -q -n auto

lint: .venv/has-lint types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

# mypy finds a package by its folder's name, so it is shown the five under the names that they install as.
types: .venv/has-lint
	@mkdir -p build/typing/evalreceipts
	@for package in $(PACKAGES); do ln -sfn ../../../$$package build/typing/evalreceipts/$$package; done
	$(BIN)/mypy

docs: .venv/has-test
	$(BIN)/python tests/support/reference.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-core: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	@touch $@

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[$*]'
	@touch $@
