PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint reference dbt-check flights faults bench bench-diff scale measured-install

demo: .venv/.sandbox
	@$(BIN)/bqsync demo

test: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist loadgroup

# Every kill, stop and seed, of which `make test` takes a sample. TESTS=path chooses some.
faults: .venv/.dev
	ALL_FAULTS=1 $(BIN)/pytest -q -n 2 --dist loadgroup $(TESTS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

flights: .venv/.dev
	$(BIN)/pip install -q --no-deps --group flights
	$(BIN)/python benchmarks/flights.py $(if $(MONTH),--month $(MONTH))
	$(BIN)/python benchmarks/flights_by_script.py $(if $(MONTH),--month $(MONTH))

# ONLY=name runs one scenario, and SIZE=0.1 a tenth of the data.
CHOICE = $(if $(ONLY),--only $(ONLY)) $(if $(SIZE),--size $(SIZE))

# OTHER=path/to/bqsync adds a column for that install, and AT_ONCE=3 runs three scenarios together.
bench: .venv/.dev measured-install .venv-older/.installed $(if $(ONLY),,bench-diff)
	$(BIN)/python benchmarks/side_by_side.py --older .venv-older/bin/python $(CHOICE) \
		$(if $(OTHER),--other $(OTHER)) $(if $(AT_ONCE),--at-once $(AT_ONCE))

bench-diff: .venv/.dev measured-install .venv-data-diff/.installed
	$(BIN)/python benchmarks/row_diff.py --data-diff .venv-data-diff/bin/python $(if $(SIZE),--size $(SIZE))

# The latest dbt, which data-diff would take, downloads from GitHub while it installs.
.venv-data-diff/.installed:
	$(PYTHON) -m venv .venv-data-diff
	.venv-data-diff/bin/pip install -q "data-diff==0.11.2" "dbt-core<1.9" google-cloud-bigquery
	@touch $@

scale: .venv/.dev measured-install
	$(BIN)/python benchmarks/scale.py $(CHOICE)

# pip builds and installs a directory again each time.
measured-install:
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q .

# The older tool's command has our name, and it imports six without asking for it.
.venv-older/.installed:
	$(PYTHON) -m venv .venv-older
	.venv-older/bin/pip install -q "bqtools-json==1.0.13" "six>=1.16,<2"
	@touch $@

reference: .venv/.dev
	$(BIN)/python -m bqsync.cli.reference > docs/reference/cli.md
	$(BIN)/python -m bqsync.diagnosis.assumptions.reference > docs/reference/assumptions.md

# dbt has an environment of its own, since it would downgrade Google's clients in ours.
dbt-check: .venv/.dev .venv-dbt/bin/dbt
	DBT_PYTHON=.venv-dbt/bin/python $(BIN)/pytest -q tests/cli/dbt

.venv-dbt/bin/dbt:
	$(PYTHON) -m venv .venv-dbt
	.venv-dbt/bin/pip install -q "dbt-core>=1.11,<1.12" "dbt-bigquery>=1.11,<1.12"

$(BIN)/pip:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "pip>=25.1"

# One marker file per extra, so that a changed pyproject.toml installs again.
.venv/.sandbox .venv/.dev: .venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[$*]"
	@touch $@
