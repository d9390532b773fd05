# The docs: their links and names in `make test`, and their code blocks in `make test-all`.

LIGHT_TESTS += test-links
TESTS += test-docs
.PHONY: test-links test-docs

test-links: light-venv
	$(LIGHT_PYTHON) -m pytest -q tests/docs/test_links.py tests/docs/test_layout.py

ifeq ($(shell uname -m),x86_64)
test-docs: all dist llama-host minilm-models onnx-host-models packers $(PREBUILT_HOSTS:%=%/complete) \
    $(WHISPER_MODEL)
	PREBUILT=$(PREBUILT) LOWGEMM_MODELS=$(CACHE)/models LLAMA_PACKAGE=$(LLAMA_PACKAGE) \
	    $(PYTHON) -m pytest -q tests/docs/test_blocks.py
else
test-docs:
	@echo "Skipped tests/docs: its programs are pinned to conda-forge's builds for x86-64"
endif
