"""What each ufunc computes, on operands that already have the dtypes of NumPy's loop."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._language import elementwise as tw
from .._language.compiler import CURRENT
from .._language.elementwise import where
from .._language.shapes import bitcast
from .._language.tiles import Tile
from .operands import cast, finfo, is_bool, is_float, to_ours, whole_arrays, widened

Formula = Callable[..., Any]


def _by_kind(floats: Formula, integers: Formula, bools: Formula | None = None) -> Formula:
    def formula(x: Tile, *others: Tile) -> Any:
        return (floats if is_float(x) else (is_bool(x) and bools) or integers)(x, *others)

    return formula


def _in_float32(formula: Formula) -> Formula:
    """For formulas of several steps, which narrow floats would round after each."""
    return lambda *operands: formula(*map(widened, operands))


def _same(x: Tile) -> Tile:
    return x


def _never(x: Tile) -> Tile:
    return x != x


def is_differentiated() -> bool:
    """Whether the line being translated is under `tw.grad`."""
    return getattr(CURRENT.get(), "gradient_depth", 0) > 0


def _without_gradient(x: Tile) -> Tile:
    builder = whole_arrays()
    return builder.core.emit("stop_gradient", builder.use(x))


# ---- Signs and rounding ----


def _bits(x: Tile) -> Tile:
    return bitcast(x, to_ours(f"int{x.dtype.bitwidth}"))


def signbit(x: Tile) -> Tile:
    return _bits(x) < 0


def copysign(x: Tile, sign: Tile) -> Tile:
    return where(signbit(sign), -abs(x), abs(x))


def _unit(x: Tile) -> Tile:
    """1 with the sign of `x`. Multiplying by it, unlike `abs`, keeps the gradient at zero."""
    return copysign(cast(1, x.dtype), x)


def _sign(x: Tile) -> Tile:
    unit = cast(x > 0, x.dtype) - cast(x < 0, x.dtype)
    return where(x != x, x, unit) if is_float(x) else unit


def trunc(x: Tile) -> Tile:
    return where(x < 0, tw.ceil(x), tw.floor(x))


def rint(x: Tile) -> Tile:
    """Adding a number whose last bit is worth 1 rounds to even. The floor has no gradient."""
    shift, size = 2.0 ** finfo(x.dtype).nmant, abs(x)
    return copysign(tw.floor(where(size < shift, (size + shift) - shift, size)), x)


def isinf(x: Tile) -> Tile:
    return abs(x) == math.inf


def _modf(x: Tile) -> tuple[Tile, Tile]:
    size = x * _unit(x)
    return where(isinf(x), 0, size - tw.floor(size)) * _unit(x), trunc(x)


def _heaviside(x: Tile, middle: Tile) -> Tile:
    return where(x == 0, middle, where(x != x, x, cast(x > 0, x.dtype)))


# ---- Division ----


def _fmod(x: Tile, y: Tile) -> Tile:
    if is_float(x):
        return (x * _unit(x)) % abs(y) * _unit(x)
    rest = x % y
    return where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def _floor_divide(x: Tile, y: Tile) -> Tile:
    """The floor of the exact quotient, which the rounded one may have passed."""
    rest = _fmod(x, y)
    whole = rint((x - rest) / y) - cast((rest != 0) & ((y < 0) != (rest < 0)), x.dtype)
    return where(y == 0, x / y, where(whole == 0, copysign(whole, x / y), whole))


def _gcd(x: Tile, y: Tile) -> Tile:
    """Euclid's algorithm, for as many steps as Fibonacci numbers of this width would take."""
    unsigned = f"uint{x.dtype.bitwidth}"
    first, second = cast(abs(x), unsigned), cast(abs(y), unsigned)
    for _ in range(x.dtype.bitwidth * 3 // 2):
        first, second = where(second == 0, first, second), first % second
    return cast(first, x.dtype)


def _bit_count(x: Tile) -> Tile:
    bits = cast(cast(abs(x), f"uint{x.dtype.bitwidth}"), np.uint64)
    for width, mask in [(1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)]:
        bits = (bits & mask) + (bits >> width & mask)
    return bits * 0x0101010101010101 >> 56


# ---- Functions of real numbers ----


def _cbrt(x: Tile) -> Tile:
    """A Newton step removes the error that the inexact exponent leaves."""
    root = abs(x) ** (1 / 3)
    refined = root + (abs(x) / (root * root) - root) / 3
    return copysign(where((root == 0) | isinf(root), root, refined), x)


def _hypot(x: Tile, y: Tile) -> Tile:
    """Operands whose squares would overflow or vanish are scaled by a power of two."""
    largest, half = tw.maximum(abs(x), abs(y)), finfo(x.dtype).maxexp // 2
    up, down = cast(2.0 ** (half * 1.5), x.dtype), cast(2.0 ** (half * -1.5), x.dtype)
    is_huge, is_tiny = largest > 2.0 ** (half - 2), largest < 2.0 ** (16 - half)
    scale = where(is_huge, down, where(is_tiny, up, 1))
    x, y = x * scale, y * scale
    length = tw.sqrt(x * x + y * y) * where(is_huge, up, where(is_tiny, down, 1))
    return where(isinf(largest), largest, length)


def _cosine_of(sine: Tile) -> Tile:
    return tw.sqrt((1 - sine) * (1 + sine))


def _odd(on_magnitudes: Formula) -> Formula:
    """f(-x) = -f(x)."""
    return _in_float32(lambda x: on_magnitudes(x * _unit(x)) * _unit(x))


def _arcsinh(x: Tile) -> Tile:
    near = tw.log1p(x + x * x / (1 + tw.sqrt(1 + x * x)))
    return where(x > 2.0**28, tw.log(tw.maximum(x, 1)) + math.log(2), near)


def _arccosh(x: Tile) -> Tile:
    near = tw.log1p((x - 1) + tw.sqrt(x - 1) * tw.sqrt(x + 1))
    return where(x > 2.0**28, tw.log(x) + math.log(2), near)


def _logaddexp(unit: float, x: Tile, y: Tile) -> Tile:
    """In the base whose natural logarithm is `unit`. Equal infinities have no difference."""
    general = maximum(x, y) + tw.log1p(tw.exp(abs(x - y) * -unit)) / unit
    return where(x == y, (x / 2 + y / 2) + math.log(2) / unit, general)


def maximum(x: Tile, y: Tile) -> Tile:
    return x | y if is_bool(x) else tw.maximum(x, y, propagate_nan=True)


def minimum(x: Tile, y: Tile) -> Tile:
    return x & y if is_bool(x) else tw.minimum(x, y, propagate_nan=True)


def _first_extreme(prevails: Formula) -> Formula:
    """`fmax` or `fmin`. A select gives the first operand the whole gradient at a tie."""
    return lambda x, y: where(prevails(x, y) | (y != y), x, y)


# ---- The representation of floats ----


def _nextafter(x: Tile, towards: Tile) -> Tile:
    bits = _bits(x)
    stepped = bitcast(where((x < towards) == (x > 0), bits + 1, bits - 1), x.dtype)
    least = copysign(cast(float(finfo(x.dtype).smallest_subnormal), x.dtype), towards)
    moved = where(x == towards, towards, where(x == 0, least, stepped))
    return where((x != x) | (towards != towards), math.nan, moved)


def _nextafter_with_slope(x: Tile, towards: Tile) -> Tile:
    """The slope is 1 wherever it moves. Subtracting zero changes no bit."""
    moved = _nextafter(x, towards)
    if not is_differentiated():
        return moved
    moving = where((x != towards) & (abs(x) < math.inf), x, 0)
    return _without_gradient(moved) - (_without_gradient(moving) - moving)


def _spacing(x: Tile) -> Tile:
    """NumPy steps away from zero, but upwards in float16."""
    outwards = cast(math.inf, x.dtype)
    if x.dtype.bitwidth > 16:
        outwards = where(x < 0, -outwards, outwards)
    return where(isinf(x), math.nan, _nextafter_with_slope(x, outwards) - x)


def _power_of_two(exponent: Tile, like: Tile) -> Tile:
    biased = cast(exponent, f"int{like.dtype.bitwidth}") + (finfo(like.dtype).maxexp - 1)
    return bitcast(biased << finfo(like.dtype).nmant, like.dtype)


def _ldexp(x: Tile, exponent: Tile) -> Tile:
    """In three factors that are normal numbers. Only the last product can round."""
    most, factors = finfo(x.dtype).maxexp - 2, []
    for _ in range(3):
        step = tw.minimum(tw.maximum(exponent, -most), most)
        factors.append(_power_of_two(step, x))
        exponent = exponent - step
    return functools.reduce(tw.mul, reversed(factors), x)


def _frexp(x: Tile) -> tuple[Tile, Tile]:
    limits = finfo(x.dtype)
    lift = where(abs(x) < float(limits.tiny), limits.nmant, 0)
    biased = cast(_bits(abs(_ldexp(x, lift))) >> limits.nmant, np.int32)
    exponent = where((x != 0) & (abs(x) < math.inf), biased - lift - (limits.maxexp - 2), 0)
    return _ldexp(x, -exponent), exponent


# ---- Comparisons ----


def _comparison(compare: Formula) -> Formula:
    """NumPy has loops that compare int64 with uint64 exactly."""

    def formula(x: Tile, y: Tile) -> Any:
        if x.dtype is y.dtype:
            return compare(x, y)
        unsigned = compare(cast(x, np.uint64), cast(y, np.uint64))
        return where(x < 0, compare(0, 1), where(y < 0, compare(1, 0), unsigned))

    return formula


def _logical(combine: Formula) -> Formula:
    return lambda *operands: combine(*(cast(x, bool) for x in operands))


_FLOOR_DIVIDE = _by_kind(_in_float32(_floor_divide), tw.floordiv)
_TO_RADIANS = _in_float32(lambda x: x * (math.pi / 180))
_TO_DEGREES = _in_float32(lambda x: x * (180 / math.pi))
_COMPARED = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
_NAMED_ALIKE = "negative sqrt exp exp2 expm1 log log2 log1p sin cos tan sinh cosh tanh"

COMPARISONS = frozenset(_COMPARED)

# Steps of a running extreme of floats. As in PyTorch, the later of two that tie has the gradient.
RUNNING_EXTREMES: dict[str, Formula] = {
    "maximum": lambda best, x: where((x >= best) | (x != x), x, best),
    "minimum": lambda best, x: where((x <= best) | (x != x), x, best),
    "fmax": lambda best, x: where((x >= best) | (best != best), x, best),
    "fmin": lambda best, x: where((x <= best) | (best != best), x, best),
}

# By the ufunc's name. The last two are SciPy's.
FORMULAS: dict[str, Formula] = {
    **{name: getattr(tw, name) for name in _NAMED_ALIKE.split()},
    **{name: _comparison(getattr(tw, name)) for name in _COMPARED},
    "add": _by_kind(tw.add, tw.add, tw.bitwise_or),
    "subtract": tw.sub,
    "multiply": _by_kind(tw.mul, tw.mul, tw.bitwise_and),
    "divide": tw.truediv,
    "floor_divide": _FLOOR_DIVIDE,
    "remainder": tw.mod,
    "divmod": lambda x, y: (_FLOOR_DIVIDE(x, y), x % y),
    "fmod": _fmod,
    "power": tw.pow,
    "float_power": tw.pow,
    "square": lambda x: x * x,
    "reciprocal": _by_kind(lambda x: 1 / x, lambda x: where(abs(x) == 1, x, 0)),
    "positive": _same,
    "conjugate": _same,
    "absolute": tw.abs,
    "fabs": tw.abs,
    "sign": _sign,
    "signbit": signbit,
    "copysign": copysign,
    "heaviside": _heaviside,
    "floor": _by_kind(tw.floor, _same),
    "ceil": _by_kind(tw.ceil, _same),
    "trunc": _by_kind(trunc, _same),
    "rint": _in_float32(rint),
    "modf": _modf,
    "maximum": maximum,
    "minimum": minimum,
    "fmax": _by_kind(_first_extreme(tw.greater_equal), maximum),
    "fmin": _by_kind(_first_extreme(tw.less_equal), minimum),
    "isnan": _never,
    "isinf": _by_kind(isinf, _never),
    "isfinite": _by_kind(lambda x: abs(x) < math.inf, lambda x: x == x),
    "logical_and": _logical(tw.bitwise_and),
    "logical_or": _logical(tw.bitwise_or),
    "logical_xor": _logical(tw.bitwise_xor),
    "logical_not": _logical(tw.bitwise_not),
    "bitwise_and": tw.bitwise_and,
    "bitwise_or": tw.bitwise_or,
    "bitwise_xor": tw.bitwise_xor,
    "invert": tw.bitwise_not,
    "left_shift": tw.bitwise_lshift,
    "right_shift": tw.bitwise_rshift,
    "bitwise_count": _bit_count,
    "gcd": _gcd,
    "lcm": lambda x, y: abs(x) // _gcd(x, y) * abs(y),
    "cbrt": _in_float32(_cbrt),
    "hypot": _in_float32(_hypot),
    "log10": _in_float32(lambda x: tw.log2(x) * math.log10(2)),
    "logaddexp": _in_float32(functools.partial(_logaddexp, 1.0)),
    "logaddexp2": _in_float32(functools.partial(_logaddexp, math.log(2))),
    "arcsin": _in_float32(lambda x: tw.atan2(x, _cosine_of(x))),
    "arccos": _in_float32(lambda x: tw.atan2(_cosine_of(x), x)),
    "arctan": lambda x: tw.atan2(x, 1),
    "arctan2": tw.atan2,
    "arcsinh": _odd(_arcsinh),
    "arccosh": _in_float32(_arccosh),
    "arctanh": _odd(lambda x: tw.log1p(2 * x / (1 - x)) / 2),
    "deg2rad": _TO_RADIANS,
    "radians": _TO_RADIANS,
    "rad2deg": _TO_DEGREES,
    "degrees": _TO_DEGREES,
    "nextafter": _nextafter_with_slope,
    "spacing": _spacing,
    "ldexp": _in_float32(_ldexp),
    "frexp": _in_float32(_frexp),
    "erf": tw.erf,
    "expit": tw.sigmoid,
}
