# `make lint` checks all code, and `make format` rewrites it. `make tidy ONLY=cli/%` narrows a check.

PACKAGES += clang clang-format clang-tidy libomp-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross
TESTS += lint

ONLY ?= %
CODE_FOLDERS = $(wildcard include src cli examples python plugins kit tests bench)
code = $(filter $(ONLY),$(sort $(shell find $(CODE_FOLDERS) -type f -name '*.$(1)')))
C_CODE = $(call code,[ch]) $(call code,[ch]pp)
PYTHON_CODE = $(call code,py) $(call code,pyi)
ifneq ($(ONLY),%)
$(if $(strip $(C_CODE) $(PYTHON_CODE)),,$(error ONLY: no source file matches $(ONLY)))
endif
ARM_KERNELS := $(foreach tier,neon dotprod i8mm,src/kernels/$(tier)/%)

# Sources that need a host's headers or flags of their own. Their part adds them to TIDIED_APART,
# and makes `tidy` depend on a rule of its own that runs $(call clang_tidy,FILES,-- FLAGS).
TIDIED_APART += $(ARM_KERNELS)

# $(call clang_tidy,FILES,OPTIONS). The analyzer gets a tenth of its usual budget a function.
TIDY_ARGUMENTS := -fno-caret-diagnostics -Xclang -analyzer-config -Xclang max-nodes=20000
clang_tidy = $(if $(strip $(1)),printf '%s\n' $(1) | xargs -P $(JOBS) -I {} \
    clang-tidy --quiet $(addprefix --extra-arg=,$(TIDY_ARGUMENTS)) {} $(2))

# $(call compile_commands,FOLDER,OPTIONS) only configures, to learn each file's flags.
compile_commands = cmake -S . -B $(1) --log-level=WARNING -DCMAKE_C_COMPILER=clang \
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON $(2) >/dev/null

.PHONY: lint lint-format lint-python tidy tidy-arm format

lint: lint-format lint-python tidy

lint-format:
	$(if $(strip $(C_CODE)),@clang-format --dry-run --Werror $(C_CODE))

lint-python: venv
	$(if $(strip $(PYTHON_CODE)),@$(VENV)/bin/ruff check --quiet $(PYTHON_CODE))
	$(if $(strip $(PYTHON_CODE)),@$(VENV)/bin/ruff format --quiet --diff $(PYTHON_CODE))
	$(VENV)/bin/mypy --strict --cache-dir $(CACHE)/mypy python/lowgemm $(wildcard python/*.py bench/*.py) kit

tidy: tidy-arm venv
	@$(call compile_commands,build/tidy,-DLOWGEMM_TESTS=ON -DLOWGEMM_PYTHON=ON \
	    -DPython_EXECUTABLE=$(PYTHON))
	@$(call clang_tidy,$(filter-out $(TIDIED_APART),$(call code,c)),-p build/tidy)

# The Arm tiers, and the Arm branches of the portable code.
tidy-arm:
	@$(call compile_commands,build/tidy-arm,-DCMAKE_SYSTEM_NAME=Linux -DLOWGEMM_OPENMP=OFF \
	    -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER_TARGET=aarch64-linux-gnu)
	@$(call clang_tidy,$(filter $(ARM_KERNELS) src/platform/cpu.c,$(call code,c)),-p build/tidy-arm)

format: venv
	$(if $(strip $(C_CODE)),@clang-format -i $(C_CODE))
	$(if $(strip $(PYTHON_CODE)),@$(VENV)/bin/ruff check --quiet --fix-only $(PYTHON_CODE))
	$(if $(strip $(PYTHON_CODE)),@$(VENV)/bin/ruff format --quiet $(PYTHON_CODE))
