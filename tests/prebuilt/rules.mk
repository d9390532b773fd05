# The wheel, in programs that others built: conda-forge's llama.cpp, whisper.cpp and Ollama.

PREBUILT := $(CACHE)/hosts
WHISPER := $(PREBUILT)/whisper.cpp-1.8.3
OLLAMA := $(PREBUILT)/ollama-0.24.0
PREBUILT_HOSTS := $(PREBUILT)/llama.cpp-6191 $(PREBUILT)/llama.cpp-9222 $(WHISPER) $(OLLAMA)
WHISPER_MODEL := $(GGUF_MODELS)/whisper-tiny-f16.bin

PACKAGES += espeak-ng
TESTS += test-prebuilt
.PHONY: test-prebuilt

$(PREBUILT)/%/complete: | venv
	@mkdir -p $(PREBUILT)
	@flock $(@D).lock $(PYTHON) tests/prebuilt/fetch_host.py $(@D)

$(WHISPER_MODEL): | $(WHISPER)/complete
	@mkdir -p $(@D)
	$(PYTHON) tests/prebuilt/make_whisper.py $(WHISPER)/bin/whisper-quantize $@ $(@:f16.bin=q5_0.bin)

ifeq ($(shell uname -m),x86_64)
test-prebuilt: dist gguf-models $(PREBUILT_HOSTS:%=%/complete) $(WHISPER_MODEL)
	PREBUILT=$(PREBUILT) GGUF_MODELS=$(GGUF_MODELS) LLAMA_PACKAGE=$(LLAMA_PACKAGE) \
	    $(PYTHON) -m pytest -q tests/prebuilt
else
test-prebuilt:
	@echo "Skipped tests/prebuilt: its programs are pinned to conda-forge's builds for x86-64"
endif
