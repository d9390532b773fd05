"""The line that tells what the plug-in took, and why it took no more."""

import re
import subprocess

import numpy as np
import pytest
from models import RUN, evaluate

from kit.models.bert import write_bert
from kit.models.llama_models import HOST


@pytest.mark.parametrize(
    ("file_type", "variables", "words"),
    [
        ("Q4_0", {"REPACK": "0"}, "took 0% of the weights and 100% of attention; .*--no-repack"),
        ("F16", {}, r"\(100% of the weights\) and 100% of attention; .*llama-quantize .* Q8_0`$"),
        ("Q4_0", {"FLASH": "0"}, r"\(100% of the weights\) and attention's products; .*-fa on"),
        ("Q4_0", {"FLASH": "0", "K_CACHE": "8"}, "and 0% of attention; attention stays .*-fa on"),
    ],
)
def test_what_is_left_comes_with_its_remedy(make_model, file_type, variables, words):
    [line] = evaluate(make_model("tied", file_type), **variables).lines()
    assert re.search(words, line)


def test_it_can_be_silenced(make_model):
    usual, quiet = evaluate(make_model("tied")), evaluate(make_model("tied"), LOWGEMM_LOG="0")
    assert not quiet.lines()
    np.testing.assert_array_equal(quiet.logits, usual.logits)
    assert not evaluate(make_model("tied"), LOWGEMM_LOG="0", LOWGEMM_ISA="pentium").lines()


def bench_lines(*arguments):
    """llama-bench hides all of the host's own log."""
    command = [
        *RUN,
        HOST / "llama-bench",
        *arguments,
        *["-p", "8", "-n", "2", "-r", "2", "-t", "2"],
    ]
    process = subprocess.run(command, env={"LOWGEMM_FIRST": "1"}, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return re.findall("^lowgemm: .*", process.stderr, re.MULTILINE)


def test_each_model_has_its_own(make_model):
    models = make_model("tied"), make_model("tied", "F16"), make_model("experts")
    lines = bench_lines("-m", ",".join(map(str, models)))
    assert lines == [f"lowgemm: {evaluate(model).lines()[0]}" for model in models]


def test_it_comes_once_more_if_a_later_context_changes_attention(make_model):
    off, on = bench_lines("-m", make_model("tied"), "-fa", "off,on", "-ub", "4,8")
    assert off.startswith(on.replace("100% of attention", "attention's products; "))


def test_a_program_that_ends_within_a_pass_has_its_own_status_and_the_line(tmp_path):
    """By then the host's list of devices is gone."""
    model, once = write_bert(tmp_path / "model.gguf"), "-p 8 -n 0 -r 1 --no-warmup -embd 1"
    command = [*RUN, HOST / "llama-bench", "-m", model, *once.split()]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "(100% of the weights) and 100% of attention; these are floats" in process.stderr


def test_the_profile_tells_our_nodes_from_the_hosts_and_changes_no_bit(make_model):
    usual, other = evaluate(make_model("experts")), evaluate(make_model("experts"), LOWGEMM_LOG="2")
    line, head, *rows = other.lines()
    assert [line] == usual.lines() and head.startswith("profile of ")
    kinds = [re.fullmatch(r" *([\d.]+)% .* (\d+) times  (\w+)  (.*)", row) for row in rows]
    assert sum(float(kind[1]) for kind in kinds) == pytest.approx(100, abs=1)
    counts = {(kind[3], kind[4]): int(kind[2]) for kind in kinds}
    layers_run = 12 * 2
    for kind in (
        ("ours", "gated products"),
        ("ours", "attention"),
        ("ours", "float product"),
        ("host", "ARGSORT"),
    ):
        assert counts[kind] == layers_run
    np.testing.assert_array_equal(other.logits, usual.logits)
