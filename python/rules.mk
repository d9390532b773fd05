PACKAGES += python3-dev python3-venv
TESTS += test-python-heavy
BENCHES += bench-accuracy

# Debian's Python comes without its headers, which only `make test-all` may install.
PYTHON_HEADER := $(shell python3 -c \
    'import sysconfig; print(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null)
ifneq ($(wildcard $(PYTHON_HEADER)),)
LIGHT_TESTS += test-python-light
else
LIGHT_TESTS += skip-python-light
TESTS += test-python-light
endif

.PHONY: python verify minilm-models packers bench-accuracy
.PHONY: test-python test-python-light test-python-heavy skip-python-light

# Flags for the extension alone need a library of its own.
EXTENSION_BUILD := $(if $(PYTHON_CMAKE_FLAGS),build/extension,build)

# $(call stage_package,PYTHON) puts the package in build/python, for PYTHONPATH.
define stage_package
$(call cmake_build,$(EXTENSION_BUILD),-DLOWGEMM_PYTHON=ON -DPython_EXECUTABLE=$(1) \
    $(PYTHON_CMAKE_FLAGS),$(NO_PARTS))
@mkdir -p build/python/lowgemm
@find build/python/lowgemm -type l -delete
@ln -s $(abspath $(filter-out %/__pycache__,$(wildcard python/lowgemm/*))) build/python/lowgemm
@cmake --install $(EXTENSION_BUILD) --component python --prefix build/python >/dev/null
endef

python: venv
	$(call stage_package,$(PYTHON))

MODEL_PATH = $(patsubst ~/%,$(HOME)/%,$(MODEL))

verify: light-venv
	@test -n "$(MODEL)" || { echo "Usage: make verify MODEL=model.gguf (or .onnx)" >&2; exit 2; }
	$(call stage_package,$(LIGHT_PYTHON))
	@PYTHONPATH=build/python OPENBLAS_NUM_THREADS=1 $(LIGHT_PYTHON) -m lowgemm._verify "$(MODEL_PATH)"

# $(CACHE)/models/minilm-{2,4,8}bit.onnx
minilm-models: venv
	@mkdir -p $(CACHE)/models
	@flock $(CACHE)/models/minilm.lock $(PYTHON) tests/python/make_minilm.py $(CACHE)/models

# The packages that write the tests' checkpoints stay out of the environment, since transformers
# behaves differently when it can import them. Only older compressed-tensors writes weight_g_idx.
PACKERS := tests/python/packers.txt tests/python/packers-old.txt
export LOWGEMM_PACKERS := $(CACHE)/packers-$(firstword $(shell cat $(PACKERS) | cksum))
packers: $(LOWGEMM_PACKERS)

$(LOWGEMM_PACKERS): | venv
	$(foreach list,$(PACKERS),$(PYTHON) -m pip install --quiet --no-deps -r $(list) \
	    --target $@.$$$$/$(basename $(notdir $(list))) &&) mv -T $@.$$$$ $@

test-python: test-python-light test-python-heavy

test-python-light: light-venv
	$(call stage_package,$(LIGHT_PYTHON))
	PYTHONPATH=build/python $(LIGHT_PYTHON) -m pytest -q tests/python --part=light

skip-python-light:
	@echo "Skipped tests/python: python3 has no headers to build the extension with"

test-python-heavy: python llama-host gguf-models minilm-models packers
	PYTHONPATH=build/python LOWGEMM_MODELS=$(CACHE)/models \
	    $(PYTHON) -m pytest -q tests/python --part=heavy

# NumPy's and OpenMP's idle threads would spin against each other.
bench-accuracy: python
	PYTHONPATH=build/python OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(PYTHON) -m bench.accuracy
