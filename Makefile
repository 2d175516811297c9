PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
OTHER_TABLES := overheads gradients trainium arrays models

.PHONY: run test test-slow fuzz lint bench docs check-install

run: .venv/.core
	$(BIN)/sure-opt examples/conv2d.sure --verify-uniform --lower-to-affine
	$(BIN)/sure-run examples/conv2d.sure

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow'

test-slow: .venv/.slow
	$(BIN)/pytest -n 2 --dist worksteal -m slow

fuzz: .venv/.slow
	PYTHONPATH=test $(BIN)/python -m fuzz $(ARGS)

lint: .venv/.slow
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p sure_ir

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)
	$(if $(ARGS),,set -e; for table in $(OTHER_TABLES); do $(BIN)/python -m benchmarks.$$table; done)

docs: .venv/.core
	$(BIN)/python docs/generate.py

check-install:
	PYTHON=$(PYTHON) bash .ci/check-install

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# A stamp for each set of dependencies, so that running an example does not install what the benchmarks need.
.venv/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.dev .venv/.slow .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@ .venv/.core
