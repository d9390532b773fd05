# The C tests: in the plain build, under ASan and UBSan, and under TSan. CTEST_FLAGS='-R stages'
# picks files, and TEST_FILTER='*scratch*' picks tests.

PACKAGES += clang libclang-rt-dev libomp-dev llvm
LIGHT_TESTS += test-c
TESTS += test-asan test-tsan

CTEST_FLAGS ?=
FUZZ_SECONDS ?= 1200

# $(call instrumented,TIERS,FLAGS), where no TIERS means all. Clang has libFuzzer, and libgomp
# gives TSan false reports.
instrumented = -DCMAKE_C_COMPILER=clang -DLOWGEMM_TESTS=ON -DLOWGEMM_WERROR=ON \
    -DLOWGEMM_TIERS='$(1)' \
    -DCMAKE_C_FLAGS_RELEASE='-O2 -include $(CURDIR)/tests/c/rolled_loops.h $(2)'
FEWER_COUNTERS := -fno-sanitize-coverage=trace-cmp,stack-depth
ASAN_BUILD := $(call instrumented,,$(FEWER_COUNTERS)) \
    -DLOWGEMM_SANITIZE=address,undefined,fuzzer-no-link
TSAN_BUILD := $(call instrumented,avx2;neon) -DLOWGEMM_SANITIZE=thread
COVERAGE_BUILD := $(call instrumented,avx2;avx512;neon,-fprofile-instr-generate -fcoverage-mapping)

# $(call run_ctest,FOLDER,OPTIONS) also tells what was skipped, and why.
run_ctest = OMP_WAIT_POLICY=passive ctest --test-dir $(1) -j $(JOBS) --output-on-failure \
    --no-tests=error --timeout 900 $(2) $(CTEST_FLAGS) && log=$(1)/Testing/Temporary/LastTest.log && \
    { grep '^Skipped' $$log | sort -u; } && { test -z "$$TEST_FILTER" || grep -q '^Running' $$log || \
    { echo "TEST_FILTER: no test matches '$$TEST_FILTER'" >&2; false; }; }

.PHONY: test-c test-asan test-tsan test-sizes asan-build fuzz fuzz-coverage

test-c:
	@$(call main_build,-DLOWGEMM_TESTS=ON) --target c_tests
	@$(call run_ctest,build)

asan-build:
	@$(call cmake_build,build/asan,$(ASAN_BUILD)) --target c_tests

test-asan: asan-build
	@$(call run_ctest,build/asan,-E test_sizes)

# OpenMP's own library is not instrumented; its tool Archer tells TSan about its barriers.
test-tsan: export TSAN_OPTIONS := ignore_noninstrumented_modules=1 halt_on_error=1
test-tsan: THREADED := test_jobs|test_threads|test_attention|test_experts|test_floats|test_recurrent
test-tsan:
	@$(call cmake_build,build/tsan,$(TSAN_BUILD)) --target $(subst |, ,$(THREADED))
	@$(call run_ctest,build/tsan,-R '$(THREADED)')

# Every family of formats past 4 GiB, where `make test` takes only one.
test-sizes:
	@ALL_SIZES=1 $(MAKE) test-c CTEST_FLAGS='-R test_sizes'

# Fuzzes for FUZZ_SECONDS, then replays the corpus for the library's line coverage.
FUZZ_CORPUS := $(CACHE)/fuzz-corpus
fuzz: asan-build
	mkdir -p $(FUZZ_CORPUS)
	build/asan/tests/c/fuzz_api -max_total_time=$(FUZZ_SECONDS) -max_len=512 -len_control=0 \
	    -use_cmp=0 -print_final_stats=1 -artifact_prefix=build/asan/ $(FUZZ_CORPUS)
	@$(MAKE) fuzz-coverage

fuzz-coverage:
	@$(call cmake_build,build/coverage,$(COVERAGE_BUILD)) --target fuzz_api
	cd build/coverage && tests/c/fuzz_api -runs=0 $(FUZZ_CORPUS) 2>/dev/null && \
	    llvm-profdata merge -o fuzz.profdata default.profraw && \
	    llvm-cov report tests/c/fuzz_api -instr-profile=fuzz.profdata -show-region-summary=false \
	        -show-branch-summary=false -ignore-filename-regex='/(cli|tests)/'
