"""Includes and imports point one way, as the architecture's page says."""

import ast
import graphlib
import re
from collections import defaultdict
from importlib.util import resolve_name

import pytest

from kit import ROOT


def assert_no_circle(edges):
    graph = defaultdict(set)
    for user, used in edges:
        if user != used:
            graph[user].add(used)
    assert graph
    graphlib.TopologicalSorter(graph).prepare()


def includes(root):
    for file in root.rglob("*.[ch]"):
        for name in re.findall(r'^#include "(.*)"', file.read_text(), re.MULTILINE):
            assert ".." not in name, file
            if (root / name).exists():
                yield file.relative_to(root), (root / name).relative_to(root)


@pytest.mark.parametrize("folder", ["src", "cli", "plugins/onnxruntime", "plugins/llama.cpp"])
def test_includes(folder):
    edges = list(includes(ROOT / folder))
    assert_no_circle(edges)
    assert_no_circle((user.parts[0], used.parts[0]) for user, used in edges)


def test_the_llama_plugin_reaches_the_system_only_through_one_folder():
    iso = "assert ctype errno limits math stdalign stdarg stdatomic stdbool stddef stdint stdio"
    allowed = {f"{name}.h" for name in f"{iso} stdlib string time".split()}
    files = [f for f in (ROOT / "plugins/llama.cpp").glob("*/*.[ch]") if f.parent.name != "os"]
    assert files
    for file in files:
        assert set(re.findall("^#include <(.*)>", file.read_text(), re.MULTILINE)) <= allowed, file


def imports():
    """Those within functions too."""
    for file in (ROOT / "python/lowgemm").rglob("*.py"):
        parts = file.relative_to(ROOT / "python").with_suffix("").parts
        user, package = ".".join(parts).removesuffix(".__init__"), ".".join(parts[:-1])
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                used = resolve_name("." * node.level + (node.module or ""), package)
                for name in node.names:
                    yield user, used if node.module else f"{used}.{name.name}"


def test_imports():
    assert_no_circle(imports())
    assert_no_circle(tuple(tuple(name.split(".")[:2]) for name in edge) for edge in imports())
