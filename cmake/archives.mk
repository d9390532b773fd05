# Archives of the command and the llama.cpp plug-in, which need no Python and no compiler.

.PHONY: dist-linux dist-windows

VERSION := $(shell sed -n 's/^.define LOWGEMM_VERSION "\(.*\)"/\1/p' include/lowgemm.h)
MINGW := x86_64-w64-mingw32
MINGW_PACKAGE := gcc-mingw-w64-x86-64-win32
# The plug-in is to export its own functions alone.
FOR_WINDOWS = -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_SYSTEM_PROCESSOR=AMD64 -DCMAKE_C_FLAGS=-ULOWGEMM_EXPORTS \
    -DCMAKE_EXE_LINKER_FLAGS="-s -static" -DOpenMP_pthread_LIBRARY=$$($(MINGW)-gcc -print-file-name=libwinpthread.a)
PACKAGES += $(MINGW_PACKAGE)

# $(call build_for_archive,SYSTEM,COMPILER,OPTIONS) links OpenMP's runtime into the command.
build_for_archive = cmake -S . -B build/$(1) --log-level=NOTICE $(CMAKE_FLAGS) -DCMAKE_C_COMPILER=$(2) \
        -DOpenMP_gomp_LIBRARY=$$($(2) -print-file-name=libgomp.a) -DCMAKE_EXE_LINKER_FLAGS=-s \
        -DCMAKE_MODULE_LINKER_FLAGS=-s $(3) && \
    cmake --build build/$(1) --target lowgemm_cli lowgemm_ggml

# $(call archive,NAME,ENDING,FILES,TAR'S LETTERS,ITS OPTIONS)
archive = rm -rf build/$(1) && mkdir -p build/$(1) dist && cp $(3) README.md LICENSE build/$(1) && \
    cd build && cmake -E tar $(4) $(1)$(2) $(5) $(1) && mv $(1)$(2) ../dist && rm -r $(1)

dist-linux:
	$(call build_for_archive,linux,$(CC))
	$(call archive,lowgemm-$(VERSION)-linux-$(shell uname -m),.tar.gz,build/linux/lowgemm build/linux/libggml-lowgemm.so,czf)

# MinGW's runtime and its threads ask for their notices to go with the programs.
dist-windows:
	@command -v $(MINGW)-gcc >/dev/null || tests/install-packages $(MINGW_PACKAGE)
	$(call build_for_archive,windows,$(MINGW)-gcc,$(FOR_WINDOWS))
	cp /usr/share/doc/mingw-w64-common/copyright build/windows/NOTICES.txt
	$(call archive,lowgemm-$(VERSION)-windows-x86_64,.zip,$(addprefix build/windows/,lowgemm.exe ggml-lowgemm.dll NOTICES.txt),cf,--format=zip)
