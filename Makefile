VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
DEMO := outputs/demo-$(shell date +%Y-%m-%d_%H-%M-%S)

.PHONY: setup demo test lint bench bench-commands bench-evolve bench-gpu

setup: .venv/installed

.venv/installed: pyproject.toml .python-version
	$(if $(shell $(PYTHON) --version 2>/dev/null),,$(error install Python $(VERSION), so that $(PYTHON) is on the PATH))
	$(if $(shell $(BIN)/python --version 2>/dev/null | grep -F " $(VERSION)."),,$(PYTHON) -m venv --clear .venv)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/python -m evo_nas.kernels.precompile
	$(BIN)/evo-nas run budget=1m limits.params=50000 out=$(DEMO)

# The tests are too small to fill several threads, so each core runs its own.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# NNI's pins clash with a current stack, so it lives apart and without its dependencies' pins.
.peers/nni: | setup
	$(BIN)/pip install --quiet --no-deps --target $@ nni==3.0 typeguard astor colorama \
		json_tricks nvidia_ml_py prettytable wcwidth requests urllib3 certifi \
		charset_normalizer idna schema websockets cloudpickle

bench: .peers/nni
	PYTHONPATH=.peers/nni $(BIN)/python scripts/bench/supernet_speed.py
	$(BIN)/python scripts/bench/retrain_speed.py

bench-commands: setup
	$(BIN)/python scripts/bench/commands.py

.peers/evolution: | setup
	$(BIN)/pip install --quiet --no-deps --target $@ deap moocore cffi pycparser pygad cloudpickle \
		evotorch gymnasium farama-notifications platformdirs

bench-evolve: .peers/evolution
	PYTHONPATH=.peers/evolution $(BIN)/python scripts/bench/evolve_speed.py

bench-gpu: .peers/nni .peers/evolution
	PYTHONPATH=.peers/nni:.peers/evolution $(BIN)/python scripts/bench/gpu.py
