# `make run` and `make test` do all their own set-up, in .venv.

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --only-binary :all: -c constraints.txt
PYTHONS := python3 python3.14 python3.13 python3.12 python3.11
USABLE := import sys, ensurepip, venv; sys.exit(sys.version_info < (3, 11))

.PHONY: run test test-install surface lint docs constraints

run: .venv/core.stamp
	$(BIN)/postprint flownet run $(ARGS)

# The workers already fill the cores, so more threads would only wait for each other.
test: .venv/dev.stamp
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

test-install: .venv/dev.stamp
	OMP_NUM_THREADS=1 $(BIN)/pytest -m installation tests/test_installation.py $(ARGS)

# Records newly documented names, flags and JSON keys in tests/surface/, as promises.
surface: .venv/dev.stamp
	RECORD_SURFACE=1 $(BIN)/pytest tests/test_surface.py tests/test_verbs.py -k "stay" $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/docs.stamp
	$(BIN)/python docs/generate.py
	$(BIN)/zensical build --clean --strict

# Needs uv. torch is held at a release for which a small CPU wheel exists.
constraints:
	echo "torch==2.13.0" | uv pip compile pyproject.toml --extra dev --extra docs --constraints - \
		--universal --python-version 3.11 --no-header --no-annotate --quiet -o constraints.txt

# Each candidate is run, not just looked up: a pyenv shim can exist and still fail.
.venv/pyvenv.cfg:
	@for python in $(PYTHONS); do \
		if $$python -c '$(USABLE)' 2>/dev/null; then exec $$python -m venv .venv; fi; \
	done; \
	echo "error: postprint needs Python 3.11 or newer, with its venv module." >&2; \
	echo "On Debian or Ubuntu: apt install python3-venv" >&2; \
	exit 3

.venv/core.stamp: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	@echo "Installing postprint into .venv (about a minute)" >&2
	@$(INSTALL) -e .
	@touch $@

.venv/%.stamp: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	@echo "Installing postprint[$*] into .venv (a few minutes)" >&2
	@$(INSTALL) -e ".[$*]"
	@touch $@ .venv/core.stamp
