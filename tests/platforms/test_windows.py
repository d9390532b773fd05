"""The MinGW build, under Wine, on every tier that this CPU runs."""

import json
from os.path import dirname

import pytest
from programs import ROOT, on_x86_linux, read_check, run

pytestmark = on_x86_linux

BUILD = ROOT / "build/platforms/windows"


def folder_of(library):
    return dirname(run("x86_64-w64-mingw32-gcc", f"-print-file-name={library}").stdout)


@pytest.fixture(scope="module")
def wine():
    variables = {
        "WINEPREFIX": str(BUILD / "wine"),
        "WINEDEBUG": "-all",
        "WINEPATH": ";".join(map(folder_of, ["libgomp-1.dll", "libwinpthread-1.dll"])),
    }
    yield (lambda *arguments: run("wine", BUILD / "lowgemm.exe", *arguments, **variables).stdout)
    run("wineserver", "--wait", **variables)


def test_check(wine, native):
    assert read_check(wine("check")).hashes.keys() == native.hashes.keys()


def test_the_bits_are_those_of_linux(wine, native):
    assert read_check(wine("check", "--quick")) == native


def test_bench_on_two_threads(wine, native):
    report = json.loads(wine("bench", "--quick", "--json", "--threads=2", "--rounds=1"))
    assert report["tier"] == native.tier
    assert all(0 < product["error"] < 0.01 for product in report["layers"][0]["products"])
