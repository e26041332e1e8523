# `make demo` and `make test` set up .venv by themselves. To use an environment of your own: make test RUN=python
PYTHON ?= python3
RUN ?= .venv/bin/python

# JAX's CUDA 13 wheels need driver 580 or later. With no driver, JAX is installed for the CPU alone.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | sed -n '1s/^\([0-9][0-9]*\)\..*/\1/p')
CUDA := $(if $(DRIVER),$(shell test $(DRIVER) -ge 580 && echo cuda13 || echo cuda12))
installed = $(if $(filter .venv/bin/python,$(RUN)),.venv/installed-$(1)$(CUDA:%=-%))
comma := ,

# Few of the installed modules are ever imported, so Python compiles each when it is, and must keep the result.
INSTALL := .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --editable
unexport PYTHONDONTWRITEBYTECODE

# The tests that depend on the version of JAX or Python: calls, jaxprs, names and lines from bytecode, and a matmul.
QUICK := tests/runtime tests/released
QUICK += tests/language/test_elementwise.py
QUICK += tests/reports/test_content.py
QUICK += tests/test_examples.py::test_demo
QUICK += tests/tools/test_profiler.py tests/tools/test_tuning_records.py tests/blocks/test_errors.py

.PHONY: api demo test test-blackwell test-newest lint wheel-check install-check

demo: $(call installed,base)
	$(RUN) -m mosaicgpu demo

test: $(call installed,dev)
	$(RUN) -m pytest -q -n auto --maxprocesses 8

# On a Blackwell card these run there. Anywhere else they are simulated.
test-blackwell: $(call installed,dev)
	$(RUN) -m pytest -q -n auto --maxprocesses 8 -m blackwell

# With the latest Python that is installed, or with NEWEST_PYTHON. It runs on the CPU.
test-newest:
	$(PYTHON) .ci/newest_venv.py .venv-newest $(NEWEST_PYTHON)
	@.venv-newest/bin/python -c 'import jax, platform; print(f"Python {platform.python_version()}, JAX {jax.__version__}")'
	.venv-newest/bin/python -m pytest -q $(QUICK)

lint: $(call installed,dev)
	$(RUN) -m ruff check
	$(RUN) -m ruff format --check
	$(RUN) -m mypy
	$(RUN) -c 'from importlinter.cli import lint_imports_command as lint; lint()'

# Records additions to the public API, and writes docs/api.md. It refuses a change that would break a caller.
api: $(call installed,dev)
	$(RUN) -m tests.released.record

# Builds a wheel, and runs the demo from it outside the checkout.
wheel-check: $(call installed,dev)
	python="$$($(RUN) -c 'import sys; print(sys.executable)')" && folder="$$(mktemp -d)" && trap 'rm -rf "$$folder"' EXIT && \
	"$$python" -m build --outdir "$$folder" >/dev/null && cd "$$folder" && \
	"$$python" -m pip install --quiet --no-deps --target . ./*.whl && "$$python" -m mosaicgpu demo

# Before a release: installs the last commit in new environments, from a wheel and from git, and runs it.
install-check:
	$(PYTHON) .ci/newest_venv.py .venv-newest $(NEWEST_PYTHON)
	$(PYTHON) .ci/check_installs.py .venv-newest/bin/python

.venv/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mosaicgpu needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/installed-base$(CUDA:%=-%): pyproject.toml | .venv/bin/python
	$(INSTALL) '.$(CUDA:%=[%])'
	touch $@

.venv/installed-dev$(CUDA:%=-%): pyproject.toml | .venv/bin/python
	$(INSTALL) '.[dev$(CUDA:%=$(comma)%)]'
	touch $@
