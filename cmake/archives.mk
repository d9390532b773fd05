# Archives of the command and the llama.cpp plug-in, which need no Python and no compiler.

.PHONY: dist-linux dist-windows

VERSION := $(shell sed -n 's/^.define LOWGEMM_VERSION "\(.*\)"/\1/p' include/lowgemm.h)
MINGW := x86_64-w64-mingw32
MINGW_PACKAGE := gcc-mingw-w64-x86-64-win32
# The plug-in is to export its own functions alone.
FOR_WINDOWS := -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_SYSTEM_PROCESSOR=AMD64 -DCMAKE_C_FLAGS=-ULOWGEMM_EXPORTS
PACKAGES += $(MINGW_PACKAGE)

# $(call build_for_archive,SYSTEM,OPTIONS)
build_for_archive = cmake -S . -B build/$(1) --log-level=NOTICE $(CMAKE_FLAGS) $(2) \
        -DCMAKE_EXE_LINKER_FLAGS=-s -DCMAKE_MODULE_LINKER_FLAGS=-s && \
    cmake --build build/$(1) --target lowgemm_cli lowgemm_ggml

# $(call archive,NAME,ENDING,FILES,TAR'S LETTERS,ITS OPTIONS)
archive = rm -rf build/$(1) && mkdir -p build/$(1) dist && cp $(3) README.md LICENSE build/$(1) && \
    cd build && cmake -E tar $(4) $(1)$(2) $(5) $(1) && mv $(1)$(2) ../dist && rm -r $(1)

# OpenMP's runtime is linked into the command.
dist-linux:
	$(call build_for_archive,linux,-DOpenMP_gomp_LIBRARY=$$($(CC) -print-file-name=libgomp.a))
	$(call archive,lowgemm-$(VERSION)-linux-$(shell uname -m),.tar.gz,build/linux/lowgemm build/linux/libggml-lowgemm.so,czf)

# MinGW's runtime asks for its notices to go with the programs.
dist-windows:
	@command -v $(MINGW)-gcc >/dev/null || tests/install-packages $(MINGW_PACKAGE)
	$(call build_for_archive,windows,-DCMAKE_C_COMPILER=$(MINGW)-gcc $(FOR_WINDOWS))
	cp /usr/share/doc/mingw-w64-common/copyright build/windows/NOTICES.txt
	$(call archive,lowgemm-$(VERSION)-windows-x86_64,.zip,$(addprefix build/windows/,lowgemm.exe ggml-lowgemm.dll NOTICES.txt),cf,--format=zip)
