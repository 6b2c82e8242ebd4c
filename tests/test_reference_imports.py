"""The float64 references share no code with the implementations that they check."""

import ast
from pathlib import Path

import pytest

from fastrkr.check import reference
from tests.test_layers import find_imports

TEST_REFERENCE_PATHS = sorted(Path(__file__).parent.glob("reference*.py"))


def find_test_imports(source):
    """Return the names of the modules in tests/ that `source` imports, which could import fastrkr in turn."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = ".".join(filter(None, ["tests" * node.level, node.module]))
            names += [f"{package}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("tests.")}


def test_packaged_reference_imports_nothing_from_fastrkr():
    assert find_imports(Path(reference.__file__).read_text(encoding="utf-8"), "fastrkr.check") == set()


@pytest.mark.parametrize("path", TEST_REFERENCE_PATHS, ids=lambda path: path.name)
def test_references_import_only_other_references(path):
    source = path.read_text(encoding="utf-8")
    assert find_imports(source, "tests") <= {reference.__name__}
    assert find_test_imports(source) <= {other_path.stem for other_path in TEST_REFERENCE_PATHS}
