# docs/internals/development.md says what each target is for.

PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test
TESTS ?= tests
WORKERS ?= auto
FUZZ_SECONDS ?= 60
FUZZ_TARGETS ?=

# Without cached bytecode, every process would compile what it imports again.
unexport PYTHONDONTWRITEBYTECODE

BIN := $(VENV)/bin
# Python compiles the few modules that are used. pip would compile them all, tests included.
PIP := $(BIN)/python -m pip install --disable-pip-version-check --no-compile
# Each worker takes a run of neighbouring tests, so that few of them repeat a module's fixtures.
PYTEST := $(BIN)/python -m pytest -q -rfEs -n $(WORKERS) --maxprocesses 4 --dist worksteal
NATIVE := $(shell find src -name '*.c' -o -name '*.h' -o -name '*.pyx' -o -name '*.px[di]')
LOWEST := $(abspath $(VENV))/lowest
SANITIZED := $(CURDIR)/build/sanitized
# Python's and Arrow's own allocators would hide their blocks' edges from ASan.
WITH_SANITIZERS := PYTHONPATH=$(SANITIZED)/lib PYTHONMALLOC=malloc ARROW_DEFAULT_MEMORY_POOL=system
# A preloaded libFuzzer finds a custom mutator only if that is preloaded too.
FUZZ_LIBRARIES := asan_with_fuzzer.so atheris/custom_mutator.*.so
COMMA := ,

.PHONY: demo test lowest lint bench endurance fuzz sanitize sanitized install clean
# Two pips must not work on one environment at once.
.NOTPARALLEL:

demo: $(VENV)/.installed
	$(BIN)/tracereel record -o demo.reel examples/shop.py

test: $(VENV)/.extra-test
	$(PYTEST) $(TESTS)

# The old packages shadow the environment's, so nothing is compiled again. The second run has the
# oldest numpy beside the newest pyarrow, a pair that pip is free to pick.
lowest: $(VENV)/.extra-test $(VENV)/.lowest
	PYTHONPATH=$(LOWEST)/numpy:$(LOWEST)/rest $(PYTEST) \
		tests/cli/test_every_format.py tests/viewer/test_requests.py tests/many \
		-k 'every_format or refusal or dask or cluster'
	PYTHONPATH=$(LOWEST)/numpy $(PYTEST) -n 0 tests/cli/test_every_format.py -k ctf

lint: $(VENV)/.extra-lint node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --python-version 3.13
	npm run --silent lint

bench: $(VENV)/.extra-test $(VENV)/.extra-bench
	$(BIN)/python benchmarks/recording.py
	$(BIN)/python benchmarks/overhead.py times
	$(BIN)/python benchmarks/whole_programs.py
	$(BIN)/python benchmarks/context.py
	$(BIN)/python benchmarks/sampling.py shares cost size
	$(BIN)/python benchmarks/allocations.py
	$(BIN)/python benchmarks/native_frames.py
	$(BIN)/python benchmarks/attaching.py delay dump frames pause speed
	$(BIN)/python benchmarks/explaining.py
	$(BIN)/python benchmarks/starting.py
	$(BIN)/python benchmarks/tracy_captures.py
	$(BIN)/python benchmarks/ctf_traces.py
	$(BIN)/python benchmarks/easy_profiler_peer.py
	$(BIN)/python benchmarks/oneprof_files.py
	$(BIN)/python benchmarks/exchange.py
	$(BIN)/python benchmarks/sample_reports.py
	$(BIN)/python benchmarks/many_traces.py
	$(BIN)/python benchmarks/viewer.py
	$(BIN)/python benchmarks/build.py

endurance: $(VENV)/.extra-test
	$(BIN)/python benchmarks/limits.py
	$(BIN)/python benchmarks/kills.py
	$(BIN)/python benchmarks/sampling.py endurance
	$(BIN)/python benchmarks/attaching.py rounds kills
	$(BIN)/python benchmarks/soak.py
	$(BIN)/python benchmarks/keep_slow.py 1800 50
	$(BIN)/python benchmarks/scaling.py

fuzz: $(VENV)/.extra-test $(VENV)/.extra-fuzz sanitized
	$(BIN)/python fuzz/seeds.py build/fuzz/seeds
	$(WITH_SANITIZERS) ASAN_OPTIONS=detect_leaks=0:quarantine_size_mb=32:malloc_context_size=0 \
	LD_PRELOAD="$$(echo $(addprefix $(abspath $(VENV))/lib/*/site-packages/,$(FUZZ_LIBRARIES)))" \
	$(BIN)/python fuzz/run.py build/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

