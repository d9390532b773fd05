"""One wheel, installed outside the checkout, in programs that others built."""

import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import gguf
import numpy as np
import pytest

from kit import ROOT
from kit.hosts import servers
from kit.models.bert import write_bert
from kit.models.llama_models import HOST, Shape, random_model, write_model
from kit.models.speech import as_raw_floats, speak

PREBUILT, MODELS = Path(os.environ["PREBUILT"]), Path(os.environ["GGUF_MODELS"])
OLD, NEW = PREBUILT / "llama.cpp-6191/bin", PREBUILT / "llama.cpp-9222/bin"
MODEL = MODELS / "smollm2-Q4_K_M.gguf"
PROMPT = "The capital of France is"
TOOK = " kernels took "
ALL = r"\w+ kernels took \d+ tensors, [\d.]+ MiB \(100% of the weights\) and 100% of attention"
FLOAT = r"\w+ kernels took .* \(100% of the weights\) and .*; these are floats, .*: `{} .*`"
CLEAN = {"PATH": "/usr/bin:/bin", "LOWGEMM_FIRST": "1"}


def run(*command, **variables):
    done = subprocess.run(
        command, env=CLEAN | variables, cwd="/", input="", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return done


def the_line(log):
    [line] = re.findall(r"lowgemm: (?!packing \d)(.*)", log)
    return line


def install(python, *requirements):
    [wheel] = ROOT.glob("dist/*.whl")
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, wheel, *requirements], check=True)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Its name has a space, at which LD_PRELOAD would split a path."""
    folder = tmp_path_factory.mktemp("my programs")
    venv.create(folder, symlinks=True)
    install(folder / "bin/python", "diskcache", "jinja2", "typing_extensions")
    return folder / "bin"


@pytest.fixture(scope="module")
def launcher(environment):
    return [environment / "lowgemm", "run", "--"]


@pytest.fixture(params=[(OLD, "-fa"), (NEW, "")], ids=["old", "new"])
def llama_server(request, tmp_path):
    programs, flash = request.param

    def start(launcher, model, options=""):
        port = servers.free_port()
        options += f" {flash} -c 512 --host 127.0.0.1 --port {port}"
        command = [*launcher, programs / "llama-server", "-m", model, *options.split()]
        return servers.serving(command, port, "/health", tmp_path, CLEAN)

    return start


def test_llama_server(launcher, llama_server):
    with llama_server(launcher, MODEL) as server:
        assert re.fullmatch(ALL, the_line(server.log()))  # before the first request
        answer = server.ask("/completion", {"prompt": PROMPT, "n_predict": 4, "temperature": 0})
    assert "Paris" in answer["content"]
    assert re.fullmatch(ALL, the_line(server.log()))
    assert server.process.returncode == 0  # it had its own Ctrl-C


def test_two_servers_share_one_cached_copy(environment, llama_server, tmp_path):
    launcher = [environment / "lowgemm", "run", "--cache", tmp_path / "cache", "--"]
    with llama_server(launcher, MODEL) as first, llama_server(launcher, MODEL) as second:
        [file] = (tmp_path / "cache").iterdir()
        for server in first, second:
            question = {"prompt": PROMPT, "n_predict": 4, "temperature": 0}
            assert "Paris" in server.ask("/completion", question)["content"]
        mappings = Path(f"/proc/{second.process.pid}/smaps").read_text()
    assert "lowgemm: packing" in first.log() and "lowgemm: packing" not in second.log()
    [own_kilobytes] = re.findall(rf"{file.name}\n.*?\nPss: +(\d+)", mappings, re.DOTALL)
    assert 0.45 < 1024 * int(own_kilobytes) / file.stat().st_size < 0.55


def test_answers_have_the_same_bits_alone_and_beside_others(launcher, llama_server, tmp_path):
    """These builds have a BLAS backend, and the newer one rotates a quantized cache."""
    shape = Shape(layers=2, width=256, hidden=512, heads=4, kv_heads=2, vocabulary=512, experts=40)
    random_model(model := tmp_path / "model.gguf", shape, "Q4_K_M", tokens=True)
    prompts = [PROMPT, 2 * PROMPT[::-1], "Hello"]
    settings = {"n_predict": 6, "temperature": 0, "n_probs": 5, "cache_prompt": False}
    settings["grammar"] = "root ::= [a-z]{9}"

    def chances(answer):
        steps = answer["completion_probabilities"]
        return [[(each["id"], each["logprob"]) for each in s["top_logprobs"]] for s in steps]

    launcher = ["env", "LOWGEMM_ATTENTION=int16", *launcher]  # where that rotation's bits show
    with llama_server(launcher, model, "-np 3 -ctk q8_0 -ctv q8_0") as server:
        together = server.ask("/completion", settings | {"prompt": prompts})
        alone = [server.ask("/completion", settings | {"prompt": each}) for each in prompts]
    together.sort(key=lambda answer: answer["index"])
    assert all(map(chances, alone)) and list(map(chances, together)) == list(map(chances, alone))


def test_minilm_gives_the_hosts_embeddings(launcher, llama_server):
    def embed(before):
        with llama_server(before, MODELS / "minilm-F16.gguf", "--embeddings") as server:
            answers = server.ask("/embedding", {"content": [PROMPT, 20 * "A cat sat there. "]})
        return np.array([answer["embedding"][0] for answer in answers]), server.log()

    (hosts, _), (ours, log) = embed([]), embed(launcher)
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(hosts, axis=1)
    assert min((ours * hosts).sum(axis=1) / lengths) > 0.99999
    assert re.fullmatch(FLOAT.format("llama-quantize"), the_line(log))


def test_a_mixture_of_experts(launcher, llama_server, tmp_path):
    """The truth is the host's result for the same weights as floats."""
    shape = Shape(layers=2, width=256, hidden=512, heads=4, kv_heads=2, vocabulary=512, experts=6)
    model, floats = tmp_path / "model.gguf", tmp_path / "floats.gguf"
    random_model(model, shape, "Q4_K_M", tokens=True)
    matrices = [tensor for tensor in gguf.GGUFReader(model).tensors if len(tensor.shape) > 1]
    values = [(t.name, gguf.dequantize(t.data, t.tensor_type), None) for t in matrices]
    write_model(floats, shape, values, tokens=True)

    def embed(before, file):
        with llama_server(before, file, "--embeddings --pooling none") as server:
            [answer] = server.ask("/embedding", {"content": 2 * PROMPT})
        return np.array(answer["embedding"]), server.log()

    (truth, _), (ours, log) = embed([], floats), embed(launcher, model)
    errors = np.linalg.norm(ours - truth, axis=1) / np.linalg.norm(truth, axis=1)
    assert len(errors) == 2 * len(PROMPT) and 0 < np.median(errors) < 0.03
    assert np.sum(errors > 0.05) <= 3  # rounding can tip a token to another expert
    assert re.search(r"took 17 tensors.* and 100% of attention$", the_line(log))


