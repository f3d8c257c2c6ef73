PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: setup run test test-slow test-oldest test-gpu-compile gpu-report football test-football lint requirements

setup: $(VENV)/.installed

$(VENV)/.installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info[:2] == (3, 14) or sys.exit("jaxcade needs Python 3.14, the newest that EnvPool 1.2 is built for. Name one: make setup PYTHON=python3.14")'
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
	uv venv --quiet --clear --python 3.14 build/oldest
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

FOOTBALL_PACKAGES := g++ libgl1-mesa-dev libegl1-mesa-dev libsdl2-dev libsdl2-image-dev \
	libsdl2-ttf-dev libsdl2-gfx-dev
BOOST := $(abspath $(VENV))/boost

# Google's engine needs a Boost.Python for this very Python, which conda-forge has and Debian lacks.
# That Boost needs its own, newer libstdc++, which boost.pth loads before any other.
# Of the engine's dependencies we leave out pygame, which only serves human players.
football: $(VENV)/.football

$(VENV)/.football: $(VENV)/.installed
	@dpkg -s $(FOOTBALL_PACKAGES) >/dev/null 2>&1 || \
		{ echo "First run: sudo apt-get install $(FOOTBALL_PACKAGES)"; exit 1; }
	@command -v micromamba >/dev/null || { echo "First install micromamba, which fetches Boost."; exit 1; }
	micromamba create --quiet --yes --prefix $(BOOST) --override-channels --channel conda-forge \
		libboost-python-devel=1.88 python=3.14 cmake=3.31
	$(BIN)/python -m pip install --quiet gym opencv-python-headless six wheel
	export PATH="$(BOOST)/bin:$$PATH" CMAKE_PREFIX_PATH=$(BOOST) && . $(BIN)/activate && \
		pip install --quiet --no-build-isolation --no-deps gfootball==2.10.2
	echo 'import ctypes; ctypes.CDLL("$(BOOST)/lib/libstdc++.so.6")' \
		> $(VENV)/lib/python3.14/site-packages/boost.pth
	@touch $@

test-football: football
	$(BIN)/python -c 'import gfootball_engine'
	$(BIN)/python -m pytest -q tests/envs/test_football.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins the newest versions that pyproject.toml allows. Needs uv.
requirements:
	echo "# Generated from pyproject.toml by 'make requirements'." > requirements.new
	echo "-e ." >> requirements.new
	uv pip compile pyproject.toml --extra dev --extra launchers --extra search --extra ray --universal --python-version 3.14 \
		--no-header --no-annotate --quiet >> requirements.new
	mv requirements.new requirements.txt
