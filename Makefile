# Unless PYTHON is given: the one in .python-version, or else any that is new enough.
PINNED := $(shell cat .python-version)
PYTHON ?= $(shell for python in python$(PINNED) python3 python3.15 python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: run demo test lint benchmark pins

run: .venv/run.ready
	$(BIN)/estimand serve $(ARGS)

demo: .venv/run.ready
	$(BIN)/estimand serve --demo $(ARGS)

# Tests on PostgreSQL skip unless TEST_POSTGRES is the URL of a database that they may fill.
test: .venv/test.ready
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: .venv/lint.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/peers.ready
	$(BIN)/python -m benchmarks $(ARGS)

# Needs uv. Add ARGS=--upgrade to move to newer versions.
PIN := uv pip compile pyproject.toml --quiet --universal --python-version $(PINNED) --no-header --no-annotate $(ARGS)
pins:
	$(PIN) -o requirements/run.txt
	$(PIN) --extra test -c requirements/run.txt -o requirements/test.txt
	$(PIN) --extra test --extra lint -c requirements/test.txt -o requirements/lint.txt
	$(PIN) --extra test --extra peers -c requirements/test.txt -o requirements/peers.txt

.venv/created: .python-version
	@test -n "$(PYTHON)" || { echo "Estimand needs Python 3.14 or later on PATH." >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv
	@touch $@

# Bytecode would take half of the install's time, so it is made while the filters compile.
.venv/%.ready: requirements/%.txt pyproject.toml .venv/created
	@echo "Installing the pinned packages of $< into .venv"
	@$(PIP) --no-deps --no-compile --requirement $<
	@$(PIP) --no-deps --editable .
	@$(BIN)/python -m compileall -q .venv/lib >/dev/null 2>&1 &
	@touch $@
