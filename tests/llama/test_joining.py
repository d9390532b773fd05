"""The ways in, and the hosts in which the plug-in steps aside."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from altered_hosts import altered_host
from models import RUN, evaluate

from kit import ROOT
from kit.models.llama_models import PLUGIN

WAYS = {
    "GGML_BACKEND_PATH": {},
    "LD_PRELOAD": {"plugin": None, "LD_PRELOAD": str(PLUGIN), "LD_BIND_NOW": "1"},
    "run": {"plugin": None, "before": RUN},
}


@pytest.mark.parametrize("way", ["LD_PRELOAD", "run"])
def test_every_way_in_gives_the_same(make_model, way):
    usual, other = evaluate(make_model("tied")), evaluate(make_model("tied"), **WAYS[way])
    assert other.lines() == usual.lines()
    np.testing.assert_array_equal(other.logits, usual.logits)


def test_two_copies_join_once(make_model, tmp_path):
    copy = shutil.copy(PLUGIN, tmp_path / "copy.so")
    both = evaluate(make_model("tied"), LD_PRELOAD=str(copy))
    assert both.lines() == evaluate(make_model("tied")).lines()


def test_it_needs_only_the_c_library():
    listing = subprocess.check_output(["readelf", "-Wd", "--dyn-syms", PLUGIN], text=True)
    needed = re.findall(r"Shared library: \[(?:lib)?(\w+)", listing)
    assert "c" in needed and set(needed) <= {"c", "m", "dl", "pthread", "ld"}
    assert not re.findall(r"UND \w*ggml\w*", listing)


@pytest.mark.parametrize("program", [["/bin/echo"], [sys.executable, "-c", "print()"]])
def test_preloading_leaves_other_programs_alone(program):
    variables = {"LD_PRELOAD": PLUGIN, "LD_BIND_NOW": "1", "LOWGEMM_ISA": "pentium"}
    process = subprocess.run(program, env=variables, capture_output=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, b"\n", b"")


def assert_steps_aside(model, reason, way="GGML_BACKEND_PATH", **variables):
    result = evaluate(model, **WAYS[way], **variables)
    [line] = result.lines()
    assert re.match(f"stepping aside: .*{reason}", line)
    np.testing.assert_array_equal(result.logits, evaluate(model, plugin=None, **variables).logits)


def test_steps_aside_for_a_bad_tier(make_model):
    assert_steps_aside(make_model("tied"), "LOWGEMM_ISA", LOWGEMM_ISA="pentium")


def test_a_bad_thread_count_gets_a_warning(make_model):
    usual, other = evaluate(make_model("tied")), evaluate(make_model("tied"), LOWGEMM_THREADS="all")
    warning, *rest = other.lines()
    assert warning.startswith("packing on one thread: LOWGEMM_THREADS: expected")
    assert rest == usual.lines()


def test_it_can_join_after_a_loader_has_asked_the_host():
    script = "import graphs; graphs.extra_buffer_types(); graphs.our_buffer_type()"
    variables = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests/llama'}"}
    subprocess.run([sys.executable, "-c", script], env=variables, check=True)


# ---- Hosts that we have never seen ----

SHORT = {"PROMPT_TOKENS": "3", "ALL_TOKENS": "4"}  # they are built without optimization


def altered(name, **variables):
    return {"LD_LIBRARY_PATH": str(altered_host(name))} | SHORT | variables


@pytest.mark.parametrize("way", ["GGML_BACKEND_PATH", "LD_PRELOAD"])
def test_an_unknown_layout_is_not_guessed_at(make_model, way):
    reason = r"unknown \(API 3, with 9 and 15 methods\); `lowgemm run"
    assert_steps_aside(make_model("tied"), reason, way, **altered("moved", FAULT="crash"))


def test_an_unknown_layout_is_used_once_it_has_passed_in_a_child(make_model):
    usual = evaluate(make_model("experts"), **SHORT)
    other = evaluate(make_model("experts"), **WAYS["run"], **altered("moved"))
    assert other.lines() == usual.lines()
    assert np.linalg.norm(other.logits - usual.logits) < 0.02 * np.linalg.norm(usual.logits)


@pytest.mark.parametrize(
    ("name", "variables", "reason"),
    [
        ("moved", {"FAULT": "crash"}, "crashed or hung, in a child process"),
        ("moved", {"FAULT": "tensors"}, "the layout of the host's tensors"),
        ("moved", {"FAULT": "scale"}, "test of attention, our result differs from the host's"),
        ("threads", {}, "the layout of the host's backends"),
    ],
)
def test_a_host_that_fails_runs_as_it_does_without_us(make_model, name, variables, reason):
    assert_steps_aside(make_model("tied"), reason, "run", **altered(name, **variables))


def test_a_type_that_the_host_reads_otherwise_is_left_to_it(make_model):
    result = evaluate(make_model("untied"), **WAYS["run"], **altered("moved", FAULT="type"))
    warning, line = result.lines()
    assert warning == "leaving q6_K to the host, which reads that type otherwise"
    assert "; q6_K weights stay with the host" in line


@pytest.fixture(scope="module")
def static_build(tmp_path_factory):
    program = tmp_path_factory.mktemp("static") / "program"
    main = 'extern "C" void ggml_backend_load_all(); int main(int n, char **) {'
    main += "if (n > 1) ggml_backend_load_all(); return 7; }"
    objects = altered_host("threads").rglob("*.o")
    command = ["c++", "-s", "-fopenmp", *objects, "-xc++", "-", "-ldl", "-o", program]
    subprocess.run(command, input=main, text=True, check=True)
    program.with_name("llama-server").symlink_to(program)
    return program


def test_a_static_build_is_named_on_every_way_in(static_build):
    for command, variables in [
        ([*RUN, static_build], {}),
        ([*RUN, static_build, "load"], {}),
        ([*RUN, "/usr/bin/env", static_build.with_name("llama-server"), "load"], {}),
        ([static_build.with_name("llama-server")], {"LD_PRELOAD": PLUGIN}),
        ([static_build, "load"], {"GGML_BACKEND_PATH": PLUGIN}),
    ]:
        process = subprocess.run(command, env=variables, capture_output=True, text=True)
        [line] = re.findall(r"lowgemm: (.*)", process.stderr)
        assert process.returncode == 7
        assert "statically" in line and "BUILD_SHARED_LIBS=ON" in line
