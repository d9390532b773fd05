import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """ONNX Runtime writes its profiles into the current folder."""
    monkeypatch.chdir(tmp_path)
