"""Runs commands as a user would, away from the checkout."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*command, cwd, **variables):
    """The command's output. A variable set to None is removed."""
    environment = os.environ | {"PYTHONPATH": None, "MAKEFLAGS": None} | variables
    environment = {name: str(value) for name, value in environment.items() if value is not None}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
