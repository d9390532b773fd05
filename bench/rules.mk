# `make bench` measures everything and rewrites the figures under docs/.
# `make bench-run BENCH='prefill --formats Q4_0'` runs a part; BENCH=--help lists the options.

TESTS += test-bench
BENCH_COMMAND = PYTHONPATH=build/python $(PYTHON) -m bench
IS_X86 := $(filter x86_64,$(shell uname -m))
BENCH_C := bench/read.c $(if $(IS_X86),bench/avx2_only.c)
GGML_AVX2 = $(LLAMA_PACKAGE)-ggml-avx2

.PHONY: bench bench-kernels bench-sweep bench-run bench-tools ggml-avx2 test-bench

# The hosts' rules add their end-to-end benchmarks to BENCHES.
bench: bench-kernels bench-sweep $(BENCHES)

bench-kernels: bench-tools $(if $(IS_X86),ggml-avx2)
	$(BENCH_COMMAND) kernels page $(BENCH)

bench-sweep: bench-tools
	$(BENCH_COMMAND) limits sweep page $(BENCH)

bench-run: bench-tools
	$(BENCH_COMMAND) $(BENCH)

bench-tools: all python llama-host $(BENCH_C:bench/%.c=build/bench/lib%.so)

build/bench/lib%.so: bench/%.c
	@mkdir -p $(@D)
	$(CC) -std=c11 -O2 -march=native -fopenmp -Wall -Wextra -Wpedantic -Wshadow -Werror \
	    -D_GNU_SOURCE -shared -fPIC $< -o $@

# The peer of the avx2 tier: the pinned ggml, as it builds on a CPU whose best is AVX2.
ggml-avx2: llama-host
	@test -e $(GGML_AVX2)/complete || { \
	    cmake -S $(LLAMA_SOURCE) -B $(GGML_AVX2) --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
	        -DBUILD_SHARED_LIBS=ON -DGGML_CCACHE=OFF -DLLAMA_BUILD_COMMON=OFF -DLLAMA_BUILD_APP=OFF \
	        -DGGML_CPU_REPACK=ON -DGGML_LLAMAFILE=ON -DGGML_BLAS=OFF -DGGML_NATIVE=OFF \
	        $(foreach feature,SSE42 AVX AVX2 BMI2 F16C FMA,-DGGML_$(feature)=ON) && \
	    cmake --build $(GGML_AVX2) --target ggml-cpu && touch $(GGML_AVX2)/complete; }
	@mkdir -p build/bench
	@ln -sfn $(abspath $(GGML_AVX2))/bin build/bench/ggml-avx2

test-bench: bench-tools
	PYTHONPATH=build/python $(PYTHON) -m pytest tests/bench

TIDIED_APART += bench/%
.PHONY: tidy-bench
tidy: tidy-bench
tidy-bench:
	@$(call clang_tidy,$(filter $(ONLY),$(BENCH_C)),-- -std=c11 -fopenmp -D_GNU_SOURCE)
