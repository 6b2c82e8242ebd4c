"""Validation of scalar arguments. Each error names the parameter, the received value and the accepted values."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


def check_integer(name: str, value: object, min_value: int, max_value: float = math.inf) -> int:
    if type(value) is int and min_value <= value <= max_value:  # isinstance(value, Integral) is slow
        return value
    if not isinstance(value, Integral) or isinstance(value, bool) or not min_value <= int(value) <= max_value:
        expected = f"of at least {min_value}" if max_value == math.inf else f"from {min_value} to {max_value}"
        raise ValueError(f"{name} is {value!r}; pass an integer {expected}.")
    return int(value)


def check_positive(name: str, value: object, max_value: float = math.inf, *, or_zero: bool = False) -> float:
    number = float(value) if isinstance(value, Real) else math.nan
    if not (math.isfinite(number) and (0 < number <= max_value or (or_zero and number == 0))):
        upper_bound = "" if max_value == math.inf else f" and at most {max_value:g}"
        raise ValueError(
            f"{name} is {value!r}; pass a number {'of at least 0' if or_zero else 'above 0'}{upper_bound}."
        )
    return number


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}; pass one of {', '.join(map(repr, choices))}.")
    return value


def check_shape(name: str, value: Any, min_value: int = 1) -> tuple[int, int]:
    try:
        height, width = value
        return check_integer(name, height, min_value), check_integer(name, width, min_value)
    except (TypeError, ValueError):
        raise ValueError(f"{name} is {value!r}; pass (height, width), each at least {min_value}.") from None
