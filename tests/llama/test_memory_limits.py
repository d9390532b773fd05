"""Whatever runs under a limit on memory without the plug-in runs with it."""

import bisect
import contextlib
import os
import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from models import DENSE, environment, evaluate

from kit.hosts import llama_programs
from kit.measures import memory_limit
from kit.models.llama_models import random_model

MIB = 1 << 20
SHORT = {"PROMPT_TOKENS": "8", "ALL_TOKENS": "12"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "model.gguf"
    random_model(path, replace(DENSE, layers=8, experts=192), "Q4_0")
    yield path
    path.unlink()


@pytest.fixture(params=["ulimit -d", "the control group's memory limit"])
def limiting(request):
    """Its name, and a function that gives the words that set it."""
    with contextlib.ExitStack() as stack:

        def words(size):
            if request.param == "ulimit -d":
                return memory_limit.on_private_memory(size)
            try:
                return stack.enter_context(memory_limit.on_all_memory(size))
            except OSError as error:
                pytest.skip(f"no control group can be made here: {error}")

        yield request.param, words


@pytest.fixture
def limit(limiting, model):
    """Of half of the model."""
    memory_limit.evict(model)
    return limiting[0], limiting[1](model.stat().st_size // 2)


def test_with_a_cache_it_has_the_bits_of_no_limit(model, limit, tmp_path):
    options = {"before": limit[1], "LOWGEMM_CACHE": str(tmp_path)} | SHORT
    first, second = evaluate(model, **options), evaluate(model, **options)
    free = evaluate(model, **SHORT)
    for result in first, second:
        np.testing.assert_array_equal(result.logits, free.logits)
        assert result.lines()[-1].startswith(f"{free.lines()[0]}; the packed weights are mapped")
    assert second.memory("RssAnon") < 0.1 * model.stat().st_size
    [file] = tmp_path.iterdir()
    file.unlink()


@pytest.mark.parametrize(
    ("cache", "remedy"), [("", "`lowgemm run --cache`"), ("/dev/null/cache", "Not a directory")]
)
def test_without_one_it_stays_in_its_file(model, limit, cache, remedy):
    name, before = limit
    result = evaluate(model, before=before, LOWGEMM_CACHE=cache, **SHORT)
    [line] = result.lines()
    assert "(0% of the weights) and 100% of attention; the weights stay in the model's" in line
    assert "Q8_0" not in line  # only its routers are floats
    assert f"{name} leaves" in line and remedy in line and "--no-repack" not in line
    np.testing.assert_array_equal(result.logits, evaluate(model, REPACK="0", **SHORT).logits)


def in_a_version_2_group(limit, setting="memory.max", **statistics):
    """Stand-ins for its files, in a mount namespace of the test's own."""
    lines = "".join(f"{name} {size}\\n" for name, size in statistics.items())
    script = f"""mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && echo max >memory.max &&
        echo {limit} >{setting} && printf '{lines}' >memory.stat && exec "$@" """
    before = ["/usr/bin/unshare", "--mount", "--map-root-user", "sh", "-c", script, "sh"]
    if subprocess.run([*before, "grep", "-q", "^0::", "/proc/self/cgroup"], env={}).returncode:
        pytest.skip("this needs a mount namespace, and a kernel with version 2 groups")
    return before


@pytest.mark.parametrize("use", ["anon", "shmem", "unevictable"])
@pytest.mark.parametrize("setting", ["memory.max", "memory.high"])
def test_a_limit_of_a_version_2_group(make_model, setting, use):
    before = in_a_version_2_group(400 * MIB, setting, anon_thp=5, file=MIB, **{use: 399 * MIB})
    [line] = evaluate(make_model("tied"), before=before).lines()
    assert "the control group's memory limit leaves 1;" in line


def cells_in(size):
    """Of the model's cache, in fp16."""
    return str(size // (8 * 2 * 128 * 2) // 256 * 256)


def test_a_context_that_leaves_no_room_for_packing(model, limiting):
    """The model alone would fit three times over."""
    size, (name, words) = model.stat().st_size, limiting
    result = evaluate(model, before=words(3 * size), CONTEXT=cells_in(2 * size), **SHORT)
    [line] = result.lines()
    assert "the weights stay in the model's file" in line and f"{name} leaves" in line


def test_a_later_context_gets_the_memory_and_then_the_weights_are_packed_again(model, limiting):
    size, (name, words) = model.stat().st_size, limiting
    result = evaluate(model, before=words(3 * size), LATER_CONTEXT=cells_in(2 * size), **SHORT)
    took, giving, again = result.lines()
    assert "% of the weights) and 100% of attention" in took
    assert giving.startswith("giving back") and f"{name} leaves too little" in giving
    assert again.startswith("there is room now")
    first, second, third = result.logits.reshape(3, 12, -1)
    np.testing.assert_array_equal(first, third)
    np.testing.assert_array_equal(second, evaluate(model, REPACK="0", **SHORT).logits)


@pytest.mark.sanitized
def test_giving_back_waits_for_the_graphs_of_other_contexts(make_model):
    before = in_a_version_2_group(400 * MIB, anon=300 * MIB)
    usual = evaluate(make_model("tied"), ALL_TOKENS="200").logits
    options = {"ALL_TOKENS": "200", "LATER_CONTEXT": str(120 << 10), "MEANWHILE": "1"}
    result = evaluate(make_model("tied"), contexts=2, threads=1, before=before, **options)
    assert result.lines()[1].startswith("giving back")
    for logits in result.logits.reshape(4, *usual.shape):
        assert np.linalg.norm(logits - usual) < 0.03 * np.linalg.norm(usual)


def least_data_limit(model, **options):
    """To within a mebibyte."""

    def runs(mebibytes):
        try:
            evaluate(model, before=memory_limit.on_private_memory(mebibytes * MIB), **options)
        except AssertionError:
            return False
        return True

    return MIB * bisect.bisect(range(512), False, key=runs)


@pytest.mark.parametrize("load_mode", ["mmap", "none"])
def test_it_runs_within_two_mebibytes_of_the_hosts_least_limit(tmp_path, load_mode):
    """TQ1_0 grows the most as it is packed."""
    model = tmp_path / "model.gguf"
    random_model(model, replace(DENSE, layers=8, hidden=16384), "TQ1_0")
    options = {"load_mode": load_mode, "CONTEXT": "8192", "PROMPT_TOKENS": "2", "ALL_TOKENS": "3"}
    least = least_data_limit(model, plugin=None, **options)
    for more in 2, 8, 24, 64:
        before = memory_limit.on_private_memory(least + more * MIB)
        lines = evaluate(model, before=before, **options).lines()
    [line] = lines  # with less room, it may have given the copy back
    assert "(100% of the weights)" in line


def test_a_model_that_is_packed_late_has_the_same_bits(make_model):
    limited = {"before": memory_limit.on_private_memory(1 << 40), "load_mode": "none"}
    for kind in "tied", "untied", "experts":
        late, usual = evaluate(make_model(kind), **limited), evaluate(make_model(kind))
        assert late.lines() == usual.lines()
        np.testing.assert_array_equal(late.logits, usual.logits)


def test_fit_counts_our_weights():
    """Its margin leaves room for the model, and for some of its context."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MIB
    model = environment("GGUF_MODELS") / "smollm2-Q8_0.gguf"
    options = f"--fit-target {machine - 370} -p a -n 1 -no-cnv --no-warmup"
    logs = (
        llama_programs.run("llama-completion", model, options, on).stderr for on in (True, False)
    )
    ours, hosts = (int(re.findall(r"n_ctx += (\d+)", log)[-1]) for log in logs)
    assert 4096 < ours == hosts < 8192


def test_with_too_few_addresses_the_host_keeps_it(make_model):
    """The host's context comes later, and could need any that are left."""
    result = evaluate(make_model("tied", "Q8_0"), before=["prlimit", f"--as={1 << 30}"])
    [line] = result.lines()
    assert "took 0% of the weights" in line and "ulimit -v leaves" in line
    [line] = evaluate(make_model("tied", "Q8_0"), before=["prlimit", f"--as={1 << 46}"]).lines()
    assert "(100% of the weights)" in line
