"""Runs the pages' code blocks as a user would, with the wheel and outside the checkout."""

import re
import shlex
import subprocess

import pytest
from pages import code_to_run

from kit import ROOT
from kit.hosts import servers

PYTHON, C = code_to_run("python"), code_to_run("c")
COMMANDS = sorted(
    {
        line.partition("  #")[0].strip()
        for code in code_to_run("sh").values()
        for line in code.splitlines()
    }
)
# It serves what its page's Python has saved.
[SERVE] = [line for line in COMMANDS if "transformers.serve" in line]
COMMANDS.remove(SERVE)

# What a page takes its reader to have, and what must hold once its blocks have run.
NUMPY = "import numpy as np\n"
AROUND_PYTHON = {
    "README.md": ("", "assert 'Lowgemm' in session.get_providers()[0] and 'Paris' in str(answer)"),
    "docs/accuracy.md": (
        f"{NUMPY}import lowgemm; x = np.arange(64.0); w = lowgemm.quantize(np.ones((3, 64)))",
        "assert not np.array_equal(y, reference)",
    ),
    "docs/onnxruntime.md": (
        f"{NUMPY}names = 'input_ids', 'attention_mask', 'token_type_ids'\n"
        "inputs = dict.fromkeys(names, np.ones((1, 4), np.int64))",
        "assert outputs[0].shape == embeddings.shape == (1, 4, 384)",
    ),
    "docs/transformers.md": (
        "",
        "assert embeddings.shape == (2, 384) and 'compute=' in str(encoder[0].model)",
    ),
    "CHANGELOG.md": (
        "import lowgemm.torch",
        "import lowgemm.transformers as t; t.from_pretrained('new')",
    ),
}
AROUND_C = {
    "docs/c-api.md": (
        """size_t n = 16, k = 256, m = 1, parts = 2, threads = 2, data_bytes = 16 * 144;
           static uint8_t data[16 * 144];
           float activations[256] = {1}, bias[16] = {7}, results[16];
           size_t heads = 2, kv_heads = 1, queries = 1, keys = 1, d = 32;
           float q[64] = {1}, out[64];
           uint16_t cache_k[32] = {0};
           uint8_t cache_v[34] = {0x00, 0x3c, 7};
           int32_t ids[] = {0};""",
        "results[0] == 7 && out[0] == 7 && out[32] == 7",
    ),
}
# The path that shows that a server is ready. An RPC worker only takes a connection.
SERVERS = {"llama-server": "/health", "ollama serve": "/api/version", "ggml-rpc-server": None}
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def run(command, folder, variables=None):
    done = subprocess.run(
        command, cwd=folder, env=variables, input="", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout + done.stderr


@pytest.mark.parametrize("page", PYTHON)
def test_python(page, folder, variables):
    before, after = AROUND_PYTHON.get(page, ("", ""))
    # Pages may not rely on the packages of a checkout.
    where = "import sys; assert sys.modules['lowgemm'].__file__.startswith(sys.prefix)"
    run(["python", "-c", "\n".join([before, PYTHON[page], after, where])], folder, variables)
    if page == "docs/transformers.md":
        with serving(SERVE, "/health", folder, variables) as server:
            request = {"model": "smollm2-4bit", "messages": QUESTION, "max_tokens": 12}
            assert "Paris" in str(server.ask("/v1/chat/completions", request))


@pytest.mark.parametrize("page", C)
def test_c(page, tmp_path):
    before, holds = AROUND_C[page]
    (tmp_path / "page.c").write_text(f"""
        #include <lowgemm.h>
        #include <stdio.h>
        #include <stdlib.h>
        int main(void) {{
            {before}
            {C[page]}
            return fputs(lowgemm_last_error(), stderr) < 0 || *lowgemm_last_error() || !({holds});
        }}""")
    flags = ["-std=c11", "-Wall", "-Werror", f"-I{ROOT}/include", "-fopenmp"]
    run(["cc", *flags, "page.c", ROOT / "build/liblowgemm.a", "-lm"], tmp_path)
    run(["./a.out"], tmp_path)


def serving(line, ready, folder, variables):
    """On a free port, in place of the usual one."""
    port = servers.free_port()
    variables = variables | {"LLAMA_ARG_PORT": str(port), "OLLAMA_HOST": f"127.0.0.1:{port}"}
    variables |= {"HOME": str(folder), "XDG_CACHE_HOME": "", "OLLAMA_NO_CLOUD": "1"}
    command = ["env", *shlex.split(re.sub(r"--port \d+", f"--port {port}", line))]
    return servers.serving(command, port, ready, folder, variables)


@pytest.mark.parametrize("line", COMMANDS)
def test_command(line, folder, variables, wheel):
    if line.startswith("pip install"):
        # tests/install builds the package from its source. Here, its extras must exist.
        extras = re.fullmatch(r"pip install '?\.(\[.*\])?'?", line)[1] or ""
        pip = ["python", "-m", "pip", "install", "--dry-run", "--no-index", f"{wheel}{extras}"]
        printed = run(pip, folder, variables)
        assert "does not provide" not in printed
    elif "--compare" not in line and (server := next((s for s in SERVERS if s in line), None)):
        with serving(line, SERVERS[server], folder, variables) as running:
            printed = running.log()
    else:
        briefer = line.replace("lowgemm bench", "lowgemm bench --rounds 1")
        printed = run(["bash", "-c", briefer], folder, variables)
    assert printed
    if "lowgemm run" in line and " -m " in line:
        assert "(100% of the weights)" in printed
