"""Outside C programs that get lowgemm from an installation, or as a subdirectory."""

import json
import re
import shutil
from pathlib import Path

import pytest
from outside import ROOT, run

CONSUMER = Path(__file__).with_name("consumer.c")
VERSION = re.findall(r'LOWGEMM_VERSION "(.*)"', (ROOT / "include/lowgemm.h").read_text())[0]
PRINTED = f"{VERSION} 16256\n"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The main build, installed and then moved: nothing in it may name its first place."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", ROOT / "build", "--prefix", folder / "first", cwd=folder)
    return (folder / "first").rename(folder / "moved")


def library_folder(prefix):
    return next(prefix.rglob("liblowgemm.a")).parent


def build_project(folder, lines, *options):
    shutil.copy(CONSUMER, folder)
    head = "cmake_minimum_required(VERSION 3.18)\nproject(outside C)\n"
    (folder / "CMakeLists.txt").write_text(f"{head}add_executable(app consumer.c)\n{lines}\n")
    run("cmake", "-S.", "-Bbuild", *options, cwd=folder)
    run("cmake", "--build", "build", cwd=folder, CCACHE_BASEDIR=folder)
    assert run("build/app", cwd=folder) == PRINTED


def needs_shared_library(program):
    return "[liblowgemm.so." in run("readelf", "-d", program, cwd=ROOT)


@pytest.mark.parametrize("target", ["lowgemm", "static"])
def test_find_package(prefix, tmp_path, target):
    lines = (
        f"find_package(lowgemm {VERSION} REQUIRED)\ntarget_link_libraries(app lowgemm::{target})"
    )
    build_project(tmp_path, lines, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert needs_shared_library(tmp_path / "build/app") == (target == "lowgemm")


@pytest.mark.parametrize(("compiler", "static"), [("cc", False), ("c++", False), ("cc", True)])
def test_pkg_config(prefix, tmp_path, compiler, static):
    libraries = library_folder(prefix)

    def ask(*questions):
        search = libraries / "pkgconfig"
        return run(
            "pkg-config", *questions, "lowgemm", cwd=tmp_path, PKG_CONFIG_PATH=search
        ).split()

    assert ask("--modversion") == [VERSION]
    flags = ["-static"] * static + ask("--cflags", "--libs", *["--static"] * static)
    run(compiler, CONSUMER, *flags, cwd=tmp_path)
    assert run("./a.out", cwd=tmp_path, LD_LIBRARY_PATH=libraries) == PRINTED
    assert needs_shared_library(tmp_path / "a.out") != static


def test_the_soname_has_a_version(prefix):
    library = library_folder(prefix) / "liblowgemm.so"
    [soname] = re.findall(r"soname: \[(.*)\]", run("readelf", "-d", library, cwd=prefix))
    assert re.fullmatch(r"liblowgemm\.so(\.\d+)+", soname)
    assert library.with_name(soname).samefile(library)


def test_the_installed_command_runs(prefix):
    assert VERSION in run("bin/lowgemm", "info", cwd=prefix)


def test_the_installed_command_finds_the_installed_plug_in(prefix):
    preloaded = run("bin/lowgemm", "run", "printenv", "LD_PRELOAD", cwd=prefix, LD_PRELOAD=None)
    assert preloaded == f"{library_folder(prefix) / 'libggml-lowgemm.so'}\n"


def test_add_subdirectory_leaks_nothing(tmp_path):
    (tmp_path / "lowgemm").symlink_to(ROOT)
    lines = """
        enable_testing()
        add_subdirectory(lowgemm)
        target_link_libraries(app lowgemm::static)
        get_directory_property(folders DIRECTORY lowgemm SUBDIRECTORIES)
        file(WRITE seen "${CMAKE_BUILD_TYPE}${CMAKE_C_FLAGS}${BUILD_SHARED_LIBS}${folders}")
    """
    build_project(tmp_path, lines, "-DLOWGEMM_TIERS=scalar", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    assert (tmp_path / "seen").read_text() == ""
    assert "Total Tests: 0" in run("ctest", "-N", cwd=tmp_path / "build")

    entries = json.loads((tmp_path / "build/compile_commands.json").read_text())
    flags = {
        Path(entry["file"]).name: re.findall(r" (-\S+)", entry["command"]) for entry in entries
    }
    assert flags.pop("consumer.c") == [f"-I{tmp_path}/lowgemm/include", "-o", "-c"]
    assert flags
    assert not any("-Werror" in ours for ours in flags.values())
