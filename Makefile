PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo quick test providers lint bench notebooks

demo: $(VENV)/.demo
	$(BIN)/tiered-cache demo $(ARGS)

quick: $(VENV)/.test
	$(BIN)/pytest -q -n 2 -m "not slow" $(ARGS)

test: $(VENV)/.test $(VENV)/.model
	$(BIN)/pytest -q -n 2 $(ARGS)

# The providers' packages are large and pin each other, so they get a venv of their own.
providers:
	$(MAKE) VENV=$(VENV)/providers $(VENV)/providers/.providers
	$(VENV)/providers/bin/pytest -q tests/providers $(ARGS)

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(ARGS)

notebooks: $(VENV)/.notebooks $(VENV)/.model
	$(BIN)/pytest -q --nbmake notebooks $(ARGS)

# Offline, the tests that need the embedding model skip and say so.
$(VENV)/.model: | $(VENV)/.test
	-$(BIN)/python -m tiered_cache.semantic && touch $@

$(VENV)/.pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q "pip>=25.1"
	touch $@

$(VENV)/.demo: pyproject.toml $(VENV)/.pip
	$(BIN)/pip install -q -e ".[langchain,llamaindex,redis,gcs]"
	touch $@

# One dependency group of pyproject.toml, on top of every extra.
$(VENV)/.%: pyproject.toml $(VENV)/.pip
	$(BIN)/pip install -q -e ".[all]" --group $*
	touch $@
