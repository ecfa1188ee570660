PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Without cached bytecode, every process that a test starts compiles all that it imports.
unexport PYTHONDONTWRITEBYTECODE

# A strict editable install links each file, so a new file needs a new install.
SOURCES := $(shell find runtime actors supervisors -type f -not -name '*.pyc' | sort | cksum | cut -d' ' -f1)
INSTALL := $(BIN)/uv pip install -q --python $(BIN)/python --config-settings editable_mode=strict
INSTALLED := $(VENV)/installed-$(SOURCES)

# A real MCP server for the tests. Without npm it is left out, and its tests are skipped.
EVERYTHING := @modelcontextprotocol/server-everything@2026.8.31
NODE_SERVERS := $(if $(shell command -v npm),.venv-node/installed-$(notdir $(EVERYTHING)))

.PHONY: demo dev test lint package bench clean

demo: $(INSTALLED)
	@$(BIN)/heeler demo

dev: $(INSTALLED)-dev $(NODE_SERVERS)

test: dev
	$(BIN)/pytest $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

package: dev
	PYTHON=$(BIN)/python bash .ci/try-package

# ARGS: --only SECTION ..., --rounds N, or --from results.json. It writes to build/benchmarks/.
bench: .venv-bench/peers
	@rm -rf build/lib
	.venv-bench/bin/pip install -q --disable-pip-version-check --no-deps --force-reinstall .
	.venv-bench/bin/python -m benchmarks $(ARGS)

clean:
	rm -rf .venv* build dist *.egg-info

# uv, because with pip the first `make demo` spends most of its time installing.
$(BIN)/uv:
	@echo "Setting up $(VENV) ..."
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install -q --disable-pip-version-check uv

$(INSTALLED): pyproject.toml | $(BIN)/uv
	@rm -f $(VENV)/installed-*
	@$(INSTALL) --reinstall-package heeler -e .
	@touch $@

$(INSTALLED)-dev: pyproject.toml | $(BIN)/uv
	@rm -f $(VENV)/installed-*
	@$(INSTALL) --reinstall-package heeler -e '.[dev]'
	@touch $(INSTALLED) $@

.venv-node/installed-%:
	@npm install --prefix .venv-node --no-save --no-package-lock --no-audit --no-fund \
		--ignore-scripts --loglevel=error $(EVERYTHING)
	@touch $@

.venv-bench/peers: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q --disable-pip-version-check '.[cluster]' -r benchmarks/requirements.txt
	@touch $@
