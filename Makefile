PYTHON ?= python3
VENV ?= .venv
CONFIG ?= policies.yaml
# Tests often wait for other processes, so three workers keep two cores busy.
WORKERS ?= 3
BIN := $(VENV)/bin

.PHONY: run demo test lint bench soak bursts accuracy chaos fuzz lock

run: $(VENV)/.run
	@exec $(BIN)/toolmend serve --config $(CONFIG) $(if $(UPSTREAM),--upstream '$(UPSTREAM)') $(ARGS)

demo: $(VENV)/.run
	@$(BIN)/toolmend demo $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.dev
	$(BIN)/python -m tests.trials.bench $(ARGS)
	$(BIN)/python -m tests.trials.bench_tools
	$(BIN)/python -m tests.trials.bench_mcp
	$(BIN)/python -m tests.trials.bench_stdio
	$(BIN)/python -m tests.trials.bench_writes
	$(BIN)/python -m tests.trials.bench_locks
	$(BIN)/python -m tests.trials.bench_status
	$(BIN)/python -m tests.trials.bench_hostile

soak bursts accuracy chaos: $(VENV)/.dev
	$(BIN)/python -m tests.trials.$@ $(ARGS)

fuzz: $(VENV)/.dev
	$(BIN)/pip install --quiet atheris==3.0.0
	$(BIN)/python -m tests.trials.fuzz $(ARGS)

lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml -o requirements.txt
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml \
		--all-extras --constraint requirements.txt -o requirements-dev.txt

$(VENV)/.run: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "toolmend needs Python 3.11 or later: make PYTHON=python3.11")'
	@echo "Installing into $(VENV)"
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.txt --editable .
	@touch $@

$(VENV)/.dev: $(VENV)/.run requirements-dev.txt
	@$(BIN)/pip install --quiet --disable-pip-version-check --requirement requirements-dev.txt
	@touch $@
