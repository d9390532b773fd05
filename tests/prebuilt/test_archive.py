"""The archive for Linux: its command, and the docs' recipes for services."""

import os
import re
import subprocess
import tarfile
from pathlib import Path

import pytest

from kit import ROOT
from kit.hosts import servers

PREBUILT, MODEL = (
    Path(os.environ["PREBUILT"]),
    Path(os.environ["GGUF_MODELS"], "smollm2-Q4_K_M.gguf"),
)
LLAMA, OLLAMA = PREBUILT / "llama.cpp-9222/bin", PREBUILT / "ollama-0.24.0/bin/ollama"
PAGE = (ROOT / "docs/llama-cpp.md").read_text()
ALL = "(100% of the weights) and 100% of attention"


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    [archive] = ROOT.glob("dist/lowgemm-*-linux-*.tar.gz")
    folder = tmp_path_factory.mktemp("archive")
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    return folder / archive.name.removesuffix(".tar.gz")


def test_it_needs_only_the_c_library(unpacked):
    headers = subprocess.check_output(["objdump", "-p", *unpacked.glob("*lowgemm*")], text=True)
    assert set(re.findall(r"NEEDED +(lib\w+)", headers)) == {"libc", "libm"}


def compare(unpacked, *program, status=0, **variables):
    command = [unpacked / "lowgemm", "bench", "--compare", "--rounds=1", "--", *program]
    variables |= {"LOWGEMM_FIRST": "1", "OLLAMA_FLASH_ATTENTION": "1"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    assert status or done.stderr.count(ALL) == 1
    return re.findall(r"^(\w+).*(?: +[\d.]+){3}x$", done.stdout, re.MULTILINE), done


def test_compare_llama_bench(unpacked):
    options = ["-p", "8", "-n", "2", "-r", "1", "-t", "2", "-fa", "1"]
    assert compare(unpacked, LLAMA / "llama-bench", "-m", MODEL, *options)[0] == ["pp8", "tg2"]


def test_compare_llama_server(unpacked):
    rows, done = compare(unpacked, LLAMA / "llama-server", "-m", MODEL, "-t", "1", "--port", "1")
    assert rows == ["prompt", "generation"] and "The answers are the same" in done.stdout
    _, done = compare(unpacked, LLAMA / "llama-server", "-m", "absent.gguf", status=2)
    assert "absent.gguf" in done.stderr and "failed on its own" in done.stderr


def test_compare_ollama_and_leave_its_downloads_alone(unpacked, tmp_path):
    with servers.ollama([], OLLAMA, MODEL, tmp_path):
        (download := tmp_path / f".ollama/models/blobs/sha256-{64 * 'a'}-partial").touch()
    rows, done = compare(unpacked, OLLAMA, "run", "local", HOME=tmp_path)
    assert rows == ["prompt", "generation"] and "The answers are the same" in done.stdout
    assert download.exists()
    assert (
        "OLLAMA_MODELS"
        in compare(unpacked, OLLAMA, "run", "other", status=2, HOME=tmp_path)[1].stderr
    )
    assert "ollama run MODEL" in compare(unpacked, OLLAMA, "serve", status=2)[1].stderr


@pytest.mark.parametrize("own_engine", ["0", "1"])
def test_the_recipes_for_services(unpacked, own_engine, tmp_path):
    unit = " ".join(re.findall(r"^Environment=(.*)", PAGE, re.MULTILINE)).split()
    assert unit == re.findall(r" -e (\S+)", PAGE)
    variables = dict(word.replace("/opt/lowgemm", str(unpacked)).split("=") for word in unit)
    variables |= {"OLLAMA_NEW_ENGINE": own_engine, "LOWGEMM_FIRST": "1"}
    with servers.ollama([], OLLAMA, MODEL, tmp_path, **variables) as server:
        answer = servers.generate(server, "The capital of France is", num_predict=4, temperature=0)
        server.log_with(ALL)
    assert "Paris" in answer["response"] and server.log().count(ALL) == 1
