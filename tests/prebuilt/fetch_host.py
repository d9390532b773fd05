"""Installs one of conda-forge's programs that are built on ggml: `fetch_host.py FOLDER`.

The folder's name says which. A file in it, `complete`, is written last.
"""

import asyncio
import sys
from pathlib import Path

import rattler

HOSTS = {
    "llama.cpp-6191": [
        "llama.cpp ==6191 cpu*",
        "llama-cpp-python ==0.3.16",
        "jinja2",
        "python 3.12.*",
    ],
    "llama.cpp-9222": ["llama.cpp ==9222 cpu*"],
    "whisper.cpp-1.8.3": ["whisper.cpp ==1.8.3"],
    "ollama-0.24.0": ["ollama ==0.24.0 cpu*"],
}


async def fetch(folder: Path) -> None:
    print(f"Installing {folder.name} from conda-forge", flush=True)
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], HOSTS[folder.name], virtual_packages=machine)
    await rattler.install(packages, folder, show_progress=False)
    (folder / "complete").touch()


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1])))
