PYTHON ?= python3
BIN := .venv/bin
# The committed snapshots are this version's.
TORCH := torch==2.13.0

.PHONY: demo test lint matrix

demo: .venv/.demo
	$(BIN)/python examples/demo.py

test: .venv/.test
	$(BIN)/python -m pytest --torchtrace -n 2 --dist worksteal

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

matrix: .venv/.test
	$(BIN)/nox

.venv/.demo: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(TORCH)
	$(BIN)/python -m pip install --quiet $(TORCH) numpy --editable .
	touch $@

.venv/.test: .venv/.demo
	$(BIN)/python -m pip install --quiet $(TORCH) --editable '.[test,dev,triton]'
	touch $@
