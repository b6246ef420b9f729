# Each target installs what it needs into .venv. For another interpreter: make test PYTHON=python3.12
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-extra tpu-check gpu-check lint

demo: $(VENV)/.with-base
	$(BIN)/bert-attn demo $(FLAGS)

test: $(VENV)/.with-test
	$(BIN)/pytest -q -n auto --maxprocesses=4 --dist=loadfile

# Large models, many processes, PyTorch and the pages. Needs Chromium and Firefox on the PATH.
# Idle threads must not spin, as two test processes share the cores.
test-extra: $(addprefix $(VENV)/.with-,test browser peers test-adapters test-notebook test-s3 umap)
	OMP_WAIT_POLICY=PASSIVE OPENBLAS_NUM_THREADS=1 \
		$(BIN)/pytest -q -n auto --maxprocesses=2 --dist=worksteal \
		-m '(slow or torch or browser) and not reference'

# The TPU's compiler has an environment of its own, where JAX can't mistake it for a device.
# ISOLATED is a prefix that keeps it off the network, such as `unshare -n`.
tpu-check:
	$(MAKE) VENV=$(VENV)-tpu $(VENV)-tpu/.with-tpu
	$(ISOLATED) $(VENV)-tpu/bin/python -m bert_attn_jax.benchmarks.tpu $(FLAGS)

# Installs nothing, as a borrowed machine may have no network. Without .venv it takes PYTHON.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m bert_attn_jax.benchmarks.gpu_check $(FLAGS)

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
