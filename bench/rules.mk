# `make bench` measures everything and rewrites the figures under docs/.
# `make bench-run BENCH='prefill --formats Q4_0'` runs a part; BENCH=--help lists the options.

TESTS += test-bench
BENCH_COMMAND = PYTHONPATH=build/python $(PYTHON) -m bench
IS_X86 := $(filter x86_64,$(shell uname -m))
BENCH_C := bench/read.c $(if $(IS_X86),bench/avx2_only.c)
GGML_AVX2 = $(LLAMA_PACKAGE)-ggml-avx2

.PHONY: bench bench-kernels bench-sweep bench-run bench-tools ggml-avx2 test-bench
.PHONY: bench-floats bench-attention bench-recurrent bench-qmoe bench-compare compare-tool

# The hosts' rules add their end-to-end benchmarks to BENCHES.
bench: bench-kernels bench-sweep bench-floats bench-attention bench-recurrent bench-qmoe $(BENCHES)

bench-kernels: bench-tools
	$(BENCH_COMMAND) kernels page $(BENCH)

bench-sweep: bench-tools
	$(BENCH_COMMAND) sweep page $(BENCH)

# As bench/run.py sets them for the products.
bench-floats bench-attention bench-recurrent: bench-%: bench-tools
	GOMP_SPINCOUNT=30000 OPENBLAS_NUM_THREADS=1 $(BENCH_COMMAND).$*

bench-qmoe: python
	ORT_DISABLE_TELEMETRY=1 OPENBLAS_NUM_THREADS=1 $(BENCH_COMMAND).onnx_experts

bench-run: bench-tools $(if $(filter avx2 sse41 sse2,$(BENCH)),ggml-avx2)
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

# `make bench-compare BASE=<commit> COMPARE='--format Q4_K --m 1,512'` times the working tree
# against a commit, in one process. COMPARE takes the options of `lowgemm bench`.
BASE ?= HEAD
BASE_TREE = $(CACHE)/base-$(shell git rev-parse --verify --short '$(BASE)^{commit}')
COMPARED_CALLS := from_nbits from_xnnpack from_ggml describe matmul free

bench-compare: compare-tool
	@git rev-parse --verify --quiet '$(BASE)^{commit}' >/dev/null || { \
	    echo "BASE=$(BASE) is no commit" >&2; exit 2; }
	@mkdir -p $(BASE_TREE) && git archive '$(BASE)' | tar -xC $(BASE_TREE)
	@cmake -S $(BASE_TREE) -B $(BASE_TREE)/build --log-level=WARNING $(CMAKE_FLAGS) && \
	    cmake --build $(BASE_TREE)/build --target lowgemm_shared
	build/bench/compare $(BASE_TREE)/build/liblowgemm.so build/liblowgemm.so $(COMPARE)

compare-tool: all
	@mkdir -p build/bench
	$(CC) -std=c11 -O2 -fopenmp -Wall -Wextra -Wpedantic -Wshadow -Werror -Iinclude -Isrc -Icli \
	    bench/compare.c $(foreach name,options/options $(addprefix bench/,workload machine peak_x86 peak_arm), \
	        build/cli/CMakeFiles/lowgemm_cli.dir/$(name).c.o) \
	    build/cli/liblowgemm_samples.a build/liblowgemm.a -lm -ldl \
	    $(COMPARED_CALLS:%=-Wl,--wrap=lowgemm_%) -o build/bench/compare

test-bench: bench-tools compare-tool
	PYTHONPATH=build/python $(PYTHON) -m pytest tests/bench

TIDIED_APART += bench/%
.PHONY: tidy-bench
tidy: tidy-bench
tidy-bench:
	@$(call clang_tidy,$(filter $(ONLY),$(BENCH_C) bench/compare.c), \
	    -- -std=c11 -fopenmp -D_GNU_SOURCE -Iinclude -Isrc -Icli)
