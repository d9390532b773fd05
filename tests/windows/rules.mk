# The Windows archive under Wine, in builds of llama.cpp and whisper.cpp that MSVC made.

PACKAGES += wine wine64 procps
TESTS += test-windows
TIDIED_APART += $(WINDOWS_CODE)
.PHONY: test-windows tidy-windows

WINDOWS_CODE := plugins/llama.cpp/os/windows/% cli/run/windows/% tests/windows/%
WINDOWS_HOSTS := $(CACHE)/windows-hosts

$(WINDOWS_HOSTS)/complete: tests/windows/hosts.txt | venv
	rm -rf $(@D)
	$(PYTHON) -m pip download --quiet --no-deps --only-binary :all: --platform win_amd64 \
	    --python-version 3.11 --require-hashes -r $< -d $(@D)
	@touch $@

ifeq ($(shell uname -m),x86_64)
test-windows: packages all dist-windows gguf-models $(WINDOWS_HOSTS)/complete $(WHISPER_MODEL)
	WINDOWS_HOSTS=$(WINDOWS_HOSTS) GGUF_MODELS=$(GGUF_MODELS) $(PYTHON) -m pytest -q tests/windows
else
test-windows:
	@echo "Skipped tests/windows: Wine needs an x86-64 machine for it"
endif

tidy: tidy-windows
tidy-windows:
	@$(call clang_tidy,$(filter $(WINDOWS_CODE) cli/run/loopback.c,$(call code,c)),-- \
	    --target=$(MINGW) -D_GNU_SOURCE -Iinclude -Icli -Iplugins/llama.cpp)
