# Builds with gcc and clang for x86-64 and Arm64, and runs every tier's machine code in emulators.

PACKAGES += clang g++ libomp-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
PACKAGES += bochs bochs-term bochsbios vgabios isolinux syslinux-common genisoimage cpio
LIGHT_TESTS += test-command
TESTS += platform-tests

GUEST_KERNEL := $(CACHE)/guest/vmlinuz
STATIC_CROSS := -DLOWGEMM_OPENMP=OFF -DCMAKE_EXE_LINKER_FLAGS=-static
FOR_ARM := $(STATIC_CROSS) -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64

PLATFORM_clang := -DCMAKE_C_COMPILER=clang
PLATFORM_arm-gcc := $(FOR_ARM) -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc
PLATFORM_arm-clang := $(FOR_ARM) -DCMAKE_C_COMPILER=clang -DCMAKE_C_COMPILER_TARGET=aarch64-linux-gnu

.PHONY: test-command test-platforms platform-tests

platform-%:
	$(call cmake_build,build/platforms/$*,-DLOWGEMM_WERROR=ON $(PLATFORM_$*))

test-command: all light-venv
	$(LIGHT_PYTHON) -m pytest $(patsubst %,tests/platforms/test_%.py,command run examples)

# `make test-all` emulates only gcc's build for x86-64.
test-platforms: export ALL_EMULATIONS := 1
test-platforms: all platform-tests

# This only reads build/, so it can run beside the tests that configure that folder.
platform-tests: platform-clang platform-arm-gcc platform-arm-clang venv $(GUEST_KERNEL)
	GUEST_KERNEL=$(GUEST_KERNEL) $(PYTHON) -m pytest \
	    tests/platforms/test_builds.py tests/platforms/test_cpus.py

# What Bochs boots. The package is only unpacked, never installed.
$(GUEST_KERNEL):
	mkdir -p $(@D)
	cd $(@D) && rm -f *.deb && apt-get download -qq \
	    $$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends:/ { print $$2; exit }')
	dpkg-deb --fsys-tarfile $(@D)/*.deb | tar -xO --wildcards './boot/vmlinuz-*' >$@.part
	rm $(@D)/*.deb
	mv $@.part $@
