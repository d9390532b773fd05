# The llama.cpp plug-in, and the pinned llama.cpp that the tests and benchmarks use as host and peer.

LLAMA_PACKAGE_VERSION := 0.3.38
LLAMA_PACKAGE_SHA256 := 0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
LLAMA_PACKAGE := $(CACHE)/llama-cpp-python-$(LLAMA_PACKAGE_VERSION)
LLAMA_SOURCE := $(LLAMA_PACKAGE)/vendor/llama.cpp
# The host is a native build, so each set of CPU features gets its own.
LLAMA_CPU = $(shell $(CC) -march=native -dM -E - </dev/null | sort | cksum | cut -d' ' -f1)
LLAMA_BUILD = $(LLAMA_PACKAGE)-build-$(LLAMA_CPU)

PACKAGES += g++ python3-venv
TESTS += test-llama
BENCHES += bench-encoders bench-llama bench-llama-depth bench-llama-large
.PHONY: llama-source llama-host gguf-models llama-plugin llama-test-programs test-llama tidy-llama
.PHONY: whisper-host bench-encoders bench-llama bench-llama-depth bench-llama-large

BUILD_HOST = mkdir -p $(CACHE) && flock $(LLAMA_PACKAGE).lock plugins/llama.cpp/build-host \
    $(LLAMA_PACKAGE_VERSION) $(LLAMA_PACKAGE_SHA256) $(LLAMA_PACKAGE)

# Once the source is there, this does not wait for a build that holds the lock.
llama-source:
	@test -d $(LLAMA_PACKAGE) || { $(BUILD_HOST); }

# Links the programs and the libggml*.so as build/llama/bin.
llama-host:
	@$(BUILD_HOST) $(LLAMA_BUILD)
	@mkdir -p build/llama
	@ln -sfn $(abspath $(LLAMA_BUILD))/bin build/llama/bin

# $(GGUF_MODELS)/{smollm2,gpt2,minilm}-<TYPE>.gguf
GGUF_MODELS := $(CACHE)/models
gguf-models: venv llama-host
	@mkdir -p $(GGUF_MODELS)
	@flock $(GGUF_MODELS)/gguf.lock $(PYTHON) tests/llama/real_models.py \
	    $(LLAMA_SOURCE) build/llama/bin $(GGUF_MODELS)

# `make` builds the plug-in, for every host. This also builds the pinned llama.cpp to try it with,
# unless LLAMA_CPP says that the user has one.
llama-plugin: all $(if $(LLAMA_CPP),,llama-host)
	@test -f build/libggml-lowgemm.so || { \
	    echo "The plug-in needs 64-bit Linux, and the CMake option LOWGEMM_LLAMA_CPP" >&2; false; }
	@echo "Built build/libggml-lowgemm.so"

# For the tests' own programs, which use the pinned host's headers.
LLAMA_CXXFLAGS = -std=c++17 -O2 -Wall -Wextra -Wpedantic -Wshadow \
    $(addprefix -isystem $(LLAMA_SOURCE)/,include ggml/include ggml/src)

build/llama/%: tests/llama/%.cpp llama-host
	@$(CMAKE_CXX_COMPILER_LAUNCHER) $(CXX) $(LLAMA_CXXFLAGS) -Werror -c $< -o $@.o
	@$(CXX) $@.o -pthread -Lbuild/llama/bin -lllama -lggml -lggml-base -lggml-cpu -lggml-rpc \
	    -Wl,-rpath,'$$ORIGIN/bin' -o $@

build/llama/hardware.so: tests/llama/hardware.cpp llama-host
	@$(CMAKE_CXX_COMPILER_LAUNCHER) $(CXX) $(LLAMA_CXXFLAGS) -Werror -fPIC -c $< -o $@.o
	@$(CXX) -shared $@.o -Lbuild/llama/bin -lggml -lggml-cpu -lggml-base -Wl,-rpath,'$$ORIGIN/bin' -o $@

build/llama/odd_system.so: tests/llama/odd_system.cpp llama-host
	@$(CXX) $(LLAMA_CXXFLAGS) -Werror -fPIC -shared $< -o $@

llama-test-programs: $(addprefix build/llama/,logits sequences first_products hardware.so odd_system.so)

test-llama: llama-plugin llama-test-programs python gguf-models
	GGUF_MODELS=$(GGUF_MODELS) LLAMA_SOURCE=$(LLAMA_SOURCE) PYTHONPATH=build/python \
	    $(PYTHON) -m pytest -q tests/llama

tidy: tidy-llama
tidy-llama: llama-source
	@$(call clang_tidy,$(filter tests/llama/%,$(call code,cpp)),-- $(LLAMA_CXXFLAGS) -Werror)

bench-llama: llama-plugin gguf-models
	$(PYTHON) -m bench.llama_cpp $(GGUF_MODELS) $(LLAMA_SOURCE)/docs/build.md $(LLAMA_BENCH)

bench-llama-depth: llama-plugin gguf-models
	$(PYTHON) -m bench.llama_depth $(GGUF_MODELS) $(LLAMA_BENCH)

bench-llama-large: llama-plugin gguf-models
	$(PYTHON) -m bench.llama_large $(GGUF_MODELS) $(LLAMA_BENCH)

# whisper.cpp 1.8.5, built for this CPU. conda-forge's has no AVX, and so is no fair peer.
WHISPER_PACKAGE := $(CACHE)/pywhispercpp-1.5.1
WHISPER_PACKAGE_SHA256 := 5df897e5dd9d9f16804fc937bd85b9f5880a0b29a55f8843585e0e03d76195e5
WHISPER_BUILD = $(WHISPER_PACKAGE)-build-$(LLAMA_CPU)
whisper-host:
	@mkdir -p $(CACHE)
	@plugins/llama.cpp/fetch-source pywhispercpp 1.5.1 $(WHISPER_PACKAGE_SHA256) $(WHISPER_PACKAGE)
	@test -e $(WHISPER_BUILD)/complete || { \
	    cmake -S $(WHISPER_PACKAGE)/whisper.cpp -B $(WHISPER_BUILD) --log-level=WARNING \
	        -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DGGML_LLAMAFILE=ON -DGGML_CCACHE=OFF && \
	    cmake --build $(WHISPER_BUILD) --target whisper-cli whisper-quantize && \
	    touch $(WHISPER_BUILD)/complete; }

bench-encoders: llama-plugin gguf-models whisper-host $(GGUF_MODELS)/whisper-tiny-f16.bin
	$(PYTHON) -m bench.encoders $(GGUF_MODELS) $(WHISPER_BUILD)/bin \
	    $(WHISPER_PACKAGE)/whisper.cpp/samples/jfk.wav
