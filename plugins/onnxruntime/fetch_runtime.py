"""Installs conda-forge's ONNX Runtime for C into a folder: `fetch_runtime.py FOLDER [PLATFORM]`."""

import asyncio
import os
import sys

import rattler

VERSION = "1.24.2"  # the oldest that the plug-in supports
NATIVE = str(rattler.Platform.current())


async def fetch(folder: str, platform: str = NATIVE) -> None:
    wanted = f"onnxruntime-cpp =={VERSION} *cpu"
    [builds] = await rattler.Gateway().query(
        ["conda-forge"], [rattler.Platform(platform)], [wanted], recursive=False
    )
    if not builds:
        sys.exit(f"conda-forge has no {wanted} for {platform}; set ONNXRUNTIME_ROOT instead")
    await rattler.install([max(builds)], folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(*sys.argv[1:]))
    os._exit(0)  # rattler's threads can crash while the interpreter shuts down
