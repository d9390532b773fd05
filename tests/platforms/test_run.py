"""`lowgemm run` and `lowgemm bench --compare`, on programs that have no ggml."""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import sys
import time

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
        ("help me", 'and help, not "me"'),
        ("bench -- true", "only `run` and `bench --compare` take"),
        ("bench --compare -- true", "the plug-in ran no model in true"),
        ("bench --compare -- false", "false failed on its own, without the plug-in too"),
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
if on and "fragile" in sys.argv:
    sys.exit("it broke")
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


def test_compare_blames_the_plug_in_only_if_the_program_runs_without_it(tmp_path):
    log = compare(tmp_path, "fragile", status=2).stderr
    assert "it broke" in log and log.endswith("failed with the plug-in, but runs without it\n")


def test_compare_takes_the_plug_in_out_of_a_services_variables(tmp_path):
    script = 'echo "$LD_PRELOAD,$GGML_BACKEND_PATH" >>seen;'
    script += 'echo "${LOWGEMM_RUN:+lowgemm: a kernels took b}" >&2'
    ours = {"LD_PRELOAD": f"libm.so.6 {PLUG_IN}", "GGML_BACKEND_PATH": str(PLUG_IN)}
    run(LOWGEMM, "bench", "--compare", "--rounds=1", "--", "sh", "-c", script, cwd=tmp_path, **ours)
    assert (tmp_path / "seen").read_text() == f"libm.so.6:{PLUG_IN},{PLUG_IN}\nlibm.so.6,\n"


SERVER = """
import http.server, json, os, subprocess, sys, time
on = "LOWGEMM_RUN" in os.environ
helper = subprocess.Popen(["sleep", "600"])
print(os.getpid(), helper.pid, file=open("started", "a"), flush=True)
print("lowgemm: some kernels took all" * on, file=sys.stderr)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self, answer=None):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())
    def do_POST(self):
        json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        time.sleep(600 * ("hangs" in sys.argv))
        times = {"prompt_n": 9, "prompt_ms": 9 - 6 * on, "predicted_n": 2, "predicted_ms": 4}
        self.do_GET({"x": "content", "content": '"prompt_n": ' + "ab"[on], "timings": times})
http.server.HTTPServer((sys.argv[-3], int(sys.argv[-1])), Handler).serve_forever()
"""


@pytest.fixture
def server(tmp_path):
    """Afterwards, nothing that it started may be running."""
    (program := tmp_path / "llama-server").write_text(f"#!{sys.executable}{SERVER}")
    program.chmod(0o755)
    yield [LOWGEMM, "bench", "--compare", "--", program]
    for number in (tmp_path / "started").read_text().split():
        with contextlib.suppress(ProcessLookupError):
            assert select.select([os.pidfd_open(int(number))], [], [], 10)[0]


def test_compare_asks_a_server_and_shows_where_its_answers_part(server, tmp_path):
    done = run(*server, cwd=tmp_path)
    assert done.stderr.count("Round ") == 4
    assert [" ".join(line.split()) for line in done.stdout.splitlines()][1:] == [
        "prompt of 9 1000.00 3000.00 3.00x",
        "generation of 2 500.00 500.00 1.00x",
        "The answers part after 14 characters, as they do where rounding tips a close choice:",
        r"without \"prompt_n\": a",
        r"with \"prompt_n\": b",
    ]


def test_an_ended_comparison_leaves_no_server(server, tmp_path):
    (started := tmp_path / "started").touch()
    with subprocess.Popen([*server, "hangs"], cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        while not started.read_text() and process.poll() is None:
            time.sleep(0.01)
        process.terminate()
    assert process.returncode == -signal.SIGTERM


@pytest.mark.parametrize("command", ["run", "bench", "cache", "info", "check", "verify"])
def test_each_command_has_a_page(command):
    page = run(LOWGEMM, "help", command).stdout
    assert (
        page.startswith(f"Usage: lowgemm {command}") and page == run(LOWGEMM, command, "-h").stdout
    )
    assert f"\n{command} " in run(LOWGEMM, "help").stdout == run(LOWGEMM, "--help").stdout
