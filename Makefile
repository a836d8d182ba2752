PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BENCH_VENV ?= .venv-bench

# The tests and benchmarks start many processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test long-test quick lint docs bench

demo: $(VENV)/demo-ready
	$(BIN)/python workflows/demo.py

test: $(VENV)/ready
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not long"

long-test: $(VENV)/ready
	$(BIN)/pytest -n 2 --dist loadfile -m long

quick: $(VENV)/ready
	$(BIN)/pytest -n 2 --dist loadfile -m "not (slow or long)"

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Any warning, such as that of a broken link, is an error.
docs: $(VENV)/ready
	rm -rf build/site docs/reference/_generated
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/site

# For example: make bench ARGS="--scale 0.02 --workloads 'dense-*'"
bench: $(BENCH_VENV)/ready
	@$(BENCH_VENV)/bin/python -m benchmarks $(ARGS)

# The package and the manual's tables, without the tools that only tests and notebooks need.
$(VENV)/demo-ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --editable '.[demo]'
	touch $@

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev,docs,s3]'
	touch $@

# The peers have an environment of their own, so that their pins cannot change what is tested.
$(BENCH_VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(BENCH_VENV)
	$(BENCH_VENV)/bin/pip install --quiet --editable '.[bench]'
	touch $@
