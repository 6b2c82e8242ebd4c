"""The three methods that compute a score per class from samples."""

from typing import Any

from fastrkr.methods.base import Method
from fastrkr.methods.identifier.method import IdentifierMethod
from fastrkr.methods.mrr import MRRMethod
from fastrkr.methods.rkr.method import RKRMethod

METHODS: dict[str, type[Method[Any]]] = {method.name: method for method in (IdentifierMethod, MRRMethod, RKRMethod)}
