"""Starts llama-server, an RPC worker or Ollama on a free port of the loopback address."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kit.measures.process import peak_bytes

Command = Sequence[str | Path]

_SECONDS_TO_START = 60
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int
    log_file: Path

    def ask(self, path: str, question: Mapping[str, Any] | None = None) -> Any:
        body = json.dumps(question).encode() if question else None
        url = f"http://127.0.0.1:{self.port}{path}"
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        with _direct.open(request, timeout=900) as answer:
            return json.load(answer)

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def log_with(self, text: str) -> str:
        """Ollama copies its runner's output, so a line may reach the log after the answer."""
        deadline = time.monotonic() + _SECONDS_TO_START
        while text not in self.log() and time.monotonic() < deadline:
            time.sleep(0.05)
        return self.log()

    def peak_memory(self) -> int:
        return peak_bytes(self.process.pid)

    def wait_until_it_answers(self, path: str | None) -> None:
        """Without a path, until it takes a connection."""
        deadline = time.monotonic() + _SECONDS_TO_START
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if path:
                    self.ask(path)
                else:
                    socket.create_connection(("127.0.0.1", self.port)).close()
                return
            time.sleep(0.05)
        raise RuntimeError(f"the server did not start:\n{self.log()[-2000:]}")


@contextlib.contextmanager
def serving(
    command: Command, port: int, ready: str | None, folder: Path, variables: Mapping[str, str]
) -> Iterator[Server]:
    """Asks the server to end, and then ends whatever it leaves running. Raises unless it ran
    until then and ended cleanly, as did any runner that Ollama started."""
    log_file = folder / f"server-{port}.log"
    with log_file.open("wb") as log:
        process = subprocess.Popen(
            command, env=variables, cwd=folder, stdout=log, stderr=log, start_new_session=True
        )
    try:
        server = Server(process, port, log_file)
        server.wait_until_it_answers(ready)
        yield server
    finally:
        process.terminate()  # a shell's background jobs ignore Ctrl-C
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    crash = re.search(r"SIG(SEGV|ABRT|BUS|ILL)|signal: (segmentation|abort|bus)", server.log())
    if crash or process.returncode not in (0, -signal.SIGTERM):  # an RPC worker has no handler
        raise RuntimeError(f"the server ended with {process.returncode}:\n{server.log()[-3000:]}")


def rpc_worker(
    command: Command, folder: Path, **variables: str
) -> contextlib.AbstractContextManager[Server]:
    port = free_port()
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    return serving(command, port, None, folder, variables)


def addresses(workers: Sequence[Server]) -> str:
    """For --rpc."""
    return ",".join(f"127.0.0.1:{worker.port}" for worker in workers)


@contextlib.contextmanager
def ollama(
    launcher: Command, program: Path, model: Path, folder: Path, **settings: str
) -> Iterator[Server]:
    """Serves a GGUF file under the name "local". All of Ollama's own files go into `folder`."""
    port = free_port()
    variables = {name: text for name, text in os.environ.items() if name.startswith("LOWGEMM_")}
    variables |= {"HOME": str(folder), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    command: Command = [*launcher, program, "serve"]
    with serving(command, port, "/api/version", folder, variables | settings) as server:
        if not (recipe := folder / "Modelfile").exists():
            recipe.write_text(f'FROM "{model}"\n')
            create: Command = [program, "create", "local", "-f", recipe]
            subprocess.run(create, env=variables, check=True, capture_output=True)
        yield server


def generate(server: Server, prompt: str, **options: float) -> Any:
    """Ollama's answer, with its counts and times."""
    question = {"model": "local", "prompt": prompt, "raw": True, "stream": False}
    return server.ask("/api/generate", question | {"options": options})
