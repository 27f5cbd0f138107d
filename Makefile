# Every target sets up what it lacks. Afterwards $(VENV)/bin/python has the back end.

PYTHON     ?= python3
VENV       ?= .venv
BUILD      ?= build
JOBS       ?= $(shell nproc)
# For example -DNVF_WERROR=ON. CMake remembers an option until it is set again or `make clean` runs.
CMAKE_ARGS ?=
# For example -k softmax.
PYTEST_ARGS ?=
# Older versions run their checks on all of torch's headers, which takes minutes a file.
CLANG_TIDY ?= clang-tidy-22

python := $(abspath $(VENV))/bin/python
prepare_venv = $(PYTHON) scripts/prepare_venv.py $(VENV)
require = scripts/require_tools.sh
cpp_files = $(shell find csrc torch_integration tests examples -name '*.cpp' -o -name '*.h' -o -name '*.cuh')
run_ctest = cd $(1) && ctest --parallel $(JOBS) --output-on-failure --no-tests=error --progress

.PHONY: build demo test test-cpp test-python test-long test-sanitize lint lint-cpp lint-python format clean \
  configure lint-tools packages without-torch
.NOTPARALLEL:

build: configure backend/nvfuser_backend.egg-info/entry_points.txt
	cmake --build $(BUILD) --parallel $(JOBS) --target _C

demo: build
	$(python) examples/demo.py

test: test-cpp test-python

test-cpp:
	@$(require) googletest
	@$(MAKE) --no-print-directory configure
	cmake --build $(BUILD) --parallel $(JOBS) --target nvfuser_tests
	$(call run_ctest,$(BUILD))

# Each worker holds a torch and a CUDA context, so more than eight cost more than they save.
test-python: build
	@$(prepare_venv) test
	$(python) -m pytest --numprocesses $(JOBS) --maxprocesses 8 --dist worksteal $(PYTEST_ARGS)

test-long:
	NVFUSER_TEST_SEEDS=0:500,aliased:0:100,chain:0:20 NVFUSER_TEST_COMBINATIONS=0:60 NVFUSER_TEST_OPINFO=all \
	  $(MAKE) --no-print-directory test

test-sanitize:
	@$(require) compiler cmake googletest
	@scripts/configure.sh $(BUILD)/sanitize -DNVF_WITH_TORCH=OFF -DNVF_SANITIZE=ON $(CMAKE_ARGS)
	cmake --build $(BUILD)/sanitize --parallel $(JOBS) --target nvfuser_tests
	$(call run_ctest,$(BUILD)/sanitize)

lint: lint-python lint-cpp

lint-python:
	@$(prepare_venv) build lint
	$(python) -m ruff check
	$(python) -m ruff format --check
	$(python) -m mypy

# clang-tidy reads the build's compile commands and generated headers.
lint-cpp: lint-tools
	@clang-format --dry-run --Werror $(cpp_files)
	@$(MAKE) --no-print-directory build
	$(python) scripts/clang_tidy.py --binary $(CLANG_TIDY) --jobs $(JOBS) $(BUILD)

lint-tools:
	@$(require) googletest clang-format $(CLANG_TIDY)

format:
	@$(require) clang-format
	@$(prepare_venv) lint
	@clang-format -i $(cpp_files)
	$(python) -m ruff check --select I --fix --quiet
	$(python) -m ruff format

clean:
	rm -rf $(BUILD) dist backend/*.egg-info backend/nvfuser_backend/*.so backend/nvfuser_backend/_built_for.py \
	  .mypy_cache .pytest_cache .ruff_cache

# The two halves of a first `make test lint` that can run side by side.
packages:
	@$(prepare_venv) build test lint

without-torch:
	@$(require) compiler cmake googletest
	@scripts/configure.sh $(BUILD) -DNVF_WITH_TORCH=OFF -DNVF_BUILD_TESTS=ON $(CMAKE_ARGS)
	cmake --build $(BUILD) --parallel $(JOBS) --target nvfuser_tests

configure:
	@$(require) compiler cmake
	@$(prepare_venv) build
	@scripts/configure.sh $(BUILD) -DPython_EXECUTABLE=$(python) -DNVF_WITH_TORCH=ON \
	  -DNVF_BUILD_TESTS=$$($(require) --check googletest && echo ON || echo OFF) $(CMAKE_ARGS)

# The metadata through which torch.compile finds the back end by name.
backend/nvfuser_backend.egg-info/entry_points.txt: pyproject.toml
	$(python) -W ignore setup.py --quiet egg_info
