# The first Python here that is 3.11 or later; override it with `make PYTHON=...`.
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# Many tests wait for servers, so three processes pay even on two cores.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder

BENCHMARKS := start openpbs ingest_scaling many_runs history_to_search queue_log_to_search queue_log_to_kafka \
	idle_producer large_queue consumer two_consumers index_bytes steady_load closing listing site flush_delay schedd_cost

.PHONY: demo test test-all test-host quick lint docs bench soak generated frozen constraints

demo: .venv/.product
	@$(BIN)/python -m examples.demo

test: .venv/.tools
	$(PYTEST) -m 'not repeat'

# Also the tests that repeat others on a further server.
test-all: .venv/.tools
	$(PYTEST)

# Everything that needs no server.
quick: .venv/.tools
	$(PYTEST) -m 'not slow'

# The playbooks, units and agent on an emulated Debian machine. It wants the CPU to itself.
test-host: .venv/.tools
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --verbose --exitfirst --durations=0 tests/host

lint: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports
	$(BIN)/pytest --quiet tests/test_structure.py

# The manual as a site, in dist/manual.
docs: .venv/.tools
	$(BIN)/mkdocs build --strict

# The figures in docs/internals/benchmarks.md, on an otherwise idle machine. `make bench BENCHMARKS=consumer` gives one.
bench: .venv/.tools
	@status=0; for name in $(BENCHMARKS); do \
		echo "== $$name"; PYTHONDONTWRITEBYTECODE= $(BIN)/python -m benchmarks.$$name || status=1; \
	done; exit $$status

# Jobs through Kafka and Elasticsearch while every part fails, and the figures for sizing. `make soak JOBS=20000` is less.
JOBS := 1000000
soak: .venv/.tools
	exec env PYTHONDONTWRITEBYTECODE= $(BIN)/python -m benchmarks.soak --jobs $(JOBS)

# After changing events, records, settings or help: Avro schemas, the reference pages, the dashboards, and samples of new formats.
generated: .venv/.tools
	$(BIN)/python -m scripts.generate
	TZ=UTC $(BIN)/python -m tests.support.released

# After a change that is meant to alter events or records: the results that tests/test_frozen_results.py expects.
frozen: .venv/.tools
	TZ=UTC $(BIN)/python -m tests.support.frozen

# Pins what is installed now.
constraints: .venv/.tools
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "jobledger needs Python 3.11 or later. Install it, or give PYTHON=..." >&2; exit 1; }
	@# Debian and Ubuntu leave venv's pip out of their Python.
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { apt-get update -q && apt-get install -y -q python3-venv; } \
		|| { echo "This Python cannot make a virtual environment. Install python3-venv." >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/.tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.product
