PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
TESTS ?= tests
EXTRAS ?= test
FUZZ_SECONDS ?= 60
FUZZ_TARGETS ?=

# Without cached bytecode, every process would compile what it imports again.
unexport PYTHONDONTWRITEBYTECODE

NATIVE := $(shell find src -name '*.c' -o -name '*.h' -o -name '*.pyx' -o -name '*.pxd')

LOWEST := $(abspath $(VENV))/lowest

SANITIZED := $(CURDIR)/build/sanitized
# Python's and Arrow's own allocators would hide their blocks' edges from ASan.
WITH_SANITIZERS := PYTHONPATH=$(SANITIZED)/lib PYTHONMALLOC=malloc ARROW_DEFAULT_MEMORY_POOL=system
# A preloaded libFuzzer finds a custom mutator only if that is preloaded too.
FUZZ_LIBRARIES := asan_with_fuzzer.so atheris/custom_mutator.*.so

.PHONY: demo test lowest lint bench endurance fuzz sanitize sanitized install clean

demo: install
	$(BIN)/tracereel record --quiet -o demo.reel examples/indexer.py
	$(BIN)/tracereel stats demo.reel --top 15

test: install
	$(BIN)/python -m pytest -q -rfEs -n auto --maxprocesses 4 $(TESTS)

# The old packages shadow the environment's, so nothing is compiled again. The second run has the
# oldest numpy beside the newest pyarrow, a pair that pip is free to pick.
lowest: $(VENV)/.lowest
	PYTHONPATH=$(LOWEST)/numpy:$(LOWEST)/rest $(BIN)/python -m pytest -q -rfEs -n auto --maxprocesses 4 \
		tests/cli/test_every_format.py tests/viewer/test_requests.py tests/many \
		-k 'every_format or refusal or dask or cluster'
	PYTHONPATH=$(LOWEST)/numpy $(BIN)/python -m pytest -q -rfEs tests/cli/test_every_format.py -k ctf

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

endurance: install
	$(BIN)/python benchmarks/limits.py
	$(BIN)/python benchmarks/kills.py
	$(BIN)/python benchmarks/soak.py
	$(BIN)/python benchmarks/scaling.py

fuzz: $(VENV)/.fuzz sanitized
	$(BIN)/python fuzz/seeds.py build/fuzz/seeds
	$(WITH_SANITIZERS) ASAN_OPTIONS=detect_leaks=0:quarantine_size_mb=32:malloc_context_size=0 \
	LD_PRELOAD="$$(echo $(addprefix $(abspath $(VENV))/lib/*/site-packages/,$(FUZZ_LIBRARIES)))" \
	$(BIN)/python fuzz/run.py build/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

# Each process writes its reports to a file, since a test may expect its program to die.
sanitize: $(VENV)/.fuzz sanitized
	rm -rf $(SANITIZED)/reports && mkdir $(SANITIZED)/reports
	$(WITH_SANITIZERS) LD_PRELOAD=$$(clang -print-file-name=libclang_rt.asan-$$(uname -m).so) \
	ASAN_OPTIONS=detect_leaks=0:handle_segv=0:log_path=$(SANITIZED)/reports/asan \
	UBSAN_OPTIONS=print_stacktrace=1:log_path=$(SANITIZED)/reports/ubsan \
	$(BIN)/python -m pytest -q -rfEs $(if $(filter tests,$(TESTS)),tests/recorder,$(TESTS)); \
	status=$$?; ! grep -r '' $(SANITIZED)/reports && exit $$status

# setup.py's own flags come last, so clang is told to replace them.
sanitized: $(VENV)/.fuzz
	CC=clang LDSHARED='clang -shared' \
	CFLAGS='-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -fno-omit-frame-pointer' \
	CCC_OVERRIDE_OPTIONS='# s/-O3/-O1/ s/-g0/-gline-tables-only/' \
	$(BIN)/python -W ignore setup.py -q build -b $(SANITIZED) --build-lib $(SANITIZED)/lib

install: $(VENV)/.installed

clean:
	rm -rf .venv* node_modules build dist demo.reel src/*.egg-info
	find src -name '*.so' -delete

node_modules/.package-lock.json: package-lock.json
	npm ci --silent --no-audit --no-fund

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(PIP) --editable '.[$(EXTRAS)]'
	@touch $@ $(if $(findstring lint,$(EXTRAS)),$(VENV)/.lint)

# pandas is no requirement, so it is hidden even if the environment has it.
$(VENV)/.lowest: pyproject.toml .ci/lowest_versions.py | $(VENV)/.installed
	rm -rf $(LOWEST) && mkdir $(LOWEST)
	$(BIN)/python .ci/lowest_versions.py > $(LOWEST)/pins.txt
	$(PIP) --no-compile --no-warn-conflicts --target $(LOWEST)/numpy $$(grep '^numpy=' $(LOWEST)/pins.txt)
	$(PIP) --no-compile --no-warn-conflicts --target $(LOWEST)/rest $$(grep -v '^numpy=' $(LOWEST)/pins.txt)
	echo 'raise ModuleNotFoundError("pandas is hidden", name="pandas")' > $(LOWEST)/rest/pandas.py
	@touch $@

$(VENV)/.lint $(VENV)/.bench $(VENV)/.fuzz: $(VENV)/.%: pyproject.toml | $(VENV)/.installed
	$(PIP) --editable '.[$*]'
	@touch $@
