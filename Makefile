PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: setup run test test-slow lint requirements

setup: $(VENV)/.installed

$(VENV)/.installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info[:2] <= (3, 13) or sys.exit("jaxcade needs Python 3.11 to 3.13. Name one: make setup PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r requirements.txt
	@touch $@

run: setup
	$(BIN)/python algos/ppg.py env=SpaceInvaders seed=0 stop_step=100000

test: setup
	$(BIN)/python -m pytest -q -n 2

test-slow: setup
	$(BIN)/python -m pytest -q -n 2 -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins the ranges of pyproject.toml, for every supported Python. Needs uv.
requirements:
	echo "# Generated from pyproject.toml by 'make requirements'." > requirements.new
	echo "-e ." >> requirements.new
	uv pip compile pyproject.toml --extra dev --extra launchers --extra ray --universal --python-version 3.11 \
		--no-header --no-annotate --quiet >> requirements.new
	mv requirements.new requirements.txt
