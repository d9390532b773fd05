import functools
import logging
import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if sanitized := os.environ.get("SANITIZED_ORT"):
    import lowgemm.onnxruntime

    lowgemm.onnxruntime.library_path = lambda: sanitized


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """ONNX Runtime writes its profiles into the current folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Gives the folder of a family's tiny float model."""

    @functools.cache
    def folder_of(family):
        from tiny_models import tiny_model

        folder = tmp_path_factory.mktemp(family)
        tiny_model(family).save_pretrained(folder)
        return folder

    return folder_of


@pytest.fixture
def said(caplog, monkeypatch):
    """Gives what transformers has logged."""
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    return lambda: caplog.text
