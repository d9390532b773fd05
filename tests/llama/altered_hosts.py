"""Builds the pinned ggml with changes to its private parts. llama.cpp runs on those as it is."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

LAYOUTS = "src/ggml-backend-impl.h"
BUFFERS = "src/ggml-backend.cpp"
META = "src/ggml-backend-meta.cpp"
CPU = "src/ggml-cpu/ggml-cpu.cpp"


def before(file, text, addition):
    return file, text, f"{addition} {text}"


def after(file, text, addition):
    return file, text, f"{text} {addition}"


def fault(file, text, name, statement):
    """The statement runs only while the variable FAULT names it."""
    test = f'getenv("FAULT") && !strcmp(getenv("FAULT"), "{name}")'
    return after(file, text, f"if ({test}) {{ {statement} }}")


# Each edit is a file, and a text with its replacement.
EDITS = {
    # A buffer's methods, and a buffer type's fields, are one place further on.
    "moved": [
        after(LAYOUTS, "ggml_backend_buffer_type_i  iface;", "void *added;"),
        before(BUFFERS, "/* .device  = */", "NULL,"),
        before("src/ggml-cpu/repack.cpp", "/* .device  = */", "NULL,"),
        before(META, "/*device =*/", "NULL,"),
        after(LAYOUTS, "struct ggml_backend_buffer_i {", "void *added;"),
        before(BUFFERS, "/* .free_buffer     = */", "NULL,"),
        before(META, "/* .free_buffer     = */", "NULL,"),
        after(LAYOUTS, "struct ggml_backend_i {", "void *added;"),
        before(CPU, "/* .get_name                = */", "NULL,"),
        before(META, "/* .get_name                = */", "NULL,"),
        fault("src/ggml.c", "size_t ggml_tensor_overhead(void) {", "tensors", "return 400;"),
        fault("src/ggml.c", "params * p, int n_threads) {", "crash", "if (n_threads < 2) abort();"),
        fault(
            "src/ggml-cpu/ops.cpp",
            "memcpy(&scale,         (float *) dst->op_params + 0, sizeof(float));",
            "scale",
            "scale *= 2;",
        ),
        fault(
            "src/ggml-quants.c",
            "block_q6_K * GGML_RESTRICT x, float * GGML_RESTRICT y, int64_t k) {",
            "type",
            "memset(y, 0, k * 4); return;",
        ),
    ],
    # It has a known host's outline, but keeps its count of threads elsewhere.
    "threads": [after(CPU, "struct ggml_backend_cpu_context {", "long added = 1;")],
}

PROJECT = """
cmake_minimum_required(VERSION 3.21)
project(altered C CXX)
add_subdirectory(ggml)
"""
OPTIONS = "-DGGML_NATIVE=OFF -DGGML_LLAMAFILE=OFF -DGGML_CCACHE=OFF -DBUILD_SHARED_LIBS=ON"


def altered_host(name):
    """The folder of the libraries, which is kept beside the source for later runs."""
    source = Path(os.environ["LLAMA_SOURCE"])
    key = hashlib.sha256(repr([EDITS[name], PROJECT, OPTIONS]).encode()).hexdigest()[:12]
    folder = source.parents[1].with_name(f"{source.parents[1].name}-{name}-{key}")
    if (folder / "complete").exists():
        return folder / "build/ggml/src"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(source / "ggml", folder / "ggml")
    (folder / "CMakeLists.txt").write_text(PROJECT)
    for file, old, new in EDITS[name]:
        text = (folder / "ggml" / file).read_text()
        assert old in text, (file, old)
        (folder / "ggml" / file).write_text(text.replace(old, new))
    variables = os.environ | {"CCACHE_BASEDIR": str(folder), "MAKEFLAGS": ""}
    for command in f"-S . -B build -DCMAKE_BUILD_TYPE=None {OPTIONS}", "--build build":
        done = subprocess.run(
            ["cmake", *command.split()], cwd=folder, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-3000:]
    (folder / "complete").touch()
    return folder / "build/ggml/src"
