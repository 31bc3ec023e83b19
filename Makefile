PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: serve test test-clients test-install lint

serve: $(VENV)/.installed
	@exec $(BIN)/artifacts serve

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2

test-clients: $(VENV)/.installed-dev tests/clients/node_modules/.installed
	$(BIN)/pytest -m clients

test-install: $(VENV)/.installed-dev
	$(BIN)/pytest -m install

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	@echo "Installing into $(VENV). The first time takes a minute or two."
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.installed

tests/clients/node_modules/.installed: tests/clients/package.json
	cd tests/clients && npm install --ignore-scripts --no-package-lock --no-audit --no-fund
	@touch $@
