"""What FX nodes say of their values, in our terms: dtypes, extents, layouts and lines."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.functions import CleanDiv, FloorDiv, Mod, PythonMod

from .._core import Dim
from .._errors import Span, TileUnsupportedFeatureError
from .._language.dtypes import as_dtype

Node = Any  # of FX

_NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
DTYPES = {getattr(torch, name): as_dtype(getattr(torch, name)) for name in _NAMES.split()}

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_OPERATIONS = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    **dict.fromkeys([FloorDiv, CleanDiv], operator.floordiv),
    **dict.fromkeys([Mod, PythonMod, sympy.Mod], operator.mod),
}

_TYPICAL_EXTENT = 4096


def example(node: Node) -> Any:
    """A fake tensor, a number, or a sequence of those."""
    return node.meta.get("val")


def is_number(node: Node) -> bool:
    return isinstance(example(node), (*SYMBOLIC, int, float))


def tensors_of(node: Node) -> list[Any]:
    value = example(node)
    if isinstance(value, torch.Tensor):
        return [value]
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def numbers_of(node: Node) -> list[Any]:
    """The extents of its tensors, or else itself."""
    if is_number(node):
        return [example(node)]
    return [extent for tensor in tensors_of(node) for extent in tensor.shape]


def expression(number: Any) -> Any:
    return number.node.expr if isinstance(number, SYMBOLIC) else number


def symbols_of(node: Node) -> set[Any]:
    symbolic = (number for number in numbers_of(node) if isinstance(number, SYMBOLIC))
    return {symbol for number in symbolic for symbol in expression(number).free_symbols}


def dim_for(number: Any) -> Dim | None:
    """For a bare symbol that cannot be negative."""
    if not (isinstance(number, torch.SymInt) and expression(number).is_Symbol):
        return None
    bounds = number.node.shape_env.bound_sympy(expression(number))
    if bounds.lower < 0:
        return None
    high = int(bounds.upper) if bounds.upper < 2**62 else None
    return Dim(str(expression(number)), int(bounds.lower), high)


def _polynomial(term: Any, symbols: Mapping[Any, Any]) -> Any:
    if term.is_Integer or term.is_Symbol:
        return int(term) if term.is_Integer else symbols[term]
    if term.is_Pow and term.exp.is_Integer and term.exp > 0:
        return math.prod([_polynomial(term.base, symbols)] * int(term.exp))
    if term.func not in _OPERATIONS:
        raise TileUnsupportedFeatureError(f"the size {term} cannot be written with dims")
    parts = [_polynomial(part, symbols) for part in term.args]
    return functools.reduce(_OPERATIONS[term.func], parts)


def evaluate(number: Any, symbols: Mapping[Any, Any]) -> Any:
    """A number of PyTorch's, given a dim or an integer for each symbol."""
    if not isinstance(number, SYMBOLIC):
        return number
    known = {key: sympy.Integer(value) for key, value in symbols.items() if type(value) is int}
    return _polynomial(expression(number).xreplace(known), symbols)


def _typical(number: Any) -> int:
    if not isinstance(number, SYMBOLIC):
        return int(number)
    if number.node.hint is not None:
        return int(number.node.hint)
    return int(evaluate(number, dict.fromkeys(expression(number).free_symbols, _TYPICAL_EXTENT)))


def memory_order(tensor: Any) -> tuple[int, ...] | None:
    """Its axes from the outermost in memory, or None if that is their own order."""
    strides = [_typical(stride) for stride in tensor.stride()]
    long = [axis for axis, extent in enumerate(tensor.shape) if expression(extent) != 1]
    ordered = sorted(long, key=lambda axis: -strides[axis])
    if ordered == long or not all(strides[axis] for axis in long):
        return None
    remaining = iter(ordered)
    return tuple(next(remaining) if axis in long else axis for axis in range(tensor.ndim))


def inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(order.index, range(len(order))))


def is_dense(tensor: Any) -> bool:
    """Whether it fills its storage from the start, in some order of its axes."""
    step = 1
    for stride, extent in sorted(
        (_typical(stride), _typical(extent))
        for stride, extent in zip(tensor.stride(), tensor.shape, strict=True)
    ):
        if extent != 1 and stride != step:
            return False
        step *= extent
    return _typical(tensor.storage_offset()) == 0


def unusual_strides(tensor: Any) -> tuple[int, ...] | None:
    """Its strides, if they are constants that a new array in its memory order would not have."""
    strides = tensor.stride()
    if not all(type(each) is int and each > 0 for each in (*tensor.shape, *strides)):
        return None
    step = 1
    for axis in reversed(memory_order(tensor) or range(tensor.ndim)):
        if strides[axis] != step:
            return tuple(strides)
        step *= tensor.shape[axis]
    return None


def spans_of(node: Node) -> list[Span]:
    """The lines of the model that it came from, innermost first."""
    frames = re.findall(r'File "(.+)", line (\d+)', node.meta.get("stack_trace") or "")
    return [(file, int(line), 0, 0) for file, line in reversed(frames)]
