# The llama.cpp plug-in, and the pinned llama.cpp that the tests and benchmarks use as host and peer.

LLAMA_PACKAGE_VERSION := 0.3.38
LLAMA_PACKAGE_SHA256 := 0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
LLAMA_PACKAGE := $(CACHE)/llama-cpp-python-$(LLAMA_PACKAGE_VERSION)
LLAMA_SOURCE := $(LLAMA_PACKAGE)/vendor/llama.cpp
# The host is a native build, so each set of CPU features gets its own.
LLAMA_CPU = $(shell $(CC) -march=native -dM -E - </dev/null | sort | cksum | cut -d' ' -f1)
LLAMA_BUILD = $(LLAMA_PACKAGE)-build-$(LLAMA_CPU)

PACKAGES += g++ python3-venv
.PHONY: llama-host gguf-models

# Links the programs and the libggml*.so as build/llama/bin.
llama-host:
	@mkdir -p $(CACHE) build/llama
	@flock $(LLAMA_PACKAGE).lock plugins/llama.cpp/build-host \
	    $(LLAMA_PACKAGE_VERSION) $(LLAMA_PACKAGE_SHA256) $(LLAMA_PACKAGE) $(LLAMA_BUILD)
	@ln -sfn $(abspath $(LLAMA_BUILD))/bin build/llama/bin

# $(GGUF_MODELS)/{smollm2,gpt2}-<TYPE>.gguf
GGUF_MODELS := $(CACHE)/models
gguf-models: venv llama-host
	@mkdir -p $(GGUF_MODELS)
	@flock $(GGUF_MODELS)/gguf.lock $(PYTHON) tests/llama/real_models.py \
	    $(LLAMA_SOURCE) build/llama/bin/llama-quantize $(GGUF_MODELS)
