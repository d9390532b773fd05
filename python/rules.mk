PACKAGES += python3-dev python3-venv
TESTS += test-python
BENCHES += bench-accuracy

.PHONY: python verify minilm-models test-python bench-accuracy

# Stages the package in build/python, for PYTHONPATH.
python: venv
	$(call cmake_build,build/extension,-DLOWGEMM_PYTHON=ON -DLOWGEMM_CLI=OFF \
	    -DPython_EXECUTABLE=$(PYTHON) $(PYTHON_CMAKE_FLAGS))
	@mkdir -p build/python/lowgemm
	@find build/python/lowgemm -type l -delete
	@ln -s $(abspath $(wildcard python/lowgemm/*.*)) build/python/lowgemm
	@cmake --install build/extension --component python --prefix build/python >/dev/null

verify: python $(if $(findstring .gguf,$(MODEL))$(findstring .GGUF,$(MODEL)),llama-host)
	@test -n "$(MODEL)" || { echo "Usage: make verify MODEL=model.gguf (or .onnx)" >&2; exit 2; }
	@PYTHONPATH=build/python:. $(PYTHON) python/tools/verify.py "$(patsubst ~/%,$(HOME)/%,$(MODEL))"

# $(CACHE)/models/minilm-{2,4,8}bit.onnx
minilm-models: venv
	@mkdir -p $(CACHE)/models
	@flock $(CACHE)/models/minilm.lock $(PYTHON) tests/python/make_minilm.py $(CACHE)/models

test-python: python llama-host gguf-models minilm-models
	PYTHONPATH=build/python LOWGEMM_MODELS=$(CACHE)/models $(PYTHON) -m pytest -q tests/python

# NumPy's and OpenMP's idle threads would spin against each other.
bench-accuracy: python
	PYTHONPATH=build/python OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(PYTHON) -m bench.accuracy
