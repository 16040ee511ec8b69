PYTHON ?= python3
VENV ?= .venv
FLOORS ?= .venv-floors
# TORCH=cpu skips the CUDA wheels, and TORCH=auto takes the build that the driver can run.
TORCH ?=
BIN := $(VENV)/bin

# Nothing is compiled ahead: Python compiles the few modules that are used, and keeps them.
unexport PYTHONDONTWRITEBYTECODE

uv = $(1)/bin/uv pip install --python $(1) $(if $(TORCH),--torch-backend $(TORCH))
# uv does not read pip's settings, so behind a mirror it may reach no index.
install = $(call uv,$(VENV)) $(1) || $(BIN)/python -m pip install --no-compile $(1)

.PHONY: demo test test-floors lint docs bench install

demo: $(VENV)/.ready
	$(BIN)/relay demo

install: $(VENV)/.dev

test: install
	$(BIN)/pytest -q -n 2 --dist loadfile $(TESTS)

test-floors: $(FLOORS)/bin/uv
	$(call uv,$(FLOORS)) --resolution lowest-direct -e .
	$(FLOORS)/bin/uv pip freeze --python $(FLOORS) --exclude-editable > $(FLOORS)/floors.txt
	$(call uv,$(FLOORS)) --constraints $(FLOORS)/floors.txt -e '.[dev]'
	$(FLOORS)/bin/pytest -q -n 2 --dist loadfile $(TESTS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/generate.py

bench: install
	$(call install,-e '.[bench]')
	$(call install,--no-deps multigrid==0.1.0)  # its pygame would overwrite pygame-ce
	$(BIN)/python -m benchmarks

$(VENV)/.ready: pyproject.toml | $(BIN)/uv
	$(call install,-e .)
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/uv
	$(call install,-e '.[dev]')
	touch $@ $(VENV)/.ready

$(BIN)/uv $(FLOORS)/bin/uv: %/bin/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed; set PYTHON=...")'
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet uv