def test_pywhispercpp(environment, tmp_path):
    install(environment / "python", "pywhispercpp==1.5.1")
    code = f"""
import lowgemm.llama_cpp, numpy as np
from pywhispercpp.model import Model
print(lowgemm.llama_cpp.enable())
samples = np.fromfile({str(as_raw_floats(speak(tmp_path)))!r}, "f4")
model = Model({str(MODELS / "whisper-tiny-q5_0.bin")!r}, n_threads=2)
print(model.transcribe(samples))
"""
    done = run(environment / "python", "-c", code, HOME=tmp_path)
    assert re.match("True.*How are you", done.stdout, re.DOTALL)
    assert re.fullmatch(ALL, the_line(done.stderr))


@pytest.mark.parametrize(
    ("file_type", "line"),
    [
        ("q5_0", f"{ALL}; the packed weights are mapped from .*"),
        ("f16", FLOAT.format("whisper-quantize")),
    ],
    ids=["q5_0", "f16"],
)
@pytest.mark.parametrize("processors", ["1", "2"])
def test_whisper(launcher, file_type, line, processors, tmp_path):
    speech = speak(tmp_path)
    program = PREBUILT / "whisper.cpp-1.8.3/bin/whisper-cli"
    model = MODELS / f"whisper-tiny-{file_type}.bin"
    command = [*launcher, program, "-m", model, "-t", "2", "-p", processors, speech]
    done = run(*command, LOWGEMM_CACHE=tmp_path / "cache")
    assert ("how are you" if processors == "1" else "you") in done.stdout.lower()
    assert re.fullmatch(line, the_line(done.stderr))


@pytest.mark.parametrize(
    ("own_engine", "remark"),
    [("0", "the packed weights are mapped from .*"), ("1", "LOWGEMM_CACHE has no effect here.*")],
    ids=["llama.cpp engine", "own engine"],
)
def test_ollama(environment, own_engine, remark, tmp_path):
    launcher = [environment / "lowgemm", "run", "--cache", "--"]
    program = PREBUILT / "ollama-0.24.0/bin/ollama"
    settings = {"OLLAMA_NEW_ENGINE": own_engine, "OLLAMA_FLASH_ATTENTION": "1"}
    with servers.ollama(
        launcher, program, MODEL, tmp_path, LOWGEMM_FIRST="1", **settings
    ) as server:
        answer = servers.generate(server, PROMPT, num_predict=4, temperature=0)
        server.log_with(TOOK)
    assert "Paris" in answer["response"]
    assert re.fullmatch(f"{ALL}; {remark}", the_line(server.log()))


