# The ONNX Runtime plug-in, and the tests and benchmarks of the ONNX Runtime and PyTorch adapters.

# The oldest runtime that the plug-in supports. By default it is built against that one's headers.
ORT_OLDEST := $(shell sed -n 's/^VERSION = "\([0-9.]*\)".*/\1/p' plugins/onnxruntime/fetch_runtime.py)
ORT_FETCHED := $(CACHE)/onnxruntime-cpp-$(ORT_OLDEST)
ORT_OLDEST_WHEEL := $(CACHE)/onnxruntime-wheel-$(ORT_OLDEST)
export ONNXRUNTIME_ROOT ?= $(ORT_FETCHED)
ORT_INCLUDE = $(dir $(shell find $(ONNXRUNTIME_ROOT)/ -name onnxruntime_c_api.h))

PACKAGES += g++ python3-dev python3-venv
TESTS += host-tests
BENCHES += bench-onnxruntime bench-torch
.PHONY: onnxruntime-headers onnxruntime-plugin onnx-host-models
.PHONY: test-hosts host-test-inputs host-tests bench-onnxruntime bench-torch

# Downloads go to a folder of their own first, so that one that was cut short is never used.
$(ORT_FETCHED):
	@$(MAKE) venv
	$(PYTHON) plugins/onnxruntime/fetch_runtime.py $@.$$$$ && mv -T $@.$$$$ $@

$(ORT_OLDEST_WHEEL): | venv
	$(PYTHON) -m pip install --quiet --no-deps --target $@.$$$$ onnxruntime==$(ORT_OLDEST) && \
	    mv -T $@.$$$$ $@

onnxruntime-headers: $(filter $(ORT_FETCHED),$(ONNXRUNTIME_ROOT))
python tidy: onnxruntime-headers

# For C and C++ hosts: build/onnxruntime/liblowgemm_onnxruntime.so
onnxruntime-plugin: onnxruntime-headers
	$(call main_build,-DLOWGEMM_ONNXRUNTIME=ON)
	@mkdir -p build/onnxruntime
	@ln -sf ../liblowgemm_onnxruntime.so build/onnxruntime

# $(CACHE)/models/minilm-qdq.onnx and $(CACHE)/models/smollm2-genai/
onnx-host-models: python
	@mkdir -p $(CACHE)/models
	@PYTHONPATH=build/python:. flock $(CACHE)/models/onnx-hosts.lock \
	    $(PYTHON) tests/hosts/make_models.py $(CACHE)/models

# $(call host_tests,MORE_PYTHONPATH)
host_tests = PYTHONPATH=$(CURDIR)/build/python$(1) LOWGEMM_MODELS=$(CACHE)/models \
    LLAMA_SOURCE=$(LLAMA_SOURCE) $(PYTHON) -m pytest -q

test-hosts: host-test-inputs host-tests
host-test-inputs: python $(ORT_OLDEST_WHEEL) onnx-host-models gguf-models packers

# transformers' tests keep one core busy, so they run beside the rest. Their output comes last.
host-tests:
	OMP_NUM_THREADS=1 $(host_tests) tests/hosts/test_transformers* >build/transformers.log 2>&1 & \
	    side=$$!; $(host_tests) tests/hosts --ignore-glob='*/test_transformers*'; main=$$?; \
	    wait $$side; side=$$?; cat build/transformers.log; test $$main = 0 && test $$side = 0
	$(call host_tests,:$(ORT_OLDEST_WHEEL)) tests/hosts/test_onnxruntime_*

bench-onnxruntime: python
	PYTHONPATH=$(CURDIR)/build/python $(PYTHON) -m bench.onnx_runtime

bench-torch: python
	PYTHONPATH=$(CURDIR)/build/python $(PYTHON) -m bench.torch_models

# These programs are compiled by their tests, so CMake knows no flags for them.
OUTSIDE_PROGRAMS := tests/hosts/ort_host.c tests/hosts/ort_shared_weights.c tests/install/consumer.c \
    $(wildcard tests/sanitizers/*.c)
TIDIED_APART += $(OUTSIDE_PROGRAMS)
.PHONY: tidy-outside
tidy: tidy-outside
tidy-outside: onnxruntime-headers
	@$(call clang_tidy,$(filter $(ONLY),$(OUTSIDE_PROGRAMS)),-- -std=c11 -Iinclude \
	    -isystem $(ORT_INCLUDE) -DPLUG_IN=__FILE__)
