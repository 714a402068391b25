"""Elementwise operations.

Operands broadcast together and are promoted to one dtype. `rounding_mode` is for floats, and
`flush_to_zero`, which treats subnormal numbers as zero, is for float32.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .compiler import CURRENT, HOST, emit_tile
from .dtypes import DTypeLike
from .enums import RoundingMode
from .tiles import Operand, Tile, binary, divide_with_remainder, unary


def add(
    x: Operand,
    y: Operand,
    /,
    *,
    rounding_mode: RoundingMode | None = None,
    flush_to_zero: bool = False,
) -> Tile:
    """`x + y`. Integers wrap."""
    return binary("add", x, y, rounding_mode, flush_to_zero)


def sub(
    x: Operand,
    y: Operand,
    /,
    *,
    rounding_mode: RoundingMode | None = None,
    flush_to_zero: bool = False,
) -> Tile:
    """`x - y`. Integers wrap."""
    return binary("sub", x, y, rounding_mode, flush_to_zero)


def mul(
    x: Operand,
    y: Operand,
    /,
    *,
    rounding_mode: RoundingMode | None = None,
    flush_to_zero: bool = False,
) -> Tile:
    """`x * y`. Integers wrap."""
    return binary("mul", x, y, rounding_mode, flush_to_zero)


def truediv(
    x: Operand,
    y: Operand,
    /,
    *,
    rounding_mode: RoundingMode | None = None,
    flush_to_zero: bool = False,
) -> Tile:
    """`x / y`. Integers give float32."""
    return binary("truediv", x, y, rounding_mode, flush_to_zero)


def floordiv(x: Operand, y: Operand, /) -> Tile:
    """`x // y`: rounded down, as in Python. An integer divided by zero gives 0."""
    return binary("floordiv", x, y)


def mod(x: Operand, y: Operand, /) -> Tile:
    """`x % y`: it has the sign of `y`, as in Python. An integer modulo zero gives 0."""
    return binary("mod", x, y)


def pow(x: Operand, y: Operand, /) -> Tile:
    """`x ** y`. An integer to a negative power is 0, unless the base is 1 or -1."""
    return binary("pow", x, y)


def divmod(x: Operand, y: Operand, /) -> tuple[Tile, Tile]:
    """`(x // y, x % y)`, for integers."""
    return divide_with_remainder(x, y)


def cdiv(x: Any, y: Any, /) -> Any:
    """`x / y` rounded up, for integers and dims. It works on the host too, to size a grid."""
    x, y = (int(side) if isinstance(side, np.integer) else side for side in (x, y))
    if CURRENT.get() is HOST:
        return -(-x // y)
    return binary("cdiv", x, y)


def atan2(x1: Operand, x2: Operand, /) -> Tile:
    """The angle of the point whose y is `x1` and whose x is `x2`, from -pi to pi."""
    return binary("atan2", x1, x2)


def minimum(
    x: Operand, y: Operand, /, *, flush_to_zero: bool = False, propagate_nan: bool = False
) -> Tile:
    """The smaller of each pair. A NaN loses to a number, unless `propagate_nan`."""
    return binary("minimum", x, y, None, flush_to_zero, propagate_nan)


def maximum(
    x: Operand, y: Operand, /, *, flush_to_zero: bool = False, propagate_nan: bool = False
) -> Tile:
    """The larger of each pair. A NaN loses to a number, unless `propagate_nan`."""
    return binary("maximum", x, y, None, flush_to_zero, propagate_nan)


def bitwise_and(x: Operand, y: Operand, /) -> Tile:
    """`x & y`, for bools or integers of one dtype."""
    return binary("bitwise_and", x, y)


def bitwise_or(x: Operand, y: Operand, /) -> Tile:
    """`x | y`, for bools or integers of one dtype."""
    return binary("bitwise_or", x, y)


def bitwise_xor(x: Operand, y: Operand, /) -> Tile:
    """`x ^ y`, for bools or integers of one dtype."""
    return binary("bitwise_xor", x, y)


def bitwise_lshift(x: Operand, y: Operand, /) -> Tile:
    """`x << y`. A count outside the dtype's width gives 0."""
    return binary("bitwise_lshift", x, y)


def bitwise_rshift(x: Operand, y: Operand, /) -> Tile:
    """`x >> y`. It keeps the sign; a count outside the dtype's width gives 0 or -1."""
    return binary("bitwise_rshift", x, y)


def equal(x: Operand, y: Operand, /) -> Tile:
    """`x == y`, as bools."""
    return binary("equal", x, y)


def not_equal(x: Operand, y: Operand, /) -> Tile:
    """`x != y`, as bools."""
    return binary("not_equal", x, y)


