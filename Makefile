# Each target sets up what it needs. Pass overrides like this: make train ARGS="model=wide replicas=1000"
# TORCH=cpu installs PyTorch without CUDA, and PYTHON=... chooses the interpreter.
ARGS ?= model=deep
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint .constraints.txt --editable
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4
PLAYGROUND := outputs/playground
PLAYGROUND_SWEEP := data=and,or,xor,nand,nor,xnor,blobs,circles,moons,spiral model=perceptron,narrow,wide,deep,quadratic

.PHONY: train playground tensorboard check test lint benchmark gpu environment torch

train: .venv/.base
	$(BIN)/python scripts/train.py $(ARGS)

playground: $(PLAYGROUND)/report.html
	$(BIN)/python -m webbrowser "file://$(abspath $<)#playground&data=xor&model=narrow"

# All seeds share one sample, which keeps the page small. A sweep refuses a folder that older code filled.
$(PLAYGROUND)/report.html: .venv/.base $(shell find src/gatelab conf -type f ! -name "*.pyc")
	rm -rf $(PLAYGROUND)
	$(BIN)/python scripts/train.py -m $(PLAYGROUND_SWEEP) replicas=100 data.seed=0 hydra.sweep.dir=$(PLAYGROUND)
	$(BIN)/python scripts/report.py $(PLAYGROUND) --programs 200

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
	$(BIN)/python -m pip install --constraint .constraints.txt "jax[cuda13]"
	$(BIN)/python scripts/check_gpu.py

environment:
	@$(or $(PYTHON),python3) scripts/make_environment.py $(PYTHON)

torch:
ifeq ($(TORCH),cpu)
	$(BIN)/python -m pip install --no-deps --index-url https://download.pytorch.org/whl/cpu $$(grep ^torch== .constraints.txt)
else
	@test -z "$(TORCH)" || { echo "TORCH=$(TORCH): use TORCH=cpu, or leave it out."; exit 1; }
	@echo "On Linux, PyTorch comes with about 5 GB of CUDA libraries. Without a GPU, stop and add TORCH=cpu."
endif

.venv/.base: pyproject.toml .constraints.txt | environment
	@$(MAKE) --no-print-directory torch
	$(INSTALL) .
	touch $@

.venv/.dev .venv/.peers: .venv/.%: pyproject.toml .constraints.txt | environment
	@$(MAKE) --no-print-directory torch
	$(INSTALL) ".[$*]"
	touch $@ .venv/.base