# Each process writes its reports to a file, since a test may expect its program to die.
# greenlet copies the C stack, which ASan's checks of that stack would take for a fault.
# Many tests set PYTHONPATH, so a .pth file leads their programs to the build.
sanitize: $(VENV)/.extra-test
	$(MAKE) sanitized SANITIZER_FLAGS='-mllvm -asan-stack=0 -Qunused-arguments'
	rm -rf $(SANITIZED)/reports && mkdir $(SANITIZED)/reports
	echo 'import os, sys; "SANITIZED_LIB" in os.environ and sys.path.insert(0, os.environ["SANITIZED_LIB"])' \
	> "$$(echo $(VENV)/lib/*/site-packages)/sanitized.pth"
	$(WITH_SANITIZERS) SANITIZED_LIB=$(SANITIZED)/lib \
	LD_PRELOAD=$$(clang -print-file-name=libclang_rt.asan-$$(uname -m).so) \
	ASAN_OPTIONS=detect_leaks=0:handle_segv=0:log_path=$(SANITIZED)/reports/asan \
	UBSAN_OPTIONS=print_stacktrace=1:log_path=$(SANITIZED)/reports/ubsan \
	$(PYTEST) -n 0 $(if $(filter tests,$(TESTS)),tests/recorder,$(TESTS)); \
	status=$$?; ! grep -r '' $(SANITIZED)/reports && exit $$status

# setup.py's own flags come last, so clang is told to replace them.
sanitized: $(VENV)/.build-tools
	@echo "==> Compiling with sanitizers, into $(SANITIZED)"
	@CC=clang LDSHARED='clang -shared' \
	CFLAGS='-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -fno-omit-frame-pointer $(SANITIZER_FLAGS)' \
	CCC_OVERRIDE_OPTIONS='# s/-O[23]/-O1/ s/-g0/-gline-tables-only/' \
	$(BIN)/python -W ignore setup.py -q build -b $(SANITIZED) --build-lib $(SANITIZED)/lib

install: $(VENV)/.installed $(addprefix $(VENV)/.extra-,$(subst $(COMMA), ,$(EXTRAS)))

clean:
	rm -rf .venv* node_modules build dist demo.reel src/*.egg-info
	find src -name '*.so' -delete

# Setting up. Each step leaves an empty file in the environment, whose time says when it was done.

# Runs pip with these arguments, and shows a line for each package. The file is made only if pip
# succeeds, which the status of a pipeline would not tell.
define pip_install
@rm -f $@; { $(PIP) $(1) && touch $@; } | grep --line-buffered -oE '^(Collecting [^ ]+|Installing collected packages)'; test -e $@
endef

$(BIN)/python:
	@echo "==> Making a virtual environment in $(VENV)"
	@$(PYTHON) -m venv $(VENV)

$(VENV)/.build-tools: pyproject.toml | $(BIN)/python
	@echo "==> Installing the build tools"
	$(call pip_install,$$($(BIN)/python .ci/requirements.py build))

$(VENV)/.compiled: setup.py $(NATIVE) $(VENV)/.build-tools
	@echo "==> Compiling the native files that have changed"
	@touch $@.new  # The time of the start, so that an edit made meanwhile counts as newer.
	@$(BIN)/python setup.py -q build_ext --inplace
	@mv $@.new $@

# pip runs setup.py too, which then finds everything compiled.
$(VENV)/.installed: pyproject.toml setup.py src/tracereel/_probe/boot/tracereel.pth | $(VENV)/.compiled
	@echo "==> Installing tracereel and its dependencies"
	$(call pip_install,--no-build-isolation --editable .)

$(VENV)/.extra-%: pyproject.toml | $(VENV)/.installed
	@echo "==> Installing the extra \"$*\""
	$(call pip_install,$$($(BIN)/python .ci/requirements.py $*))

# pandas is no requirement, so it is hidden even if the environment has it.
$(VENV)/.lowest: pyproject.toml .ci/requirements.py | $(VENV)/.installed
	@echo "==> Installing the lowest versions of the dependencies, into $(LOWEST)"
	@rm -rf $(LOWEST) && mkdir -p $(LOWEST)/rest
	@$(BIN)/python .ci/requirements.py lowest > $(LOWEST)/pins.txt
	@echo 'raise ModuleNotFoundError("pandas is hidden", name="pandas")' > $(LOWEST)/rest/pandas.py
	@$(PIP) --quiet --no-warn-conflicts --target $(LOWEST)/numpy $$(grep '^numpy=' $(LOWEST)/pins.txt)
	$(call pip_install,--no-warn-conflicts --target $(LOWEST)/rest $$(grep -v '^numpy=' $(LOWEST)/pins.txt))

node_modules/.package-lock.json: package-lock.json
	@echo "==> Installing the linters for JavaScript"
	@npm ci --silent --no-audit --no-fund
