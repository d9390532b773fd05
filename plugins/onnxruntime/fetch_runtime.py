"""Installs conda-forge's ONNX Runtime for C into a folder: `fetch_runtime.py VERSION FOLDER`."""

import asyncio
import sys

import rattler


async def fetch(version: str, folder: str) -> None:
    wanted = f"onnxruntime-cpp =={version} *cpu"
    [builds] = await rattler.Gateway().query(
        ["conda-forge"], [rattler.Platform.current()], [wanted], recursive=False
    )
    if not builds:
        sys.exit(f"conda-forge has no {wanted} for this platform; set ONNXRUNTIME_ROOT instead")
    await rattler.install([max(builds)], folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(*sys.argv[1:]))
