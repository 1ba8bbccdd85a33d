PYTHON ?= python3
BIN := .venv/bin
# The version that is tested. Installed first, it lets a pip index with CPU builds supply one.
TORCH ?= torch==2.13.0
# The folder of the DASE split, for one table of `make bench`.
SPLITS ?=

.PHONY: setup demo test test-all lint bench

setup: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$(TORCH)"
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/hsiscale demo

test: setup
	$(BIN)/python -m pytest -m "not slow" --numprocesses 2 --dist loadfile

test-all: test
	$(BIN)/python -m pytest -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.speed --height 7680 --width 4608 --only default,one
	$(BIN)/python -m benchmarks.wide
	$(BIN)/python -m benchmarks.answers
	$(BIN)/python -m benchmarks.training $(SPLITS)
	$(BIN)/python -m benchmarks.nights
	$(BIN)/python -m benchmarks.buckets
