# The front door. Each part of the project keeps its own rules in a .mk file beside its code.

# Downloads, the Python environment and the peers' builds outlive `make clean` here.
CACHE ?= $(HOME)/.cache/lowgemm
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CMAKE_FLAGS ?=
VENV := $(CACHE)/venv
PYTHON := $(VENV)/bin/python

export ORT_DISABLE_TELEMETRY := 1
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
# With ccache installed, every checkout and build folder shares its objects.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1
export CMAKE_C_COMPILER_LAUNCHER = $(shell command -v ccache)
export CMAKE_CXX_COMPILER_LAUNCHER = $(CMAKE_C_COMPILER_LAUNCHER)
MAKEFLAGS += --no-print-directory

# $(call cmake_build,FOLDER,OPTIONS)
cmake_build = cmake -S . -B $(1) --log-level=NOTICE $(CMAKE_FLAGS) $(2) && cmake --build $(1)

.PHONY: all run test clean packages venv
.NOTPARALLEL:

all:
	$(call cmake_build,build)

run: all
	build/lowgemm bench --quick

# Each part adds its Debian packages to PACKAGES and its targets to TESTS.
PACKAGES := ccache
TESTS :=
-include tests/lint.mk tests/c/rules.mk python/rules.mk tests/platforms/rules.mk
-include plugins/llama.cpp/rules.mk plugins/onnxruntime/rules.mk tests/install/rules.mk bench/rules.mk

# These have build folders of their own, so they run beside the rest. Their output comes last.
SIDE_TESTS := lint test-asan test-tsan
test: packages venv onnxruntime-headers llama-host
	@$(MAKE) $(SIDE_TESTS) >build/side-tests.log 2>&1 & side=$$!; \
	    $(MAKE) $(filter-out $(SIDE_TESTS),$(TESTS)); main=$$?; \
	    wait $$side; side=$$?; cat build/side-tests.log; test $$main = 0 && test $$side = 0

packages:
	@tests/install-packages $(PACKAGES)

venv:
	@test -x $(PYTHON) || python3 -m venv $(VENV)
	@cat $(wildcard requirements/*.txt) | cmp -s - $(VENV)/installed || { \
	    $(PYTHON) -m pip install --quiet $(addprefix -r ,$(wildcard requirements/*.txt)) && \
	    cat $(wildcard requirements/*.txt) >$(VENV)/installed; }

clean:
	rm -rf build dist
