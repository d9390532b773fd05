"""`lowgemm run` and `lowgemm bench --compare`, on programs that have no ggml."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from programs import LOWGEMM, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the plug-in needs Linux")

PLUG_IN = LOWGEMM.with_name("libggml-lowgemm.so")


@pytest.mark.parametrize("separator", [["--"], []])
def test_arguments_stay_text(separator):
    words = ["--help", "-h", "--", "", "a b", "$(exit 1)", "*", "'\"", "\n", "é"]
    done = run(LOWGEMM, "run", *separator, "printf", "[%s]", *words)
    assert (done.stdout, done.stderr) == ("".join(f"[{word}]" for word in words), "")


def test_input_and_status_pass_through():
    done = run(LOWGEMM, "run", "--", "sh", "-c", "cat; exit 42", stdin="text", status=42)
    assert (done.stdout, done.stderr) == ("text", "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_program_is_the_process_that_was_started(number):
    command = [LOWGEMM, "run", "--", "sh", "-c", "echo $$; exec sleep 60"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert int(process.stdout.readline()) == process.pid
        process.send_signal(number)
    assert process.returncode == -number


def test_our_openmp_does_not_bind_the_program():
    command = "grep", "Cpus_allowed:", "/proc/self/status"
    assert run(LOWGEMM, "run", *command, OMP_PROC_BIND="true").stdout == run(*command).stdout


def variables(launcher=LOWGEMM, **given):
    done = run(launcher, "run", "env", **{"LD_PRELOAD": "", "GGML_BACKEND_PATH": ""} | given)
    return dict(line.partition("=")[::2] for line in done.stdout.splitlines()), done.stderr


def test_the_users_own_libraries_stay():
    seen, log = variables(LD_PRELOAD="libm.so.6")
    assert (seen["LD_PRELOAD"], log) == (f"libm.so.6:{PLUG_IN}", "")
    assert seen["GGML_BACKEND_PATH"] == str(PLUG_IN)
    seen, log = variables(GGML_BACKEND_PATH="/opt/libggml-other.so")
    assert seen["GGML_BACKEND_PATH"] == "/opt/libggml-other.so"
    assert "names another backend" in log


def copy_into(folder, *files):
    folder.mkdir()
    for file in files:
        shutil.copy(file, folder)
    return folder / LOWGEMM.name


def test_a_linked_command_in_a_folder_with_a_space_preloads_its_own_plug_in(tmp_path):
    (tmp_path / "link").symlink_to(copy_into(tmp_path / "a b", LOWGEMM, PLUG_IN))
    done = run(tmp_path / "link", "run", "cat", "/proc/self/maps")
    assert f"a b/{PLUG_IN.name}" in done.stdout and not done.stderr


def test_a_plug_in_that_cannot_be_preloaded_is_named(tmp_path):
    alone = copy_into(tmp_path / "alone", LOWGEMM)
    assert "libggml-lowgemm.so is neither" in run(alone, "run", "true", status=2).stderr
    assert "llama.cpp    not built; it needs" in run(alone, "info").stdout
    awkward = copy_into(tmp_path / "a:b", LOWGEMM, PLUG_IN)
    assert "has a colon" in run(awkward, "run", "true", status=2).stderr


def test_what_cannot_run_gets_a_shells_status_but_no_shell(tmp_path):
    (script := tmp_path / "no-interpreter").write_text("echo ran\n")
    search = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert "No such file" in run(LOWGEMM, "run", "no-such-program", status=127).stderr
    assert "Permission denied" in run(LOWGEMM, "run", "no-interpreter", status=126, **search).stderr
    script.chmod(0o755)
    assert "format" in run(LOWGEMM, "run", "no-interpreter", status=126, **search).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run", "run needs a program"),
        ("run --", "run needs a program"),
        ("run --quick true", 'run has no option "--quick"'),
        ("bench --compare", "--compare needs a program"),
        ("bench --compare llama-bench", "put -- before a program"),
        ("bench --compare --json -- true", "--json does not go with --compare"),
        ("bench --compare --rounds -- true", "--rounds needs a value"),
        ("bench -- true", "only `run` and `bench --compare` take"),
        ("bench --compare -- true", "the plug-in ran no model in true"),
        ("bench --compare -- false", "false failed with the plug-in"),
    ],
)
def test_mistakes_are_named(arguments, words):
    done = run(LOWGEMM, *arguments.split(), status=2)
    assert words in done.stderr and not done.stdout


STAND_IN = """
import os, sys
on = "LOWGEMM_RUN" in os.environ
with open(sys.argv[1], "a+") as runs:
    first = runs.tell() < 2
    runs.write("+" if on else "-")
if on or "always" in sys.argv:
    print("lowgemm: some kernels took all", file=sys.stderr)
if "table" in sys.argv:
    print("| model | fa | test | t/s |\\n| --- | -: | -: | -: |")
    print(f"| m | 0 | pp512 | {(30 if on else 10) - first} ± 0.1 |")
    print(f"| m | 1 | tg128 @ d4096 | {(3 if on else 2) + first} ± 0.1 |\\n\\nbuild: 1")
"""


def compare(folder, *words, status=0):
    program = sys.executable, "-c", STAND_IN, folder / "runs", *words
    return run(LOWGEMM, "bench", "--compare", "--", *program, status=status, LOWGEMM_LOG="0")


def test_compare_takes_turns_and_keeps_each_rows_best(tmp_path):
    done = compare(tmp_path, "table")
    assert (tmp_path / "runs").read_text() == "+-+-"
    assert done.stderr == "lowgemm: some kernels took all\n"
    assert [" ".join(line.split()) for line in done.stdout.splitlines()] == [
        "tokens/s without with gain",
        "fa 0, pp512 10.00 30.00 3.00x",
        "fa 1, tg128 @ d4096 3.00 4.00 1.33x",
    ]


def test_compare_times_the_whole_of_any_other_program(tmp_path):
    title, row = compare(tmp_path).stdout.splitlines()
    assert title.startswith("seconds") and row.startswith("whole run")


def test_compare_refuses_a_baseline_that_has_the_plug_in(tmp_path):
    assert "on without being asked" in compare(tmp_path, "always", status=2).stderr
