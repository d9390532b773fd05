# Both plug-ins under ASan and UBSan, and under TSan. Their tests that are marked `sanitized` run
# again, in hosts that are not instrumented, with the sanitizer's library preloaded.

TESTS += test-plugins-asan test-plugins-tsan
.PHONY: test-plugins-asan test-plugins-tsan

# $(call build_plugins,FOLDER,OPTIONS)
build_plugins = $(call cmake_build,$(1),$(2) -DLOWGEMM_TESTS=OFF -DLOWGEMM_TIERS='avx2;neon' \
    -DLOWGEMM_ONNXRUNTIME=ON) --target lowgemm_ggml lowgemm_onnxruntime

# ggml takes seconds to quantize to IQ types, and TSan cannot see the order that ONNX Runtime keeps
# among nodes that it runs in parallel.
SANITIZED_TESTS := not IQ and not parallel

# $(call sanitized_tests,FOLDER,PRELOADED,ORT_PLUGIN). pytest would lose a report, so those go to
# files, and any one of them fails the run.
define sanitized_tests
@rm -f $(1)/report.*
export SANITIZER="$(2)" SANITIZED_LLAMA=$(CURDIR)/$(1)/libggml-lowgemm.so \
    SANITIZED_ORT=$(CURDIR)/$(1)/$(3) PYTHONPATH=$(CURDIR)/build/python OPENBLAS_NUM_THREADS=1; \
    run() { LD_PRELOAD="$$SANITIZER" OMP_WAIT_POLICY=passive $(PYTHON) -m pytest -q -m sanitized -k '$(SANITIZED_TESTS)' "$$@"; }; \
    run tests/llama & llama=$$!; run tests/hosts/test_onnxruntime_*; status=$$?; \
    wait $$llama && test $$status = 0; status=$$?; ! cat $(1)/report.* 2>/dev/null && test $$status = 0
endef

# Python and the hosts keep memory until they end.
ASAN_LIBRARIES = $$(clang -print-file-name=libclang_rt.asan-$$(uname -m).so) libstdc++.so.6
test-plugins-asan: export ASAN_OPTIONS := \
    detect_leaks=0 log_path=$(CURDIR)/build/plugins-asan/report
test-plugins-asan: llama-test-programs python
	@$(call build_plugins,build/plugins-asan,$(ASAN_BUILD))
	$(call sanitized_tests,build/plugins-asan,$(ASAN_LIBRARIES),liblowgemm_onnxruntime.so)

# Only GCC's TSan library can be preloaded.
TSAN_LIBRARIES = $$(gcc -print-file-name=libtsan.so) $(CURDIR)/build/plugins-tsan/openmp_team.so
test-plugins-tsan: export TSAN_OPTIONS := \
    ignore_noninstrumented_modules=1 halt_on_error=1 log_path=$(CURDIR)/build/plugins-tsan/report
test-plugins-tsan: llama-test-programs python
	@$(call build_plugins,build/plugins-tsan,$(TSAN_BUILD))
	@for helper in ort_pool openmp_team; do gcc -O1 -Wall -Werror -fPIC -shared -isystem $(ORT_INCLUDE) \
	    -DPLUG_IN='"$(CURDIR)/build/plugins-tsan/liblowgemm_onnxruntime.so"' \
	    tests/sanitizers/$$helper.c -o build/plugins-tsan/$$helper.so || exit; done
	$(call sanitized_tests,build/plugins-tsan,$(TSAN_LIBRARIES),ort_pool.so)
