# `make demo` and `make test` do all their own set-up, in .venv.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

C_FILES := $(shell find csrc tests -name '*.[ch]')
C_SOURCES := $(filter csrc/%.c,$(C_FILES))
BUILD_INPUTS := pyproject.toml setup.py $(filter csrc/%,$(C_FILES))
INTEGRATION_TOOLS := torch==2.13.0 transformers expecttest jax 'dask[array]' distributed ipykernel nbclient build \
	setuptools ziglang==0.17.1
LINTERS := ruff==0.17.8 mypy==2.5.0 clang-format==23.1.5 clang-tidy==23.1.7
DOC_TOOLS := mkdocs==1.6.1 mkdocs-material==9.8.3 mkdocstrings==1.0.8 mkdocstrings-python==2.0.12
# PyPI's actionlint only downloads it, so one that is not on PATH comes from conda-forge.
ACTIONLINT := $(or $(shell command -v actionlint),$(VENV)/actionlint/bin/actionlint)
INCLUDES = $(shell $(BIN)/python -c 'import numpy, sysconfig; \
	print("-isystem", numpy.get_include(), "-isystem", sysconfig.get_path("include"))')
C_FLAGS = -std=c11 -D_GNU_SOURCE -Icsrc $(INCLUDES)
EACH_C_SOURCE = printf '%s\n' $(C_SOURCES) | xargs -n 1 -P "$$(getconf _NPROCESSORS_ONLN)"
BUILD_CORE = $(PYTHON) setup.py --quiet build_ext --inplace

.PHONY: demo test test-all test-integration sanitize lint format docs gpu-check clean

demo: $(VENV)/built
	$(BIN)/python examples/demo.py

test: $(VENV)/test-tools
	$(BIN)/python -m pytest -q -n auto

test-all: test test-integration

# With PyTorch, JAX, Dask and Jupyter, a wheel in an empty environment, and a build for macOS.
test-integration: $(VENV)/integration-tools
	$(BIN)/python -m pytest -q -n auto --dist loadfile --no-loadscope-reorder tests/integration

sanitize: $(VENV)/test-tools
	$(MAKE) -f tests/fuzz/Makefile sanitize PYTHON=$(BIN)/python

lint: $(VENV)/linters $(ACTIONLINT)
	$(ACTIONLINT) .github/workflows/*.yml
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	@$(EACH_C_SOURCE) $(CC) $(C_FLAGS) -O2 -Wall -Wextra -Werror -c -o /dev/null
	@$(EACH_C_SOURCE) sh -c '$(BIN)/clang-tidy --quiet "$$0" -- $(C_FLAGS) -fno-caret-diagnostics'

format: $(VENV)/linters
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	@$(BIN)/clang-format -i $(C_FILES)

# The manual, in build/site. Any warning, such as a broken link, fails it.
docs: $(VENV)/doc-tools
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# For a machine with a GPU and perhaps no network, so it installs nothing. $(PYTHON) needs
# Tilewright's dependencies, the `test` extra's, setuptools, PyTorch and Triton. PARTS="doctor ptx"
# runs only those.
gpu-check: export PYTHONPATH := $(CURDIR)/python:$(PYTHONPATH)
gpu-check: export PYTHONUNBUFFERED := 1
gpu-check: export TILEWRIGHT_CACHE_DIR := $(CURDIR)/build/cache
gpu-check: export XLA_PYTHON_CLIENT_PREALLOCATE := false
gpu-check:
	$(BUILD_CORE)
	$(PYTHON) tests/gpu_check.py $(PARTS)

clean:
	rm -rf $(VENV) build python/*.egg-info python/tilewright/*.so

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/built: $(BUILD_INPUTS) | $(VENV)/pyvenv.cfg
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/test-tools: $(BUILD_INPUTS) | $(VENV)/pyvenv.cfg
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@ $(VENV)/built

$(VENV)/integration-tools: Makefile $(VENV)/test-tools
	$(BIN)/pip install --quiet --no-compile $(INTEGRATION_TOOLS)
	touch $@

# mkdocstrings lays out signatures with ruff.
$(VENV)/doc-tools: Makefile | $(VENV)/built
	$(BIN)/pip install --quiet $(DOC_TOOLS) $(filter ruff%,$(LINTERS))
	touch $@

$(VENV)/linters: Makefile | $(VENV)/built
	$(BIN)/pip install --quiet $(LINTERS)
	touch $@

$(VENV)/actionlint/bin/actionlint: | $(VENV)/pyvenv.cfg
	@command -v micromamba >/dev/null || { echo "Install actionlint, or micromamba"; exit 1; }
	micromamba create --quiet --yes --prefix $(CURDIR)/$(VENV)/actionlint -c conda-forge actionlint=1.7.12
