PYTHON ?= python3
BIN := .venv/bin
DEMO := outputs/demo-$(shell date +%Y-%m-%d_%H-%M-%S)

.PHONY: setup demo test lint

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/evo-nas search out=$(DEMO)/search
	$(BIN)/evo-nas retrain architecture=$(DEMO)/search/architecture.json out=$(DEMO)/retrain

test: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
