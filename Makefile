PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint docs bench install

demo: $(READY)
	$(BIN)/relay demo

test: $(READY)
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python docs/generate.py

bench: $(READY)
	$(BIN)/python -m pip install -e '.[bench]'
	$(BIN)/python -m pip install --no-deps multigrid==0.1.0  # its pygame would overwrite pygame-ce
	$(BIN)/python -m benchmarks

install: $(READY)

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed; set PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --no-compile -e '.[dev]'
	$(BIN)/python -m compileall -qq -j0 .venv/lib || true  # on every core; some files are for a newer Python
	touch $@
