"""Each method's options, with their defaults. Its estimator and its `Method` both inherit them.

The estimators' docstrings say what they mean. Neither equality nor a repr is generated: scikit-learn has its own.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from fastrkr.plug_ins import Embedder, Kernel
from fastrkr.typing import Shape

_DEFAULT_RATE = 0.01


@dataclass(eq=False, repr=False)
class IdentifierOptions:
    false_accept_rate: float | None = _DEFAULT_RATE
    _: KW_ONLY
    align: bool = True
    embedder: Embedder | None = None
    device: str = "auto"
    memory_budget: float | None = None


@dataclass(eq=False, repr=False)
class RKROptions:
    features: Any = None
    kernel: str | Kernel = "intersection"
    penalty: str = "l2"
    lam: float | None = None
    tau: float = 0.8
    max_iter: int = 10
    tol: float = 1e-3
    device: str = "auto"
    _: KW_ONLY
    block_sizes: Sequence[int] | None = None
    image_shape: Shape | None = None
    operator: str = "auto"
    false_accept_rate: float | None = _DEFAULT_RATE
    memory_budget: float | None = None


@dataclass(eq=False, repr=False)
class MRROptions:
    eta1: int = 25
    eta2: int = 40
    n_candidates: int = 25
    lam: float = 0.01
    loss: str = "l2"
    device: str = "auto"
    _: KW_ONLY
    false_accept_rate: float | None = _DEFAULT_RATE
    memory_budget: float | None = None
