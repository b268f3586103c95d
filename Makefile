# Each target sets up what it needs. Pass overrides like this: make train ARGS="model=wide replicas=1000"
PYTHON ?= python3
ARGS ?= model=deep
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint .constraints.txt --editable
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

.PHONY: train tensorboard check test lint benchmark gpu

train: .venv/.base
	$(BIN)/python scripts/train.py $(ARGS)

tensorboard: .venv/.base
	$(BIN)/tensorboard --logdir outputs --samples_per_plugin images=200

check: .venv/.dev
	$(PYTEST) tests/template

test: .venv/.dev
	$(PYTEST)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: .venv/.peers
	$(BIN)/python scripts/benchmark.py

gpu: .venv/.dev .venv/.peers
	$(BIN)/python -m pip install --quiet --constraint .constraints.txt "jax[cuda13]"
	$(BIN)/python scripts/check_gpu.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml .constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.dev .venv/.peers: .venv/.%: pyproject.toml .constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@ .venv/.base
