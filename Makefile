PYTHON ?= python3
WORKERS ?= auto
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: test lint demo bench

test: $(INSTALLED)
	$(BIN)/pytest -n $(WORKERS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(INSTALLED)
	@$(BIN)/python examples/demo.py

bench:
	@PYTHON=$(PYTHON) benchmarks/run

$(INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[dev]'
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	    echo "jobd needs Python 3.11 or newer, and $(PYTHON) is older or missing." >&2; \
	    echo "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || { \
	    echo "$(PYTHON) cannot make a virtual environment." >&2; \
	    echo "On Debian or Ubuntu: sudo apt-get install python3-venv" >&2; exit 1; }
	$(PYTHON) -m venv .venv
