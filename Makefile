PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --constraint constraints.txt
# Tests often wait for a server, so three workers keep two cores busy.
PYTEST := $(BIN)/pytest --quiet --numprocesses 3 --dist loadfile --no-loadscope-reorder

# pip compiles nothing, so that only the modules in use are, and only once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint benchmark tools

# For example: make run ARGS="--from dump.json"
run: .venv/installed
	@$(BIN)/headroom serve $(ARGS)

# The second run repeats the database's tests on Postgres, but for some slow ones that are about something else.
test: .venv/installed-dev
	$(PYTEST)
	TEST_ON_POSTGRES=1 $(PYTEST) -m 'not any_database' tests/dashboard

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	HEADROOM_DATA_DIR=.venv/mypy-data $(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed
	$(BIN)/python -m benchmarks $(ARGS)

# Kubernetes' programs, etcd, Helm and Compose for the tests, which look in .tools/bin.
TOOLS := $(addprefix .tools/bin/,etcd kube-scheduler kubectl helm docker-compose)
tools:
	$(if $(filter-out $(wildcard $(TOOLS)),$(TOOLS)),micromamba $(if $(wildcard .tools/conda-meta),install,create) \
		--yes --quiet --prefix "$(CURDIR)/.tools" --override-channels --channel conda-forge \
		kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd kubernetes-helm docker-compose,@true)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing headroom into .venv…"
	@$(PIP) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/installed
