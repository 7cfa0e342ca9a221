PYTHON ?= python3
SECONDS ?= 1800
SEED ?= 0
TESTS ?= not slow
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test test-all lint fuzz faults mutants bench arm

## Optimise examples/gemm.c, test the result, and print the speed-up.
demo: $(READY)
	@mkdir -p build
	$(BIN)/loopwright opt examples/gemm.c -o build/gemm.c
	$(BIN)/loopwright test examples/gemm.c --against build/gemm.c
	$(BIN)/loopwright bench examples/gemm.c

## Everything that has to pass before a change goes in.
## Many tests start a process, which would compile the source again under PYTHONDONTWRITEBYTECODE.
## They fork and compile often, and malloc's huge pages spare them some page faults.
test: lint
	$(BIN)/python -m compileall -q src benchmarks
	GLIBC_TUNABLES=glibc.malloc.hugetlb=1 $(BIN)/pytest -n 2 --dist worksteal -m '$(TESTS)'

## Those and the slow ones, which would take CI past 10 minutes.
test-all: TESTS :=
test-all: test

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

## A long campaign on every core. SEED picks another.
fuzz: $(READY)
	$(BIN)/loopwright fuzz --seconds $(SECONDS) --seed $(SEED)

## Plant each fault of tests/fuzz/faults.py in a copy of the source, and see the fuzzer find it.
faults: $(READY)
	$(BIN)/python tests/fuzz/faults.py

## Spoil right rewrites, and hold `loopwright prove` against an oracle.
mutants: $(READY)
	$(BIN)/python -m tests.prover.mutants

## Loopwright against its peers, against OpenBLAS, and against plain C at every shape.
## Tables, JSON and charts go to build/bench.
bench: $(READY)
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks suite
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks sweep
	$(BIN)/python -m benchmarks shapes

## The benchmark's kernels on AArch64, under qemu, for results only.
arm: $(READY)
	$(BIN)/python -m benchmarks arm --fp strict --fp fast

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
