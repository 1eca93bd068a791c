PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test quick lint bounds faults upgrade bench papers

demo: $(VENV)/.product
	$(BIN)/streamdbn demo

test: $(VENV)/.dev
	$(BIN)/pytest

quick: $(VENV)/.dev
	$(BIN)/pytest -m "not slow"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every dependency at its lower bound, which has wheels for Python 3.11. Then: would it install on other platforms?
BOUNDS = build/bounds
BOUNDS_TESTS = tests/cli/test_commands.py tests/cli/test_plot.py tests/test_environment.py tests/codecs/test_avro.py \
	tests/files/test_histories.py tests/notify/test_parts.py
bounds: $(VENV)/.dev
	$(BIN)/uv venv --quiet --clear --no-python-downloads --python 3.11 $(BOUNDS)
	$(BIN)/uv pip install --quiet --python $(BOUNDS) --resolution lowest-direct --editable '.[agrum,registry]'
	$(BIN)/uv pip install --quiet --python $(BOUNDS) pytest pytest-timeout xlsxwriter
	NUMBA_CACHE_DIR=$(BOUNDS)/numba $(BOUNDS)/bin/pytest --quiet -k "not real_kafka" $(BOUNDS_TESTS)
	for python in 3.11 3.12 3.13; do for platform in linux windows; do \
		$(BIN)/uv pip compile --quiet --python-version $$python --python-platform $$platform --only-binary :all: \
			--extra agrum --extra registry pyproject.toml > /dev/null || exit; \
	done; done

faults: $(VENV)/.dev
	$(BIN)/python -m tests.support.faults 200

upgrade: $(VENV)/.dev
	$(BIN)/python -m tests.support.rolling $(FROM)

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ONLY)

papers: $(VENV)/.bench
	$(BIN)/python -m benchmarks papers

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "streamdbn needs Python 3.11 or later. Set PYTHON.")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
