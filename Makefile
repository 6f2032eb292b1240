PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint flights faults bench

demo: .venv/.sandbox
	@$(BIN)/bqsync demo

test: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist loadgroup

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "pip>=25.1"

# One marker file per extra, so that a changed pyproject.toml installs again.
.venv/.sandbox .venv/.dev: .venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[$*]"
	@touch $@
