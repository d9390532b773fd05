import pytest
from graphs import Graph


@pytest.fixture
def graph():
    graph = Graph()
    yield graph
    graph.close()
