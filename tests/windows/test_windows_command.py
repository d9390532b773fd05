"""lowgemm.exe from the archive, under Wine."""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest

from kit import ROOT


def running(pattern):
    return subprocess.run(["pgrep", "-f", pattern], check=False).returncode == 0


def test_it_needs_only_the_libraries_of_windows(wine):
    files = wine.command, wine.command.with_name("ggml-lowgemm.dll")
    headers = subprocess.check_output(["x86_64-w64-mingw32-objdump", "-p", *files], text=True)
    needed = {name.lower() for name in re.findall(r"DLL Name: (\w+)", headers)}
    assert needed == {"advapi32", "kernel32", "msvcrt", "ws2_32"}


def test_info_and_help(wine):
    assert re.search(r"llama.cpp +Z:.*my 下载.*ggml-lowgemm.dll", wine.lowgemm("info")[0])
    assert "--cache" in wine.lowgemm("help", "run")[0]


def test_every_tier_has_the_bits_that_it_has_on_linux(wine):
    linux = subprocess.check_output([ROOT / "build/lowgemm", "check", "--quick"], text=True, env={})
    assert wine.lowgemm("check", "--quick")[0] == linux


def test_bench_on_two_threads(wine):
    report = json.loads(wine.lowgemm("bench", "--quick", "--json", "--threads=2", "--rounds=1")[0])
    products = report["layers"][0]["products"]
    assert products and all(0 < product["error"] < 0.01 for product in products)


@pytest.mark.parametrize("before", [["--"], [], ["--cache", 'a "b\\', "--"]])
def test_arguments_and_the_status_pass_through(wine, before):
    words = ["--help", "--", "", "a b", "%PATH%", "& exit 1", "*", 'x"y', "c:\\d e\\", "é模型"]
    command = wine.folder / "host.exe", "echo", "42", *words
    output, errors = wine.lowgemm("run", *before, *command, status=42)
    assert output.endswith("".join(f"[{word}]" for word in words))
    assert output.partition(" echo ")[2] == wine.run(*command, status=42)[0].partition(" echo ")[2]
    assert errors.startswith("lowgemm: the program did not load the plug-in")


def test_the_line_goes_on_as_it_was_typed(wine):
    tail = '..\\host echo 0  "a""b"   c"d e"\\'
    (wine.folder / "llama/typed.bat").write_text(f'@"%COMMAND%" "run"  --  {tail}\r\n')
    path = "Z:" + str(wine.command).replace("/", "\\")
    assert wine.run("cmd", "/c", "typed.bat", COMMAND=path)[0].splitlines()[0] == tail


def test_what_cannot_run_is_named(wine):
    (wine.folder / "llama/script.cmd").write_text("@echo ran")
    assert "no such program" in wine.lowgemm("run", "absent", status=127)[1]
    assert "`cmd /c`" in wine.lowgemm("run", "script", "& echo", status=126)[1]
    assert "cannot run" in wine.lowgemm("run", "llama.dll", status=126)[1]


def test_ctrl_c_is_the_programs_to_handle(wine):
    process = wine.start(wine.command, "run", wine.folder / "host.exe", "wait")
    assert process.stdout.readline() == "ready\n"
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate(timeout=30)[0] == "event 0\n"
    assert process.returncode == 5


def test_the_program_ends_with_the_command(wine):
    process = wine.start(wine.command, "run", wine.folder / "host.exe", "wait")
    assert process.stdout.readline() == "ready\n"
    process.kill()
    assert process.communicate(timeout=30)[0] == ""


def test_compare_starts_and_stops_a_server(wine):
    server = wine.folder / "llama-server.exe"
    ours = {"GGML_BACKEND_PATH": "ggml-lowgemm.dll"}  # as after `setx`
    output, errors = wine.lowgemm("bench", "--compare", "--", server, "-m", 'a "b" c\\', **ours)
    assert re.search(r"prompt of 10 +100.00 +200.00 +2.00x\n.*\nThe answers are the same", output)
    assert "Round 2 of 2, without the plug-in" in errors
    assert not running(f"{wine.folder.name}.llama-server")
    assert "on its own" in wine.lowgemm("bench", "--compare", "--", server, status=2)[1]


def test_the_readmes_first_command(wine):
    (folder := wine.folder / "my server").mkdir()
    for file in wine.command, *wine.command.parent.glob("*.dll"), wine.folder / "llama-server.exe":
        shutil.copy(file, folder)
    line = re.findall(r"```bat\n(.*)", (ROOT / "README.md").read_text())[0]
    (folder / "first.bat").write_text(f"@{line}\r\n")
    assert "2.00x" in wine.run("cmd", "/c", "first.bat", cwd=folder)[0]
