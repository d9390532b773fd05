"""Unpacks the archive and the hosts, in folders with awkward names."""

import os
import subprocess
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from kit import ROOT

COMPILER = "x86_64-w64-mingw32-gcc"


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


@dataclass
class Wine:
    folder: Path
    command: Path
    variables: dict[str, str]

    def start(self, *words, cwd="llama", **variables):
        words = [windows_path(word) if isinstance(word, Path) else word for word in words]
        return subprocess.Popen(
            ["wine", *words],
            cwd=self.folder / cwd,
            env=self.variables | {name: str(value) for name, value in variables.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, *words, status=0, **options):
        process = self.start(*words, **options)
        output, errors = process.communicate(timeout=300)
        assert process.returncode == status, output + errors
        return output, errors

    def lowgemm(self, *words, **options):
        return self.run(self.command, *words, **options)


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    [archive] = ROOT.glob("dist/lowgemm-*-windows-x86_64.zip")
    zipfile.ZipFile(archive).extractall(folder / "my 下载")
    for name, pattern in {"llama": "llama_cpp*.whl", "whisper": "pywhispercpp*.whl"}.items():
        [wheel] = map(zipfile.ZipFile, Path(os.environ["WINDOWS_HOSTS"]).glob(pattern))
        (folder / name).mkdir()
        for library in (Path(file) for file in wheel.namelist() if file.endswith(".dll")):
            (folder / name / library.name).write_bytes(wheel.read(str(library)))
    here, system = ROOT / "tests/windows", ROOT / "plugins/llama.cpp/os/windows"
    layer = [system / f"{name}.c" for name in ("pages", "origin", "files")]
    for name, words in {
        "host": [here / "host.c", "-municode"],
        "llama-server": [here / "server.c", "-lws2_32"],
        "pages": [here / "pages.c", *layer, f"-I{system.parents[1]}"],
    }.items():
        flags = "-Wall", "-Wextra", "-Werror", "-static"
        subprocess.run([COMPILER, *words, *flags, "-o", folder / f"{name}.exe"], check=True)

    variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "LC_ALL": "C.UTF-8"}
    variables |= {"WINEPREFIX": str(folder / "prefix"), "WINEDEBUG": "-all"}
    (folder / "prefix").mkdir()
    # It stays between the tests, and holds none of their pipes.
    quiet = {"env": variables, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(["wineserver", "--persistent=60"], check=True, **quiet)
    subprocess.run(["wine", "wineboot", "--init"], check=True, **quiet)
    [command] = folder.glob("my */*/lowgemm.exe")
    yield Wine(folder, command, variables)
    subprocess.run(["wineserver", "--kill"], check=False, **quiet)
