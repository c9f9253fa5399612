# Each target sets up what it needs in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
EXAMPLE := src/betahat/data/penguins.csv

.PHONY: demo test test-oldest lint check-kernels bench

demo: .venv/.has-base
	$(BIN)/betahat fit "body_mass_g ~ flipper_length_mm + species + sex" $(EXAMPLE)

test: .venv/.has-test
	$(BIN)/python -m pytest -q $(ARGS)

# The tests beside the oldest libraries that betahat allows, in an environment of their own.
test-oldest: .venv/oldest/.has-test
	.venv/oldest/bin/python -m pytest -q $(ARGS)

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-cache

# The kernels with every index checked, as two other x86 processors would run them. The first needs only AVX2:
# betahat sees AVX-512 among the features and lays out wide registers, while LLVM obeys the later flag and splits them.
KERNEL_TESTS ?= tests/linalg tests/estimate/test_accuracy.py tests/absorb tests/models/many tests/inference/sandwich/test_covariances.py
CHECKED := NUMBA_BOUNDSCHECK=1 NUMBA_CPU_NAME=x86-64
check-kernels: .venv/.has-test
	$(CHECKED) NUMBA_CPU_FEATURES=+avx2,+fma,+avx512f,-avx512f $(BIN)/python -m pytest -q $(KERNEL_TESTS)
	$(CHECKED) NUMBA_CPU_FEATURES=-avx,-fma $(BIN)/python -m pytest -q $(KERNEL_TESTS)

# For example: make bench ARGS="tall fe1 --scale 0.1"
bench: .venv/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/oldest/.has-test: pyproject.toml .ci/oldest.txt
	$(PYTHON) -m venv .venv/oldest
	.venv/oldest/bin/python -m pip install --quiet --disable-pip-version-check -r .ci/oldest.txt --editable ".[test]"
	@touch $@

# Installs the package with one extra ("base" is none), and again whenever the dependencies may have changed.
.venv/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".$(filter-out [base],[$*])"
	@touch $@
