# The wheel and the source package, and the tests of every way to install lowgemm.

PACKAGES += git pkg-config qemu-user
TESTS += test-install
.PHONY: dist test-install

# The wheel uses the process's libgomp: a bundled copy would spin against PyTorch's.
dist: dist-linux venv onnxruntime-headers
	@rm -rf dist/*.whl build/wheel build/unrepaired
	$(PYTHON) -m build --quiet --no-isolation --sdist
	$(PYTHON) -m build --quiet --no-isolation --wheel -Cbuild-dir=build/wheel -o build/unrepaired
	PATH="$(VENV)/bin:$$PATH" auditwheel repair --exclude libgomp.so.1 -w dist build/unrepaired/*.whl

# Python's builds would name another compiler, and so miss the objects in ccache.
dist test-install: export CC := $(CC)

test-install: all dist
	$(PYTHON) -m pytest -q tests/install
