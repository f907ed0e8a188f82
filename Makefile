PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
TESTS ?= tests

NATIVE := $(shell find src -name '*.c' -o -name '*.h' -o -name '*.pyx' -o -name '*.pxd')

.PHONY: demo test lint bench install clean

demo: install
	$(BIN)/tracereel record --quiet -o demo.reel examples/indexer.py
	$(BIN)/tracereel stats demo.reel --top 15

test: install
	$(BIN)/python -m pytest -q -rfEs -n auto --maxprocesses 4 $(TESTS)

lint: $(VENV)/.lint node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --python-version 3.13
	npm run --silent lint

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/recording.py
	$(BIN)/python benchmarks/whole_programs.py
	$(BIN)/python benchmarks/tracy_captures.py
	$(BIN)/python benchmarks/ctf_traces.py
	$(BIN)/python benchmarks/easy_profiler_peer.py
	$(BIN)/python benchmarks/oneprof_files.py
	$(BIN)/python benchmarks/exchange.py
	$(BIN)/python benchmarks/many_traces.py
	$(BIN)/python benchmarks/viewer.py

install: $(VENV)/.installed

clean:
	rm -rf .venv* node_modules build dist demo.reel src/*.egg-info
	find src -name '*.so' -delete

node_modules/.package-lock.json: package-lock.json
	npm ci --silent --no-audit --no-fund

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(PIP) --editable '.[test]'
	@touch $@

$(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(VENV)/.installed
	$(PIP) --editable '.[$*]'
	@touch $@
