"""The cache of packed weights. Whatever happens to it, the logits keep their bits."""

import hashlib
import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
import pytest
from graphs import ggml
from models import ODD_SYSTEM, RUN, SHAPES, evaluate
from tensors import K, N, blocks, map_file
from uses import assert_holds, is_taken, without_data

import lowgemm
from kit.models.llama_models import write_model
from kit.peers.ggml import TYPES

# Root, too, must then heed a folder's mode.
AS_A_USER = ["/usr/bin/setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
LOAD_MODES = ["mmap", "none"]
BLOCK_MAGIC = b"Wmmegwol"


class Case:
    """A model of the test's own, and its cache."""

    def __init__(self, model, folder):
        self.model, self.folder = model, folder
        self.learn()

    def learn(self):
        self.logits = evaluate(self.model).logits

    def start(self, **options):
        """The plug-in's lines, as one text."""
        result = evaluate(self.model, **{"LOWGEMM_CACHE": str(self.folder)} | options)
        np.testing.assert_array_equal(result.logits, self.logits)
        return "\n".join(result.lines())

    def assert_writes(self, **options):
        said = self.start(**options)
        assert "for later starts" in said and f"mapped from {self.folder}" in said

    def assert_maps(self, **options):
        said = self.start(**options)
        assert "for later starts" not in said and f"mapped from {self.folder}" in said

    def file(self):
        [file] = self.folder.iterdir()
        return file


@pytest.fixture
def case(make_model, tmp_path):
    return Case(shutil.copy(make_model("experts"), tmp_path / "a model"), tmp_path / "new/cache")


def bad_disk(trouble, write):
    return {"LD_PRELOAD": ODD_SYSTEM, "BAD_DISK": trouble, "BAD_WRITE": str(write)}


def command(*words, **variables):
    return subprocess.run([RUN[0], *words], env=variables, capture_output=True, text=True)


@pytest.mark.parametrize("load_mode", LOAD_MODES)
@pytest.mark.parametrize(("kind", "file_type"), [("tied", "Q4_0"), ("untied", "IQ2_M")])
def test_a_model_is_packed_once_and_privately(make_model, tmp_path, kind, file_type, load_mode):
    case = Case(make_model(kind, file_type), tmp_path / "cache")
    case.assert_writes(load_mode=load_mode)
    written = case.file().stat()
    case.assert_maps(load_mode=load_mode, threads=3)
    assert case.file().stat().st_ino == written.st_ino
    assert (written.st_mode & 0o777, case.folder.stat().st_mode & 0o777) == (0o600, 0o700)


def test_one_file_serves_a_link_and_every_way_to_load(case, tmp_path):
    case.assert_writes()
    (link := tmp_path / "link").symlink_to(case.model)
    case.model = link
    for load_mode in "mmap", "none", "mlock", "dio":
        case.assert_maps(load_mode=load_mode)
    assert case.file()


def test_a_tier_that_rounds_otherwise_rebuilds_it(case):
    if "sse2" not in command("info").stdout:
        pytest.skip("only x86 has tiers without a fused multiply-add")
    evaluate(case.model, LOWGEMM_CACHE=str(case.folder), LOWGEMM_ISA="sse2")
    case.assert_writes()


def change_in_place(case, file, tensor, restore_time=True):
    """A few bits, far from the tensor's start."""
    before, old = file.stat(), case.logits
    matrices = [t for t in gguf.GGUFReader(file, "r+").tensors if t.data.dtype == np.uint8]
    matrices[tensor].data.reshape(-1)[5000::101] ^= 1
    if restore_time:
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    case.learn()
    assert not np.array_equal(case.logits, old)


@pytest.mark.sanitized
@pytest.mark.parametrize("load_mode", LOAD_MODES)
def test_a_changed_model_replaces_its_file(case, load_mode):
    case.assert_writes(load_mode=load_mode)
    for tensor in 0, -1:
        change_in_place(case, case.model, tensor)
        case.assert_writes(load_mode=load_mode)
        case.assert_maps(load_mode=load_mode)
        assert case.file()


def test_one_changed_byte_of_a_model_whose_times_are_fixed(case):
    image = {"LD_PRELOAD": ODD_SYSTEM, "FIXED_TIMES": "1"}
    case.assert_writes(**image)
    case.assert_maps(**image)
    [head] = [t for t in gguf.GGUFReader(case.model, "r+").tensors if "token_embd" in t.name]
    head.data[33, 7] ^= 0x77
    case.learn()
    case.assert_writes(**image)


def test_versions_of_a_model_that_is_read_directly_share_one_file(case):
    for _ in range(2):
        case.assert_writes(load_mode="dio")
        for tensor in gguf.GGUFReader(case.model, "r+").tensors:
            if tensor.data.dtype == np.uint8:
                tensor.data[..., 20] ^= 1
        case.learn()
    assert str(case.model) in command("cache", case.folder).stdout
    assert case.file()


@pytest.mark.sanitized
@pytest.mark.parametrize("load_mode", LOAD_MODES)
def test_models_that_load_at_once_have_a_file_each(case, make_model, load_mode):
    others = [str(make_model("experts", file_type)) for file_type in ("Q4_0", "Q8_0")]
    case.start(load_mode=load_mode, OTHER_MODELS=",".join(others))
    *lines, _ = command("cache", case.folder).stdout.splitlines()
    assert sorted(line.split(".lowgemm")[1].strip() for line in lines) == sorted(
        [str(case.model), *others]
    )
    for model in others:
        Case(Path(model), case.folder).assert_maps(load_mode=load_mode)


def test_a_model_in_tmpfs_whose_changes_leave_no_trace(case):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        case.model = Path(shutil.copy(case.model, folder))
        case.assert_writes()
        case.assert_maps()
        change_in_place(case, case.model, -1, restore_time=False)
        case.assert_writes()


def test_a_changed_shard(make_model, tmp_path):
    matrices = [t for t in gguf.GGUFReader(make_model("tied")).tensors if len(t.shape) > 1]
    tensors = [(t.name, t.data, t.tensor_type) for t in matrices]
    write_model(tmp_path / "model.gguf", SHAPES["tied"], tensors, shard_tensors=12)
    first, second = sorted(tmp_path.glob("*.gguf"))
    case = Case(first, tmp_path / "cache")
    case.assert_writes()
    change_in_place(case, second, -1)
    case.assert_writes()
    case.assert_maps()
    case.assert_maps(load_mode="none")


def overwrite(file, offset, data):
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(data)


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: os.truncate(file, 0),
        lambda file: os.truncate(file, 7),
        lambda file: os.truncate(file, file.stat().st_size - 1),
        lambda file: overwrite(file, file.stat().st_size // 2, bytes(5000)),
        lambda file: file.chmod(0o666),
    ],
    ids=["empty", "7 bytes", "a byte short", "written to", "open to others"],
)
def test_a_damaged_file_is_rebuilt(case, damage):
    case.assert_writes()
    whole = case.file().stat().st_size
    damage(case.file())
    assert "(damaged)" in command("cache", case.folder).stdout
    case.assert_writes()
    assert case.file().stat().st_size == whole


