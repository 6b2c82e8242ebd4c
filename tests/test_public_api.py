"""Every public name of a released version still exists, with the same signature."""

import ast
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

from fastrkr import MRR, RKR, SLF, Identifier
from fastrkr.estimators.base import Classifier
from tests.commands import run_python
from tests.conftest import require_module

API_PATH = Path(__file__).parent / "data" / "public-api-0.2.0.txt"
API_LINES = [line for line in API_PATH.read_text(encoding="utf-8").splitlines() if not line.startswith("#")]


def get_dotted_name(line):
    return re.match(r"[\w.]+", line)[0]


def parse_signature(text):
    namespace = {}
    exec(f"def function{text}: pass", namespace)
    return inspect.signature(namespace["function"])


def assert_same_parameters(actual, expected):
    """Compare everything that a call depends on, which excludes the names of positional-only parameters."""
    assert len(actual.parameters) == len(expected.parameters), actual
    for parameter, released in zip(actual.parameters.values(), expected.parameters.values(), strict=True):
        assert (parameter.kind, parameter.default) == (released.kind, released.default), actual
        if released.kind is not released.POSITIONAL_ONLY:
            assert parameter.name == released.name, actual


@pytest.mark.parametrize("line", API_LINES, ids=get_dotted_name)
def test_released_name_exists_with_same_signature(line):
    dotted_name = get_dotted_name(line)
    if dotted_name.startswith("fastrkr.distributed."):
        require_module("distributed")
    parent_name, _, name = dotted_name.rpartition(".")
    parent = pkgutil.resolve_name(parent_name)
    assert hasattr(parent, name) or name in getattr(parent, "__dataclass_fields__", ())
    if hasattr(parent, "__all__"):
        assert name in parent.__all__

    specification = line.removeprefix(dotted_name)
    if specification.startswith(" = "):
        assert getattr(parent, name) == ast.literal_eval(specification.removeprefix(" = "))
    elif specification:
        assert_same_parameters(inspect.signature(getattr(parent, name)), parse_signature(specification))


@pytest.mark.parametrize("model_type", [Identifier, RKR, MRR])
def test_estimators_have_signatures_of_classifier(model_type):
    methods = {name: value for name, value in vars(Classifier).items() if inspect.isfunction(value)}
    assert {"fit", "identify", "save"} <= methods.keys()
    for name, method in methods.items():
        assert_same_parameters(inspect.signature(getattr(model_type, name)), inspect.signature(method))


def test_fitted_slf_has_released_attributes(faces):
    slf = SLF().fit(faces.images[:2])
    assert (slf.image_shape_, slf.block_sizes_.tolist()) == ((96, 84), [64] * 20)


def test_star_import_provides_released_names_without_dask():
    code = """
import sys
sys.modules["dask"] = sys.modules["distributed"] = None
from fastrkr import *
print(*globals())
"""
    released_classes = {"Claims", "EnrolledImage", "Evaluation", "Identifier", "Matches", "MRR", "RKR", "SLF"}
    assert released_classes | {"compat", "detect", "embedders", "load", "ops"} <= set(run_python("-c", code).split())


def test_submodules_and_version_are_attributes_after_plain_import():
    require_module("distributed")
    code = """
import sys, fastrkr
print(type(fastrkr.__version__).__name__, *(getattr(fastrkr, name).__name__ for name in sys.argv[1:]))
"""
    # Importing a submodule sets its attribute, so each one precedes those that import it.
    names = ["synthetic", "plug_ins", "embedders", "ops", "compat", "distributed"]
    assert run_python("-c", code, *names).split() == ["str", *(f"fastrkr.{name}" for name in names)]
