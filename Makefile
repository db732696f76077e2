PYTHON ?= python3
BIN := .venv/bin
TOOLS := $(CURDIR)/.tools
export PATH := $(PATH):$(TOOLS)/kubernetes/bin
export RUNTIMES_PYTHON ?= $(TOOLS)/runtimes/bin/python
export XPROF_PYTHON ?= $(TOOLS)/xprof/bin/python
export OLDEST_PYTHON ?= $(wildcard $(TOOLS)/python39/bin/python)
export NODE_MODULES ?= $(TOOLS)/node_modules
export PROMETHEUS_WITH_KUBERNETES ?= $(TOOLS)/prometheus/bin/prometheus

.PHONY: demo test lint tools test-e2e test-cluster bench bench-all bench-probe verdicts mutants fuzz soak generate

# These three need only Python and make.

demo: $(BIN)/opwatch
	$(BIN)/opwatch demo

test: .venv/.tested
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: .venv/.tested
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The rest need the programs that `make tools` installs, as root on Debian.

tools:
	.ci/install

test-e2e: .venv/.tested $(RUNTIMES_PYTHON)
	$(BIN)/pytest -q -m e2e

test-cluster: .venv/.tested $(RUNTIMES_PYTHON)
	tests/cluster/run -q

bench: .venv/.tested
	$(BIN)/python -m benchmarks.throughput

bench-all: .venv/.tested $(XPROF_PYTHON)
	for name in throughput relay steady commands json_profiles xplane gpu_and_edge fleet; do $(BIN)/python -m benchmarks.$$name; done

bench-probe: .venv/.tested $(TOOLS)/.pretrained
	$(BIN)/python -m benchmarks.probe

verdicts: .venv/.tested $(TOOLS)/.pretrained
	$(BIN)/python -m benchmarks.verdicts

mutants: .venv/.tested
	$(BIN)/python -m benchmarks.mutants

fuzz: .venv/.tested
	$(BIN)/python -m benchmarks.fuzz

soak: .venv/.tested $(RUNTIMES_PYTHON)
	$(BIN)/python -m benchmarks.soak plain
	$(BIN)/python -m benchmarks.soak relayed
	$(BIN)/python -m benchmarks.endurance

generate: .venv/.tested
	$(BIN)/python -m helm.generate

$(BIN)/opwatch: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.tested: $(BIN)/opwatch
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

$(TOOLS)/runtimes/bin/python:
	$(PYTHON) -m venv $(TOOLS)/runtimes
	$@ -m pip install -q torch==2.13.0 onnxruntime onnx numpy openvino fastapi uvicorn gunicorn || { rm $@; false; }

$(TOOLS)/.pretrained: | $(RUNTIMES_PYTHON)
	$(RUNTIMES_PYTHON) -m pip install -q transformers
	touch $@

$(TOOLS)/xprof/bin/python:
	$(PYTHON) -m venv $(TOOLS)/xprof
	$@ -m pip install -q xprof || { rm $@; false; }