def test_ollamas_first_embedding_has_its_line_under_any_name(launcher, tmp_path):
    original = PREBUILT / "ollama-0.24.0/bin/ollama"
    program = original.with_name(f"renamed-{os.getpid()}")  # it finds its libraries from here
    program.hardlink_to(original)
    model = write_bert(tmp_path / "model.gguf")
    settings = {"OLLAMA_NEW_ENGINE": "1", "OLLAMA_FLASH_ATTENTION": "1", "LOWGEMM_FIRST": "1"}
    try:
        with servers.ollama(launcher, program, MODEL, tmp_path, **settings) as server:
            servers.generate(server, PROMPT, num_predict=1)
            assert re.fullmatch(ALL, the_line(server.log_with(TOOK)))
        (tmp_path / "Modelfile").unlink()
        with servers.ollama(launcher, program, model, tmp_path, **settings) as server:
            server.ask("/api/embed", {"model": "local", "input": "text"})
            line = the_line(server.log_with(TOOK))
    finally:
        program.unlink()
    assert (
        re.fullmatch(FLOAT.format("ollama create"), line) and "OLLAMA_FLASH_ATTENTION" not in line
    )


def test_ollamas_client_gets_a_hint(launcher):
    done = run(*launcher, PREBUILT / "ollama-0.24.0/bin/ollama", "run", "--help", HOME="/")
    assert the_line(done.stderr).endswith("`lowgemm run -- ollama serve`")


ANSWER = f"""
import llama_cpp
model = llama_cpp.Llama({str(MODEL)!r}, flash_attn=True, verbose=False)
print(model({PROMPT!r}, max_tokens=4, temperature=0)["choices"][0]["text"])
"""
ENABLE = "import lowgemm.llama_cpp; print(lowgemm.llama_cpp.enable())\n"


@pytest.fixture(scope="module", params=["0.3.16", "0.3.38"])
def python(request, environment, tmp_path_factory):
    """A Python with that llama-cpp-python and our wheel, and its variables."""
    if request.param == "0.3.38":
        variables = {"PYTHONPATH": os.environ["LLAMA_PACKAGE"], "LLAMA_CPP_LIB_PATH": HOST}
        return environment / "python", variables
    folder = tmp_path_factory.mktemp("packages")
    install(OLD / "python", "--no-deps", "--target", folder)
    return OLD / "python", {"PYTHONPATH": folder}


@pytest.mark.parametrize(
    ("launched", "before"),
    [(False, ENABLE), (True, ""), (True, 2 * ENABLE)],
    ids=["enable", "run", "both"],
)
def test_llama_cpp_python(launcher, python, launched, before):
    done = run(*launcher * launched, python[0], "-c", before + ANSWER, **python[1])
    assert "Paris" in done.stdout and "False" not in done.stdout
    assert re.fullmatch(ALL, the_line(done.stderr))


def test_one_embedding_with_a_float_model(launcher, python, tmp_path):
    file = str(write_bert(tmp_path / "model.gguf"))
    model = f"llama_cpp.Llama({file!r}, embedding=True, verbose=False)"
    code = f"import llama_cpp; model = {model}; print(len(model.embed('text')))"
    done = run(*launcher, python[0], "-c", code, **python[1])
    assert done.stdout == "128\n"
    assert re.fullmatch(FLOAT.format("llama-quantize"), the_line(done.stderr))


def test_enabling_late_warns_of_the_earlier_model_and_serves_the_later(python):
    done = run(python[0], "-c", ANSWER + ENABLE + ANSWER, **python[1])
    assert re.search("Paris.*True.*Paris", done.stdout, re.DOTALL)
    assert re.search("RuntimeWarning: .* loaded before enable", done.stderr)
    assert re.fullmatch(ALL, the_line(done.stderr))


def test_a_chat_model_and_an_embedder_have_a_line_each(launcher, python, tmp_path):
    """Both are loaded before either runs."""
    file = str(write_bert(tmp_path / "model.gguf"))
    embedder = f"llama_cpp.Llama({file!r}, embedding=True, verbose=False)"
    code = f"import llama_cpp; embedder = {embedder}{ANSWER}embedder.embed('text')"
    done = run(*launcher, python[0], "-c", code, **python[1])
    chat, embedding = re.findall("lowgemm: (.*)", done.stderr)
    assert re.fullmatch(ALL, chat) and re.fullmatch(FLOAT.format("llama-quantize"), embedding)


def test_a_reason_is_not_lost_while_python_hides_standard_error(launcher, python):
    done = run(*launcher, python[0], "-c", ANSWER, LOWGEMM_ISA="pentium", **python[1])
    assert the_line(done.stderr).startswith("stepping aside: LOWGEMM_ISA")


def test_a_second_ggml_in_one_process_is_named(launcher):
    code = f"""
import ctypes
for path in {[str(HOST / "libllama.so"), str(OLD / "../lib/libllama.so")]}:
    ctypes.CDLL(path).llama_print_system_info()
"""
    log = run(*launcher, OLD / "python", "-c", code).stderr
    assert "second ggml" in the_line(log)
