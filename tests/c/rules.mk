# The C tests: in the plain build, under ASan and UBSan, and under TSan. CTEST_FLAGS='-R stages'
# picks files, and TEST_FILTER='*scratch*' picks tests.

PACKAGES += clang libclang-rt-dev libcmocka-dev libomp-dev llvm
TESTS += test-c test-asan test-tsan

CTEST_FLAGS ?=
FUZZ_SECONDS ?= 1200

# Instrumented kernels are slow to compile. These tiers cover both vector widths' shared loops, and
# the fuzzer uses the ASan build. libgomp would give TSan false reports, hence clang.
CLANG_TESTS := -DCMAKE_C_COMPILER=clang -DLOWGEMM_TESTS=ON -DLOWGEMM_WERROR=ON
ASAN_OPTIONS_FOR_CMAKE := $(CLANG_TESTS) -DLOWGEMM_TIERS='avx2;avx512;neon' \
    -DLOWGEMM_SANITIZE=address,undefined,fuzzer-no-link \
    -DCMAKE_C_FLAGS_RELEASE='-O2 -fno-sanitize-coverage=trace-cmp,stack-depth'
TSAN_OPTIONS_FOR_CMAKE := $(CLANG_TESTS) -DLOWGEMM_TIERS='avx2;neon' -DLOWGEMM_SANITIZE=thread

# $(call run_ctest,FOLDER,OPTIONS) also tells what was skipped, and why.
run_ctest = OMP_WAIT_POLICY=passive ctest --test-dir $(1) -j $(JOBS) --output-on-failure \
    --timeout 900 $(2) $(CTEST_FLAGS) && \
    { grep '^Skipped' $(1)/Testing/Temporary/LastTest.log | sort -u; }

.PHONY: test-c test-asan test-tsan test-sizes asan-build fuzz

test-c:
	@$(call cmake_build,build,-DLOWGEMM_TESTS=ON) --target c_tests
	@$(call run_ctest,build)

asan-build:
	@$(call cmake_build,build/asan,$(ASAN_OPTIONS_FOR_CMAKE)) --target c_tests

test-asan: asan-build
	@$(call run_ctest,build/asan,-E test_sizes)

# OpenMP's own library is not instrumented; its tool Archer tells TSan about its barriers.
test-tsan: export TSAN_OPTIONS := ignore_noninstrumented_modules=1 halt_on_error=1
test-tsan:
	@$(call cmake_build,build/tsan,$(TSAN_OPTIONS_FOR_CMAKE)) --target test_threads
	@$(call run_ctest,build/tsan,-R test_threads)

# Every family of formats past 4 GiB, where `make test` takes only one.
test-sizes:
	@ALL_SIZES=1 $(MAKE) test-c CTEST_FLAGS='-R test_sizes'

# Fuzzes for FUZZ_SECONDS, then replays the corpus for the library's line coverage.
FUZZ_CORPUS := $(CACHE)/fuzz-corpus
fuzz: asan-build
	mkdir -p $(FUZZ_CORPUS)
	build/asan/tests/c/fuzz_api -max_total_time=$(FUZZ_SECONDS) -max_len=512 -len_control=0 \
	    -print_final_stats=1 -artifact_prefix=build/asan/ $(FUZZ_CORPUS)
	@$(MAKE) fuzz-coverage

.PHONY: fuzz-coverage
fuzz-coverage:
	@$(call cmake_build,build/coverage,$(CLANG_TESTS) -DLOWGEMM_TIERS='avx2;avx512;neon' \
	    -DCMAKE_C_FLAGS='-fprofile-instr-generate -fcoverage-mapping') --target fuzz_api
	cd build/coverage && tests/c/fuzz_api -runs=0 $(FUZZ_CORPUS) 2>/dev/null && \
	    llvm-profdata merge -o fuzz.profdata default.profraw && \
	    llvm-cov report tests/c/fuzz_api -instr-profile=fuzz.profdata -show-region-summary=false \
	        -show-branch-summary=false $(CURDIR)/src