@pytest.mark.parametrize("field", [0, 8, 12, 17], ids=["magic", "version", "rows", "columns"])
def test_a_damaged_block_is_noticed_even_if_the_time_is_put_back(case, field):
    case.assert_writes()
    before, contents = case.file().stat(), case.file().read_bytes()
    at = contents.rindex(BLOCK_MAGIC) + field
    overwrite(case.file(), at, bytes([contents[at] - 1 & 255]))
    os.utime(case.file(), ns=(before.st_atime_ns, before.st_mtime_ns))
    case.assert_writes()
    case.assert_maps()


@pytest.mark.parametrize("kind", ["text", "link", "pipe", "another user's"])
def test_a_foreign_file_is_neither_used_nor_lost(case, kind):
    case.assert_writes()
    file = case.file()
    if kind == "another user's":
        if os.geteuid():
            pytest.skip("only root can give a file away")
        os.chown(file, 12345, -1)
    else:
        file.unlink()
        make = {"text": file.write_text, "link": file.symlink_to, "pipe": lambda _: os.mkfifo(file)}
        make[kind](str(case.model))
    before = file.lstat()
    case.assert_writes()
    case.assert_maps()
    assert "deleted 1 file," in command("cache", "clear", case.folder).stdout
    assert case.file().lstat()[:7] == before[:7]
    case.start(LOWGEMM_CACHE="")


@pytest.mark.parametrize("write", [1, 2, 9, 17])
def test_a_kill_while_it_writes(case, write):
    with pytest.raises(AssertionError, match="status -9"):
        case.start(**bad_disk("kill", write))
    assert case.file().suffix == ".part"
    assert "(unfinished)" in command("cache", case.folder).stdout
    case.assert_writes()
    assert case.file().suffix == ".lowgemm"


@pytest.mark.parametrize("write", [1, 2, 9, 17])
def test_a_disk_that_fills_up(case, write):
    said = case.start(**bad_disk("full", write))
    assert "took 17 tensors" in said and "is not used: No space left on device" in said
    assert not list(case.folder.iterdir())


def test_a_limit_on_the_size_of_files(case):
    assert "ulimit -f" in case.start(before=["/usr/bin/prlimit", "--fsize=1000000"])


def test_a_read_only_folder(case):
    case.folder.mkdir(0o500, parents=True)
    assert "is not used: Permission denied" in case.start(before=AS_A_USER)
    case.folder.chmod(0o700)
    case.assert_writes()
    case.folder.chmod(0o500)
    case.assert_maps(before=AS_A_USER)


@pytest.mark.parametrize("value", ["1", "~/cache", "/dev/null/cache", 5000 * "a"])
def test_what_cannot_be_a_folder_is_named(case, value):
    assert "the cache in" in case.start(LOWGEMM_CACHE=value)