def less(x: Operand, y: Operand, /) -> Tile:
    """`x < y`, as bools."""
    return binary("less", x, y)


def less_equal(x: Operand, y: Operand, /) -> Tile:
    """`x <= y`, as bools."""
    return binary("less_equal", x, y)


def greater(x: Operand, y: Operand, /) -> Tile:
    """`x > y`, as bools."""
    return binary("greater", x, y)


def greater_equal(x: Operand, y: Operand, /) -> Tile:
    """`x >= y`, as bools."""
    return binary("greater_equal", x, y)


def bitwise_not(x: Operand, /) -> Tile:
    """`~x`: every bit flipped, or the opposite of a bool."""
    return unary("bitwise_not", x)


def negative(x: Operand, /) -> Tile:
    """`-x`. A bool gives int32."""
    return unary("negative", x)


def abs(x: Operand, /) -> Tile:
    """The magnitude of each element."""
    return unary("abs", x)


def isnan(x: Operand, /) -> Tile:
    """Whether each element is NaN."""
    return unary("isnan", x)


def floor(x: Operand, /) -> Tile:
    """Each float rounded down to a whole number."""
    return unary("floor", x)


def ceil(x: Operand, /) -> Tile:
    """Each float rounded up to a whole number."""
    return unary("ceil", x)


def expm1(x: Operand, /) -> Tile:
    """`exp(x) - 1`, accurate near zero."""
    return unary("expm1", x)


def log(x: Operand, /) -> Tile:
    """The natural logarithm."""
    return unary("log", x)


def log2(x: Operand, /) -> Tile:
    """The logarithm to base 2."""
    return unary("log2", x)


def log1p(x: Operand, /) -> Tile:
    """`log(1 + x)`, accurate near zero."""
    return unary("log1p", x)


def sin(x: Operand, /) -> Tile:
    """The sine of an angle in radians."""
    return unary("sin", x)


def cos(x: Operand, /) -> Tile:
    """The cosine of an angle in radians."""
    return unary("cos", x)


def tan(x: Operand, /) -> Tile:
    """The tangent of an angle in radians."""
    return unary("tan", x)


def sinh(x: Operand, /) -> Tile:
    """The hyperbolic sine."""
    return unary("sinh", x)


def cosh(x: Operand, /) -> Tile:
    """The hyperbolic cosine."""
    return unary("cosh", x)


def erf(x: Operand, /) -> Tile:
    """The error function."""
    return unary("erf", x)


def sigmoid(x: Operand, /) -> Tile:
    """The logistic function, `1 / (1 + exp(-x))`."""
    return unary("sigmoid", x)


def tanh(x: Operand, /, *, rounding_mode: RoundingMode | None = None) -> Tile:
    """The hyperbolic tangent. For float32, `rounding_mode` may be `FULL` or `APPROX`."""
    return unary("tanh", x, rounding_mode)


def exp(x: Operand, /, *, rounding_mode: RoundingMode | None = None) -> Tile:
    """`e ** x`. For float32, `rounding_mode` may be `FULL` or `APPROX`."""
    return unary("exp", x, rounding_mode)


def exp2(x: Operand, /, *, flush_to_zero: bool = False) -> Tile:
    """`2 ** x`, which a GPU computes in fewer instructions than `exp`."""
    return unary("exp2", x, None, flush_to_zero)


def sqrt(
    x: Operand, /, *, rounding_mode: RoundingMode | None = None, flush_to_zero: bool = False
) -> Tile:
    """The square root, correctly rounded by default."""
    return unary("sqrt", x, rounding_mode, flush_to_zero)


def rsqrt(x: Operand, /, *, flush_to_zero: bool = False) -> Tile:
    """The reciprocal of the square root, `1 / sqrt(x)`."""
    return unary("rsqrt", x, None, flush_to_zero)


def where(cond: Operand, x: Operand, y: Operand, /) -> Tile:
    """`x` where `cond` is true, and `y` elsewhere. All three broadcast together."""
    return emit_tile("where", cond, x, y)


def astype(x: Operand, dtype: DTypeLike, /, *, rounding_mode: RoundingMode | None = None) -> Tile:
    """Convert to `dtype`.

    Integers wrap. A float becomes an integer by truncating and saturating, and NaN gives 0. A float
    result is rounded once: to nearest even, or between floats as `rounding_mode` says.
    """
    return emit_tile("astype", x, dtype, rounding_mode)


# Every function that is defined here is public. Type checkers and the manual's generator assume as
# much if they see no list, and cannot read a computed one.
globals()["__all__"] = [
    name
    for name, value in globals().items()
    if getattr(value, "__module__", None) == __name__ and not name.startswith("_")
]
