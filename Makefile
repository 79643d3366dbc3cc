PYTHON ?= python3
# Most tests wait rather than compute. Each worker may start clusters of its own, hence the limit.
WORKERS ?= $(shell cores=$$(nproc); echo $$((cores < 4 ? 2 * cores : 8)))
# With "dev,workflows", the tests that need Snakemake run too.
EXTRAS ?= dev
BIN := .venv/bin
INSTALLED := .venv/.installed-$(EXTRAS)

# A real daemon, frame, runners and command line, but no cluster, browser or systemd.
QUICK := tests/wire tests/state tests/daemon/test_api.py tests/cli/test_run.py \
    tests/cli/test_looking.py tests/cli/test_usage.py tests/jobdirs/test_frame.py \
    tests/jobdirs/test_watch.py tests/drivers/local/test_ending.py \
    tests/drivers/slurm/test_options.py tests/web/test_server.py

.PHONY: test soak quick lint demo bench

test: $(INSTALLED)
	$(BIN)/pytest -n $(WORKERS) --dist worksteal

# The long fault matrices.
soak: $(INSTALLED)
	$(BIN)/pytest -n $(WORKERS) -m soak

quick: $(INSTALLED)
	$(BIN)/pytest -n $(WORKERS) $(QUICK)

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
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[$(EXTRAS)]'
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	    echo "jobd needs Python 3.11 or newer, and $(PYTHON) is older or missing." >&2; \
	    echo "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || { \
	    echo "$(PYTHON) cannot make a virtual environment." >&2; \
	    echo "On Debian or Ubuntu: sudo apt-get install python3-venv" >&2; exit 1; }
	$(PYTHON) -m venv .venv