def test_of_two_first_starts_one_writes_and_one_waits(case):
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(case.assert_writes, **bad_disk("slow", 3))
        while not (writer.done() or any(p.stat().st_size for p in case.folder.glob("*.part"))):
            time.sleep(0.005)
        cleared = command("cache", "clear", case.folder).stdout
        case.assert_maps()
        writer.result()
    assert "(being written)" in cleared and "deleted 0 files" in cleared
    assert case.file()


def test_many_first_starts_at_once(case):
    with ThreadPoolExecutor(6) as pool:
        said = list(pool.map(lambda _: case.start(threads=1), range(6)))
    assert sum("for later starts" in lines for lines in said) == 1
    assert all(f"mapped from {case.file()}" in lines for lines in said)


def test_changing_a_cached_weight_leaves_its_file_alone(graph, tmp_path, monkeypatch):
    monkeypatch.setenv("LOWGEMM_CACHE", str(tmp_path / "cache"))
    assert is_taken(graph, without_data(graph, "Q4_0"), "mul_mat")
    data, other = blocks("Q4_0", 2)
    mapped = map_file(tmp_path, data)
    rewritten, cleared = (graph.weights("Q4_0", (N, K), mapped) for _ in range(2))
    [file] = (tmp_path / "cache").iterdir()
    contents = file.read_bytes()

    ggml.backend_tensor_set(rewritten, other, 0, other.nbytes)
    assert_holds(graph, rewritten, other, "Q4_0")
    assert_holds(graph, cleared, data, "Q4_0")
    ggml.backend_buffer_clear(graph.buffers[2], 0)
    assert not graph.read(cleared).any()
    assert file.read_bytes() == contents


def test_the_packed_bytes_change_only_with_the_layouts_version(graph, tmp_path, monkeypatch):
    """If this fails, raise LAYOUT_VERSION in src/weights/image.c, or old files would be misread."""
    if lowgemm.isa() in ("scalar", "sse2", "sse41"):
        pytest.skip("this tier may round its column sums otherwise")
    monkeypatch.setenv("LOWGEMM_CACHE", str(tmp_path))
    assert is_taken(graph, without_data(graph, "Q4_0"), "mul_mat")
    digest = hashlib.sha256()
    for type_name in sorted(TYPES):
        size = ggml.nbytes(graph.tensor(type_name, (N, K)))
        noise = np.frombuffer(hashlib.shake_128().digest(size), np.uint8)
        graph.weights(type_name, (N, K), noise & 0xBF)  # without that bit, no scale is infinite
        [file] = tmp_path.iterdir()
        block = file.read_bytes().partition(BLOCK_MAGIC)[2].rstrip(b"\0")
        digest.update(block)
        file.unlink()
    assert (block[0], digest.hexdigest()[:16]) == (2, "f237eaee0c56c421")


def test_the_command_lists_and_clears_only_its_own(case, make_model):
    case.assert_writes()
    Case(make_model("tied"), case.folder).assert_writes()
    case.model.unlink()
    kept = {case.folder / name for name in ("notes.txt", "0123456789abcdef.lowgemm", "copy")}
    for file in kept:
        file.write_text("lowgemm's cache\0" if file.name == "copy" else "mine")

    *lines, total = command("cache", LOWGEMM_CACHE=str(case.folder)).stdout.splitlines()
    models = {line.split(".lowgemm")[1].strip() for line in lines}
    assert models == {f"{case.model} (the model is gone)", str(make_model("tied"))}
    assert total.startswith("2 files, ") and total.endswith(f" in {case.folder}")
    assert command("cache", "clear", case.folder).returncode == 0
    assert set(case.folder.iterdir()) == kept


@pytest.mark.parametrize(
    ("words", "variables", "folder"),
    [
        (["--cache", "--"], {}, "/home/u/.cache/lowgemm/packed"),
        (["--cache"], {"XDG_CACHE_HOME": "/x"}, "/x/lowgemm/packed"),
        (["--cache"], {"LOWGEMM_CACHE": "/set"}, "/set"),
        (["--cache=/a b"], {"LOWGEMM_CACHE": "/set"}, "/a b"),
        (["--cache", "near", "--"], {}, f"{os.getcwd()}/near"),
    ],
)
def test_run_chooses_the_folder(words, variables, folder):
    said = command("run", *words, "printenv", "LOWGEMM_CACHE", HOME="/home/u", **variables)
    assert said.stdout == f"{folder}\n"


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["run", "--cache=", "true"], "needs a folder"),
        (["run", "--cache=~/x", "true"], "no shell has expanded"),
        (["run", "--cache", "true"], "HOME is not set"),
        (["cache", "purge"], "cannot read"),
        (["cache", "clear", "a", "b"], "the command is"),
    ],
)
def test_a_bad_command_is_refused(words, complaint):
    said = command(*words)
    assert said.returncode == 2 and complaint in said.stderr
