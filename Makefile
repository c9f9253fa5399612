# Each target sets up what it needs in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
EXAMPLE := src/betahat/data/penguins.csv

.PHONY: demo test lint bench

demo: .venv/.has-base
	$(BIN)/betahat fit "body_mass_g ~ flipper_length_mm + species + sex" $(EXAMPLE)

test: .venv/.has-test
	$(BIN)/python -m pytest -q $(ARGS)

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-cache

# For example: make bench ARGS="tall fe1 --scale 0.1"
bench: .venv/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Installs the package with one extra ("base" is none), and again whenever the dependencies may have changed.
.venv/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".$(filter-out [base],[$*])"
	@touch $@
