# The front door. Each part of the project keeps its own rules in a .mk file beside its code.

# Downloads, the Python environment and the peers' builds outlive `make clean` here.
CACHE ?= $(HOME)/.cache/lowgemm
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CMAKE_FLAGS ?=
VENV := $(CACHE)/venv
PYTHON := $(VENV)/bin/python
# `make test` has an environment of its own, so it cannot come to depend on a heavy package.
LIGHT_VENV := $(VENV)-light
LIGHT_PYTHON := $(LIGHT_VENV)/bin/python

export ORT_DISABLE_TELEMETRY := 1
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
# With ccache installed, every checkout and build folder shares its objects.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1
export CMAKE_C_COMPILER_LAUNCHER = $(shell command -v ccache)
export CMAKE_CXX_COMPILER_LAUNCHER = $(CMAKE_C_COMPILER_LAUNCHER)
MAKEFLAGS += --no-print-directory

# $(call cmake_build,FOLDER,OPTIONS,DEFAULTS). CMAKE_FLAGS overrides only the defaults.
cmake_build = cmake -S . -B $(1) --log-level=NOTICE $(3) $(CMAKE_FLAGS) $(2) && cmake --build $(1)

# $(call main_build,OPTIONS) builds in build/, where every part links the same library. CMake
# remembers options, so the parts are off unless asked for. OPTIONS must not change the library's
# flags, or it would be compiled again.
NO_PARTS := -DLOWGEMM_TESTS=OFF -DLOWGEMM_PYTHON=OFF -DLOWGEMM_ONNXRUNTIME=OFF
main_build = $(call cmake_build,build,$(1),$(NO_PARTS))

.PHONY: all run test test-all clean packages venv light-venv
.NOTPARALLEL:

all:
	$(call main_build)

run: all
	build/lowgemm bench --quick

# Each part adds the targets of `make test` to LIGHT_TESTS, the further ones of `make test-all` to
# TESTS, and the Debian packages that those need to PACKAGES.
PACKAGES := ccache
LIGHT_TESTS :=
TESTS :=
-include cmake/archives.mk tests/lint.mk tests/c/rules.mk python/rules.mk tests/platforms/rules.mk
-include plugins/llama.cpp/rules.mk plugins/onnxruntime/rules.mk tests/install/rules.mk
-include tests/sanitizers/rules.mk tests/prebuilt/rules.mk tests/windows/rules.mk
-include tests/docs/rules.mk bench/rules.mk

test: $(LIGHT_TESTS)

# These have build folders of their own, or only read build/, so they fill the time that the rest
# leave. Their output comes last.
SIDE_TESTS := lint test-asan test-tsan platform-tests host-tests
test-all: packages test venv onnxruntime-headers llama-host host-test-inputs
	@nice -n 4 $(MAKE) $(SIDE_TESTS) >build/side-tests.log 2>&1 & side=$$!; \
	    $(MAKE) $(filter-out $(SIDE_TESTS),$(TESTS)); main=$$?; \
	    wait $$side; side=$$?; cat build/side-tests.log; test $$main = 0 && test $$side = 0

packages:
	@tests/install-packages $(PACKAGES)

# $(call install_wheels,ENVIRONMENT,REQUIREMENTS) does nothing while the requirements stay the same.
install_wheels = cat $(2) | cmp -s - $(1)/installed || { \
    echo "Installing $(2) in $(1)" && \
    { test -x $(1)/bin/pip || python3 -m venv $(1); } && \
    $(1)/bin/python -m pip install --quiet $(addprefix -r ,$(2)) && cat $(2) >$(1)/installed; }

venv:
	@$(call install_wheels,$(VENV),$(wildcard requirements/*.txt))

light-venv:
	@$(call install_wheels,$(LIGHT_VENV),requirements/test.txt)

clean:
	rm -rf build dist
