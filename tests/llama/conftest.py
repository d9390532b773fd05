import functools
import os

import pytest
from graphs import Graph
from models import SHAPES

from kit.models.llama_models import random_model

# For the graphs in this process. The default differs among CPUs.
os.environ["LOWGEMM_ATTENTION"] = "int16"


@pytest.fixture
def graph():
    graph = Graph()
    yield graph
    graph.close()


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    @functools.cache
    def make(kind, file_type="Q4_K_M"):
        path = tmp_path_factory.mktemp("models") / "model.gguf"
        random_model(path, SHAPES[kind], file_type)
        return path

    return make
