"""Operators that work element by element."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.node import map_arg

from ..._language import elementwise as tw
from ..._language.dtypes import bool_
from ..._language.tiles import Tile
from ..._numpy.elementwise import round as round_to_decimals
from ..._numpy.formulas import FORMULAS, maximum, minimum, trunc
from ..._numpy.operands import is_bool, is_float, widened
from ..metadata import DTYPES, example
from .table import Result, convert, lowers, working_dtype

pointwise = functools.partial(lowers, is_pointwise=True, takes_scalars=True)

_NAMED_ALIKE = """
    bitwise_and bitwise_or bitwise_xor ceil copysign cos cosh erf exp exp2 expm1 floor floor_divide
    fmax fmin fmod hypot log log10 log1p log2 logaddexp logaddexp2 maximum minimum reciprocal
    remainder sin sinh sqrt tan tanh trunc
"""
_NAMED_OTHERWISE = {
    **{f"a{name}": f"arc{name}" for name in ["cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh"]},
    "abs": "absolute",
    "bitwise_left_shift __lshift__": "left_shift",
    "bitwise_not": "invert",
    "bitwise_right_shift __rshift__": "right_shift",
    "mul": "multiply",
    "neg": "negative",
    "sigmoid": "expit",
}
_COMPARISONS = {
    "eq": tw.equal,
    "ne": tw.not_equal,
    "lt": tw.less,
    "le": tw.less_equal,
    "gt": tw.greater,
    "ge": tw.greater_equal,
}


def _in_working_dtype(formula: Callable[..., Any]) -> Callable[..., Any]:
    def build(result: Result, *operands: Any, **options: Any) -> Any:
        dtype = result.working_dtype
        return formula(*(x if x is None else convert(x, dtype) for x in operands), **options)

    return build


def _formula(names: str) -> Callable[[Callable[..., Any]], Any]:
    """Registers a function whose positional arguments are all operands."""
    return lambda formula: pointwise(names)(_in_working_dtype(formula))


def as_compared(result: Result, x: Any, y: Any) -> list[Tile]:
    """The first two arguments, in the dtype that PyTorch compares them in."""
    operands = map_arg(result.node.args[:2], example)
    stand_ins = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
    dtype = DTYPES[torch.result_type(*(stand_ins.get(type(each), each) for each in operands))]
    return [convert(convert(each, dtype), working_dtype(dtype)) for each in (x, y)]


def _compare(comparison: Callable[..., Any], result: Result, x: Any, y: Any) -> Any:
    return comparison(*as_compared(result, x, y))


def _on_own_dtypes(formula: Callable[..., Any]) -> Callable[..., Any]:
    return lambda result, *operands: formula(*operands)


for _name, _ufunc in {**{name: name for name in _NAMED_ALIKE.split()}, **_NAMED_OTHERWISE}.items():
    _formula(_name)(FORMULAS[_ufunc])
for _name, _comparison in _COMPARISONS.items():
    pointwise(_name)(functools.partial(_compare, _comparison))
for _name in ["isinf", "isnan", "logical_and", "logical_not", "logical_or", "logical_xor"]:
    pointwise(_name)(_on_own_dtypes(FORMULAS[_name]))

_formula("rsqrt")(tw.rsqrt)
_formula("relu")(lambda x: maximum(x, convert(0, x.dtype)))
_formula("sign")(lambda x: x if is_bool(x) else convert(x > 0, x.dtype) - convert(x < 0, x.dtype))
_formula("round")(round_to_decimals)
pointwise("signbit")(lambda result, x: FORMULAS["signbit"](x) if is_float(x) else x < 0)


def scaled(x: Tile, factor: Any) -> Any:
    is_one = isinstance(factor, (int, float)) and factor == 1
    return x if is_one else FORMULAS["multiply"](x, convert(factor, x.dtype))


@pointwise("add")
def add(result: Result, x: Any, y: Any, alpha: Any = 1) -> Any:
    dtype = result.working_dtype
    return FORMULAS["add"](convert(x, dtype), scaled(convert(y, dtype), alpha))


@pointwise("sub")
def sub(result: Result, x: Any, y: Any, alpha: Any = 1) -> Any:
    dtype = result.working_dtype
    return convert(x, dtype) - scaled(convert(y, dtype), alpha)


@pointwise("div true_divide")
def div(result: Result, x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    x, y = convert(x, result.working_dtype), convert(y, result.working_dtype)
    if rounding_mode is None:
        return x / y
    if rounding_mode == "floor":
        return FORMULAS["floor_divide"](x, y)
    return trunc(convert(x / y, result.dtype)) if is_float(x) else (x - FORMULAS["fmod"](x, y)) // y


# As in PyTorch, which multiplies for these.
_POWERS: dict[float, Callable[[Tile], Any]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: tw.sqrt,
    -0.5: tw.rsqrt,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@pointwise("pow")
def power(result: Result, base: Any, exponent: Any) -> Any:
    dtype = result.working_dtype
    x, y = convert(base, dtype), convert(exponent, dtype)
    if dtype is bool_:
        return x | ~y
    if isinstance(exponent, (int, float)) and exponent in _POWERS:
        return _POWERS[exponent](x)
    if is_float(x):
        return x**y
    return tw.where(y >= 0, x ** abs(y), tw.where(abs(x) == 1, x ** (y & 1), 0))


@_formula("clamp")
def clamp(x: Tile, low: Tile | None = None, high: Tile | None = None) -> Tile:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


@_formula("gelu")
def gelu(x: Tile, approximate: str = "none") -> Tile:
    if approximate == "tanh":
        return 0.5 * x * (1 + tw.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    return 0.5 * x * (1 + tw.erf(x * math.sqrt(0.5)))


@pointwise("where.self")
def where(result: Result, condition: Tile, x: Any, y: Any) -> Tile:
    chosen, other = convert(x, result.dtype), convert(y, result.dtype)
    return tw.where(convert(condition, bool_), chosen, other)


@lowers("_to_copy prims.convert_element_type", is_pointwise=True)
def to_dtype(result: Result, x: Tile, *_: Any, **options: Any) -> Tile:
    """PyTorch takes a float to a narrow integer by way of a wide one."""
    is_narrowed = is_float(x) and result.dtype._kind in "iu" and result.dtype.bitwidth < 32
    return widened(x).astype("int32") if is_narrowed else x
