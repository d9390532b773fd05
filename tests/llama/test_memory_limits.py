"""A mixture of experts that is twice as large as the memory that its process may use."""

import contextlib
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from models import DENSE, evaluate

from support import memory_limit
from support.llama_models import random_model

SHORT = {"PROMPT_TOKENS": "8", "ALL_TOKENS": "12"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "model.gguf"
    random_model(path, replace(DENSE, layers=8, experts=192), "Q4_0")
    yield path
    path.unlink()


@pytest.fixture(params=["ulimit -d", "the control group's memory limit"])
def limit(request, model):
    """Its name, and the words that set it."""
    half = model.stat().st_size // 2
    with contextlib.ExitStack() as stack:
        if request.param == "ulimit -d":
            before = memory_limit.on_private_memory(half)
        else:
            try:
                before = stack.enter_context(memory_limit.on_all_memory(half))
            except OSError as error:
                pytest.skip(f"no control group can be made here: {error}")
            memory_limit.evict(model)
        yield request.param, before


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
    assert "took 0% of the weights and 100% of attention; the weights stay in the model's" in line
    assert f"{name} leaves" in line and remedy in line and "--no-repack" not in line
    np.testing.assert_array_equal(result.logits, evaluate(model, REPACK="0", **SHORT).logits)


@pytest.mark.parametrize("setting", ["memory.max", "memory.high"])
def test_a_limit_of_a_version_2_group(make_model, setting):
    """Stand-ins for its files, in a mount namespace of the test's own."""
    script = f"""mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && echo max >memory.max &&
        echo {9 << 20} >{setting} && printf 'anon_thp 5\\nanon {8 << 20}\\n' >memory.stat &&
        exec "$@" """
    before = ["/usr/bin/unshare", "--mount", "--map-root-user", "sh", "-c", script, "sh"]
    if subprocess.run([*before, "grep", "-q", "^0::", "/proc/self/cgroup"]).returncode:
        pytest.skip("this needs a mount namespace, and a kernel with version 2 groups")
    [line] = evaluate(make_model("tied"), before=before).lines()
    assert "the control group's memory limit leaves 1;" in line


def test_with_too_few_addresses_the_host_keeps_it(make_model, tmp_path):
    model = tmp_path / "model.gguf"
    model.write_bytes(make_model("tied", "Q8_0").read_bytes())
    with model.open("r+b") as file:
        file.truncate(1 << 30)
    result = evaluate(model, before=["prlimit", f"--as={2 << 30}"], load_mode="none")
    [line] = result.lines()
    assert "took 0% of the weights" in line and "ulimit -v leaves" in line
    assert np.isfinite(result.logits).all()
