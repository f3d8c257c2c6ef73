PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: setup run test test-slow test-oldest test-gpu-compile gpu-report football test-football lint requirements

setup: $(VENV)/.installed

$(VENV)/.installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info[:2] <= (3, 13) or sys.exit("jaxcade needs Python 3.11 to 3.13. Name one: make setup PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r requirements.txt
	@touch $@

run: setup
	$(BIN)/python algos/ppg.py env=SpaceInvaders seed=0 stop_step=100000

test: setup
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

test-slow: setup
	$(BIN)/python -m pytest -q -n 2 -m slow

# The lowest version of each dependency that pyproject.toml allows. Needs uv.
test-oldest:
	uv venv --quiet --clear --python 3.11 build/oldest
	uv pip install --quiet --python build/oldest --resolution lowest-direct -e '.[launchers,ray,search]'
	uv pip install --quiet --python build/oldest hypothesis ipykernel ipywidgets nbclient pytest \
		pytest-xdist 'setuptools>=77'
	PATH="$(CURDIR)/build/oldest/bin:$$PATH" python -m pytest -q -n 2

# XLA's GPU compiler, which runs without a GPU. It is kept apart from the venv, where a plugin
# without a card would stop every run.
GPU_COMPILER = build/gpu-compiler-$(shell $(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)')

test-gpu-compile: setup
	test -e $(GPU_COMPILER)/.installed || { version=$(lastword $(subst -, ,$(GPU_COMPILER))); \
		$(BIN)/python -m pip install --quiet --upgrade --no-deps --target $(GPU_COMPILER) \
		jax-cuda13-pjrt==$$version jax-cuda13-plugin==$$version 'nvidia-cuda-nvcc==13.0.*' \
		'nvidia-nvvm==13.0.*' && touch $(GPU_COMPILER)/.installed; }
	PYTHONPATH=$(abspath $(GPU_COMPILER)) $(BIN)/python -m pytest -q -n 2 -rP --show-capture=stdout \
		tests/gpu_compile/test_gpu_compile.py

# First install the extra for your driver: .venv/bin/pip install -e '.[cuda13,peers]'
gpu-report: setup
	$(BIN)/python -m experiments.benchmark.device_report

FOOTBALL_PACKAGES := cmake g++ libgl1-mesa-dev libegl1-mesa-dev libsdl2-dev libsdl2-image-dev \
	libsdl2-ttf-dev libsdl2-gfx-dev libboost-python-dev libboost-thread-dev \
	libboost-filesystem-dev libboost-system-dev

# Google's engine compiles against the system's Boost.Python, which on Debian 12 is for Python 3.11.
football: $(VENV)/.football

$(VENV)/.football: $(VENV)/.installed
	@dpkg -s $(FOOTBALL_PACKAGES) >/dev/null 2>&1 || \
		{ echo "First run: sudo apt-get install $(FOOTBALL_PACKAGES)"; exit 1; }
	@$(BIN)/python -c 'import sys, ctypes.util; ctypes.util.find_library("boost_python3%d" % sys.version_info[1]) or sys.exit("The Boost.Python here is for another Python. On Debian 12, remove $(VENV) and run: make football PYTHON=python3.11")'
	$(BIN)/python -m pip install --quiet six wheel
	. $(BIN)/activate && pip install --quiet --no-build-isolation gfootball==2.10.2
	@touch $@

test-football: football
	$(BIN)/python -c 'import gfootball_engine'
	$(BIN)/python -m pytest -q tests/envs/test_football.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins the ranges of pyproject.toml, for every supported Python. Needs uv.
requirements:
	echo "# Generated from pyproject.toml by 'make requirements'." > requirements.new
	echo "-e ." >> requirements.new
	uv pip compile pyproject.toml --extra dev --extra launchers --extra search --extra ray --universal --python-version 3.11 \
		--no-header --no-annotate --quiet >> requirements.new
	mv requirements.new requirements.txt
