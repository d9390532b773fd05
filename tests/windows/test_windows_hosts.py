"""The plug-in in MSVC's builds of llama.cpp and whisper.cpp, under Wine."""

import os
import re
import shutil
from pathlib import Path

import gguf
import pytest

from kit.models.speech import as_raw_floats, speak

MODELS = Path(os.environ["GGUF_MODELS"])
MODEL = MODELS / "smollm2-Q8_0.gguf"
PROMPT = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,"
ALL = r"\w+ kernels took \d+ tensors, [\d.]+ MiB \(100% of the weights\) and 100% of attention"


def lines(log):
    return re.findall("lowgemm: (.*)", log)


def llama(wine, model=MODEL):
    return wine.folder / "host.exe", "llama", model, PROMPT


def plug_in(wine):
    return "Z:" + str(wine.command.with_name("ggml-lowgemm.dll")).replace("/", "\\")


@pytest.fixture(scope="module")
def hosts_answer(wine):
    answer, log = wine.run(*llama(wine))
    assert "13, 14, 15" in answer and not log
    return answer


@pytest.mark.parametrize("attention", ["fp32", "int16"])
def test_llama(wine, hosts_answer, attention):
    answer, log = wine.lowgemm("run", "--", *llama(wine), LOWGEMM_ATTENTION=attention)
    assert answer == hosts_answer and re.fullmatch(f"lowgemm: {ALL}\n", log)


def test_the_models_pages_are_given_back(wine, hosts_answer):
    process = wine.start(*llama(wine), ENABLE=plug_in(wine), HOLD="1")
    assert process.stdout.readline() + process.stdout.readline() == f"on: 1\n{hosts_answer}"
    mappings = Path(f"/proc/{process.pid}/smaps").read_text()
    process.communicate("\n")
    kilobytes = re.findall(rf"{MODEL.name}\n.*?\nRss: +(\d+)", mappings, re.DOTALL)
    assert kilobytes and 1024 * sum(map(int, kilobytes)) < MODEL.stat().st_size / 2


def test_the_variable_alone_turns_it_on(wine, hosts_answer):
    """As for a service."""
    shutil.copy(wine.command.with_name("ggml-lowgemm.dll"), wine.folder)
    answer, log = wine.run(*llama(wine), GGML_BACKEND_PATH="..\\ggml-lowgemm.dll")
    assert answer == hosts_answer and re.fullmatch(f"lowgemm: {ALL}\n", log)


def test_an_unknown_host_runs_as_it_does_alone(wine, hosts_answer):
    answer, log = wine.lowgemm("run", "--", *llama(wine), UNKNOWN="1")
    [line] = lines(log)
    assert answer == hosts_answer and re.match("stepping aside: .*unknown .API 77.*Windows", line)
    assert wine.run(*llama(wine), UNKNOWN="1", ENABLE=plug_in(wine))[0] == f"on: 0\n{hosts_answer}"


@pytest.mark.parametrize("file_type", ["q5_0", "f16"])
def test_whisper_through_the_exported_function(wine, file_type, tmp_path):
    floats = as_raw_floats(speak(tmp_path, "How are you today?"))
    [library] = wine.folder.glob("whisper/whisper-*.dll")
    model = MODELS / f"whisper-tiny-{file_type}.bin"
    command = wine.folder / "host.exe", "whisper", model, floats, library
    hosts = wine.run(*command, cwd="whisper")[0]
    ours, log = wine.run(*command, cwd="whisper", ENABLE=plug_in(wine), LOWGEMM_CACHE="packed")
    assert "How are you today" in hosts and ours == f"on: 1\n{hosts}"
    assert re.match(f"{ALL}; (these are floats|the packed weights are mapped)", lines(log)[-1])


def test_compare(wine):
    output, log = wine.lowgemm("bench", "--compare", "--rounds=1", "--", *llama(wine))
    assert re.search(r"whole run( +[\d.]+){3}x", output) and re.fullmatch(ALL, lines(log)[0])


def test_pages(wine):
    (wine.folder / "llama/sevens").write_bytes(b"\7" * 200_000)
    if wine.run(wine.folder / "pages.exe", "sevens")[0] == "no copy on write\n":
        pytest.skip("all else passed, but this Wine cannot make a read-only view copy on write")


def test_the_cache(wine, hosts_answer, tmp_path):
    model, cache = tmp_path / "模型 1.gguf", tmp_path / "缓存/a b"
    shutil.copy(MODEL, model)
    command = wine.command, "run", "--cache", cache, "--", *llama(wine, model)

    first, second = (wine.start(*command, HOLD="1") for _ in range(2))
    assert first.stdout.readline() == second.stdout.readline() == hosts_answer
    second_log = second.communicate("\n")[1]
    [file] = cache.iterdir()
    assert file.stat().st_mode & 0o007 == 0
    assert re.match(
        rf" +[\d.]+ MiB +{file.name} +Z:.*模型 1.gguf\n1 file", wine.lowgemm("cache", cache)[0]
    )
    logs = first.communicate("\n")[1] + second_log
    assert logs.count("lowgemm: packing") == 1 and logs.count("are mapped from") == 2

    # Through a mapping, and late in the file, by when the old one is in use.
    written = model.stat()
    *_, last = (t for t in gguf.GGUFReader(model, "r+").tensors if len(t.shape) == 2)
    last.data[:] = last.data[::-1].copy()
    os.utime(model, ns=(written.st_atime_ns, written.st_mtime_ns))
    answer, log = wine.run(*command)
    assert "lowgemm: packing" in log and "are mapped from" in log
    assert "(replaced)" in wine.lowgemm("cache", cache)[0]
    assert answer == wine.lowgemm("run", *llama(wine, model))[0]
    assert "lowgemm: packing" not in wine.run(*command)[1]
    assert list(cache.iterdir()) == [file]
    assert "deleted 1 file" in wine.lowgemm("cache", "clear", cache)[0]
