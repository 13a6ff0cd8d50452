PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin

.PHONY: demo test docs bench

demo: .venv/base-installed
	$(BIN)/foveal demo -o foveal-demo --overwrite

test: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

docs: .venv/base-installed
	$(BIN)/python docs/generate.py

bench: .venv/dev-installed
	$(BIN)/pip install --quiet -e ".[bench]"
	$(BIN)/python benchmarks/speed.py

.venv/python-$(PYTHON_VERSION):
	@$(PYTHON) -c "" 2>/dev/null || { \
	    echo "error: $(PYTHON) was not found. Install Python $(PYTHON_VERSION), or name its" \
	        "interpreter, as in: make $(MAKECMDGOALS) PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv
	@touch $@

.venv/base-installed: pyproject.toml .venv/python-$(PYTHON_VERSION)
	$(BIN)/pip install --quiet -e .
	@touch $@

.venv/dev-installed: pyproject.toml .venv/python-$(PYTHON_VERSION)
	$(BIN)/pip install --quiet -e ".[train,gis,heic,cluster,dev]"
	@touch $@ .venv/base-installed
