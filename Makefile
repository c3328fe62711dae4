PYTHON ?= python3
BIN := .venv/bin
INSTALL = $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST = $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow test-databases lint docs wheel lowest benchmarks experiments

demo: .venv/has-fairmap
	$(BIN)/fairmap demo --output build/demo --force

test: .venv/has-dev
	$(PYTEST) -m 'not slow and not server' $(ARGS)

test-slow: .venv/has-dev
	$(PYTEST) -m slow

# Runs the exported queries on PostgreSQL and MariaDB servers, which the tests start on 127.0.0.1.
test-databases: .venv/has-dev
	ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || command -v initdb >/dev/null || \
	{ apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq postgresql; } >/dev/null
	test -x /usr/sbin/mariadbd || command -v mariadbd >/dev/null || \
	{ apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq mariadb-server-core; } >/dev/null
	$(BIN)/pytest -m server tests/storage

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Builds the manual into build/site, where index.html opens without a server. A broken link is an error.
docs: .venv/has-docs
	$(BIN)/mkdocs build --strict

# Builds the wheel, and runs the demo from it in a fresh environment outside the checkout.
wheel: .venv/has-fairmap
	rm -rf dist && $(BIN)/pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir dist .
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; $(PYTHON) -m venv "$$folder"; \
	"$$folder/bin/pip" install --quiet --disable-pip-version-check --no-compile --constraint constraints.txt dist/*.whl; \
	cd "$$folder" && bin/fairmap demo

# Installs the lowest version that pyproject.toml allows of each dependency, and tries the main paths there.
lowest:
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; $(PYTHON) -m venv "$$folder"; \
	sed -n '/^dependencies/,/^]/s/ *"\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml >"$$folder/lowest.txt"; \
	"$$folder/bin/pip" install --quiet --disable-pip-version-check --no-compile --constraint "$$folder/lowest.txt" . pytest; \
	"$$folder/bin/pytest" --quiet --disable-warnings -o filterwarnings= tests/test_smoke.py

# error-parity asks for an old NumPy, but works with ours. Its dependencies are in the extra `peers`.
benchmarks: .venv/has-peers
	$(INSTALL) --no-deps error-parity==0.3.12
	$(BIN)/python -m benchmarks $(ARGS)

experiments: .venv/has-fairmap
	$(BIN)/python -m experiments $(ARGS)

.venv/has-fairmap: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/has-%: .venv/has-fairmap
	$(INSTALL) --editable '.[$*]'
	touch $@
