PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-jax lint install

demo: .venv/installed
	$(BIN)/lhsim compare suite --baseline xla-before-a2a

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

# With real XLA, in an environment for each release: make test-jax JAX=0.11.2
test-jax: .venv/installed-dev
	.ci/test-jax $(JAX)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	$(BIN)/python -m compileall -q simulator
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	$(BIN)/python -m compileall -q simulator
	touch $@ .venv/installed
