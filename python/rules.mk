PACKAGES += python3-dev python3-venv

.PHONY: python minilm-models

# Stages the package in build/python, for PYTHONPATH.
python: venv
	$(call cmake_build,build/extension,-DLOWGEMM_PYTHON=ON -DLOWGEMM_CLI=OFF \
	    -DPython_EXECUTABLE=$(PYTHON) $(PYTHON_CMAKE_FLAGS))
	@mkdir -p build/python/lowgemm
	@find build/python/lowgemm -type l -delete
	@ln -s $(abspath $(wildcard python/lowgemm/*.*)) build/python/lowgemm
	@cmake --install build/extension --component python --prefix build/python >/dev/null

# $(CACHE)/models/minilm-{2,4,8}bit.onnx
minilm-models: venv
	@mkdir -p $(CACHE)/models
	@flock $(CACHE)/models/minilm.lock $(PYTHON) tests/python/make_minilm.py $(CACHE)/models
