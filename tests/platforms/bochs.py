"""Runs x86-64 Linux programs in Bochs, the one emulator that has AVX-512."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from programs import run

# Bochs 2.7 reports XSAVES and a few other features that then hang the guest. The rest saves time.
KERNEL_OPTIONS = (
    "initrd=/initrd console=ttyS0,115200 loglevel=0 mitigations=off cryptomgr.notests nokaslr "
    "noxsaves nopku clearcpuid=xsaves,xsavec,pku,fsrm,aperfmperf"
)
BOOT_LOADER = ["/usr/lib/ISOLINUX/isolinux.bin", "/usr/lib/syslinux/modules/bios/ldlinux.c32"]
MACHINE = """
cpu: model={model}, ips=100000000, reset_on_triple_fault=0
memory: guest=192, host=192
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/vgabios/vgabios.bin
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
display_library: term
sound: driver=dummy
speaker: enabled=0
panic: action=fatal
"""
END = "the guest has finished"


def copy_program(program, root):
    """Copies a program and its shared libraries to the same paths under `root`."""
    for path in [str(program), *re.findall(r"(/.*) \(0x", run("ldd", program).stdout)]:
        copy = root / path.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)


def write_disc(folder, commands):
    root, disc = folder / "root", folder / "disc"
    for program in ["/bin/sh", *(command[0] for command in commands)]:
        copy_program(program, root)
    lines = [f"{shlex.join(map(str, words))}; echo guest status $?" for words in commands]
    (root / "init").write_text("\n".join(["#!/bin/sh", *lines, f"echo {END}", "read _\n"]))
    (root / "init").chmod(0o755)
    (root / "dev/shm").mkdir(parents=True)  # clang's OpenMP aborts without it

    disc.mkdir()
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    run("cpio", "--create", "--format=newc", "-O", disc / "initrd", stdin=names, cwd=root)
    shutil.copy(os.environ["GUEST_KERNEL"], disc / "vmlinuz")
    for path in BOOT_LOADER:
        shutil.copy(path, disc)
    (disc / "isolinux.cfg").write_text(f"default /vmlinuz {KERNEL_OPTIONS}\n")
    bootable = ["-b", "isolinux.bin", "-no-emul-boot", "-boot-load-size", 4, "-boot-info-table"]
    run("genisoimage", *bootable, "-o", folder / "disc.iso", disc)


def boot(folder, seconds=900):
    """Returns what the guest wrote to its console."""
    console, log = folder / "console", folder / "log"
    console.touch()
    (folder / "debugger").write_text("continue\n")  # Debian's Bochs starts in its debugger
    with log.open("w") as output:
        bochs = subprocess.Popen(
            ["bochs", "-q", "-f", "machine", "-rc", "debugger"],
            cwd=folder,
            env=os.environ | {"TERM": "vt100"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + seconds
        while END not in (text := console.read_text(errors="replace")):
            running = bochs.poll() is None and time.monotonic() < deadline
            assert running, f"the guest stopped short:\n{text}\n{log.read_text()[-2000:]}"
            time.sleep(0.2)
        return text
    finally:
        bochs.kill()
        bochs.wait()


def run_in_bochs(model, commands):
    """Runs the commands after one boot, asserts that they succeed and returns their outputs."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_disc(folder, commands)
        (folder / "machine").write_text(MACHINE.format(model=model))
        console = boot(folder)
    results = re.findall(r"(.*?)guest status (\d+)\n", console, re.DOTALL)
    assert [status for _, status in results] == ["0"] * len(commands), console
    return [output for output, _ in results]
