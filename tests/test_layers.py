"""Imports point one way, whether they are at module level, inside a function, for type checking or dynamic."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import pytest

import fastrkr

PACKAGE_DIRECTORY = Path(fastrkr.__file__).parent
LAYERS = [
    *("_version", "typing", "exceptions", "messages", "validation", "concurrency", "files"),
    *("backend", "memory", "chunks", "sampling", "check", "device_selection", "synthetic", "plug_ins"),
    *("features", "inputs", "detection", "coding", "alignment", "ops", "compat", "methods", "quality", "gallery"),
    *("report", "estimators", "embedders", "distributed", "__init__", "cli", "__main__"),
]
"""Lowest first. "__init__" is the top-level namespace, which exports names from the layers below it."""


def get_module_name(path):
    return ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(".__init__")


MODULE_PATHS = {get_module_name(path): path for path in PACKAGE_DIRECTORY.rglob("*.py")}


def get_layer_index(module):
    return LAYERS.index(f"{module}.__init__".split(".")[1])


def find_imports(source, package):
    """Return the modules of fastrkr that `source` imports. A dynamic import with a computed name raises."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            submodules = (f"{module}.{alias.name}" for alias in node.names)
            names |= {submodule if submodule in MODULE_PATHS else module for submodule in submodules}
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            names.add(resolve_name(ast.literal_eval(node.args[0]), package))
        elif isinstance(node, ast.Subscript) and ast.unparse(node.value) == "sys.modules":
            names.add(ast.literal_eval(node.slice))
    return names & MODULE_PATHS.keys()


@pytest.fixture(scope="module")
def import_graph():
    return {
        module: find_imports(path.read_text(encoding="utf-8"), get_module_name(path.with_name("__init__.py")))
        for module, path in MODULE_PATHS.items()
    }


def test_no_layer_imports_a_higher_one(import_graph):
    edges = [(module, imported) for module, imports in import_graph.items() for imported in imports]
    assert [edge for edge in edges if get_layer_index(edge[1]) > get_layer_index(edge[0])] == []


def test_modules_have_no_import_cycles(import_graph):
    """`fastrkr.backend` imports its two implementations lazily, and they import it, so those edges are omitted."""
    graph = import_graph | {
        "fastrkr.backend": import_graph["fastrkr.backend"] - {"fastrkr.backend.cpu", "fastrkr.backend.cuda"}
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) == MODULE_PATHS.keys()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import fastrkr.cli.info", "fastrkr.cli.info"),
        ("from fastrkr import RKR", "fastrkr"),
        ("from fastrkr import gallery", "fastrkr.gallery"),
        ("from ..gallery import storage", "fastrkr.gallery.storage"),
        ("def f():\n from fastrkr.cli import app", "fastrkr.cli"),
        ("if TYPE_CHECKING:\n from fastrkr.gallery.gallery import Gallery", "fastrkr.gallery.gallery"),
        ("importlib.import_module('fastrkr.cli')", "fastrkr.cli"),
        ("sys.modules['fastrkr.cli']", "fastrkr.cli"),
    ],
)
def test_every_kind_of_import_is_found(source, expected):
    assert find_imports(source, "fastrkr.backend") == {expected}


def test_a_computed_import_is_an_error():
    with pytest.raises(ValueError, match="malformed node"):
        find_imports("import_module(f'fastrkr.cli.{command}')", "fastrkr.cli")
