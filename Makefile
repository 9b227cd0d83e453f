PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-vm chaos bench lint

demo: $(VENV)/.base
	@$(BIN)/mpsd demo

test: $(VENV)/.dev
	integration/fetch-nvidia
	$(BIN)/pytest -n 2

# The first run builds the guest's image, which takes root.
test-vm: $(VENV)/.dev
	integration/fetch-nvidia
	$(BIN)/pytest -m vm integration/vm

chaos: $(VENV)/.dev
	integration/fetch-nvidia
	$(BIN)/pytest -m chaos --capture=no integration/faults

# Measures a real install: byte-compiled, not editable, with no development tools beside it.
# For a part of it: make bench BENCH_FLAGS="--rows ready killed --rounds 5"
bench: $(VENV)/.dev
	@integration/fetch-nvidia >&2
	@test -d .cache/bench || $(PYTHON) -m venv .cache/bench
	@.cache/bench/bin/pip install --quiet --disable-pip-version-check . >&2
	@$(BIN)/python -m benchmarks --bin .cache/bench/bin $(BENCH_FLAGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
