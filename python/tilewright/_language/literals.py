"""Arithmetic on literals and dims, which is Python's own and leaves them without a dtype."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from .._core import Dim, Value
from .._errors import TileValueError

_MAX_BITS = 4096


def _check_bits(bits: float) -> None:
    if bits > _MAX_BITS:
        raise TileValueError(f"this integer would have more than {_MAX_BITS} bits")


def _multiply(x: Any, y: Any) -> Any:
    if isinstance(x, int) and isinstance(y, int):
        _check_bits(x.bit_length() + y.bit_length())
    return x * y


def _power(x: Any, y: Any) -> Any:
    if isinstance(x, int) and isinstance(y, int):
        _check_bits((x.bit_length() - 1) * y)
    result = x**y
    return None if isinstance(result, complex) else result


def _shift_left(x: int, y: int) -> int:
    _check_bits(y)
    return x << y


def _ceiling_divide(x: Any, y: Any) -> Any:
    return None if isinstance(x, float) or isinstance(y, float) else -(-x // y)


def _extreme(choose: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def extreme(x: Any, y: Any) -> Any:
        chosen = y if x != x else choose(x, y)
        return float(chosen) if isinstance(x, float) or isinstance(y, float) else chosen

    return extreme


_ON_DIMS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": _multiply,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "cdiv": _ceiling_divide,
    "negative": operator.neg,
}

# Any other operation is the function of its name in `math`, if there is one.
ON_LITERALS: dict[str, Callable[..., Any]] = {
    **_ON_DIMS,
    "truediv": operator.truediv,
    "divmod": operator.floordiv,
    "pow": _power,
    "minimum": _extreme(min),
    "maximum": _extreme(max),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_lshift": _shift_left,
    "bitwise_rshift": operator.rshift,
    "bitwise_not": lambda x: not x if isinstance(x, bool) else ~x,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "positive": operator.pos,
    "abs": abs,
    "rsqrt": lambda x: 1 / math.sqrt(x),
    "exp2": lambda x: 2.0**x,
    "sigmoid": lambda x: math.exp(min(x, 0)) / (1 + math.exp(-abs(x))),
}


def fold(name: str, *operands: Any) -> Any:
    """The result of an operation, or None if the core has to work it out or refuse it."""
    if all(isinstance(operand, (int, float)) for operand in operands):
        function = ON_LITERALS.get(name) or getattr(math, name, None)
    elif all(isinstance(operand, (int, Dim)) for operand in operands):
        function = _ON_DIMS.get(name)
    else:
        return None
    try:
        return function(*operands) if function else None
    except TileValueError:
        raise
    except (ArithmeticError, TypeError, ValueError):
        return None


def untyped(value: Any) -> Any:
    """`value` with each typed constant, such as `tw.int32(4)`, replaced by its number."""
    if type(value) is tuple:
        return tuple(map(untyped, value))
    number = value._constant if isinstance(value, Value) else None
    return value if number is None else number
