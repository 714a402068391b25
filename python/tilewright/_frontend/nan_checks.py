"""The checks of `tw.debug_nans`. One follows each operator and library call that gives floats:

    y = tw.log(x)       if any(isnan(y)) and not any(isnan(x)): raise, showing an element of x

A function of NumPy counts as one operation, whatever it is made of.
"""

from __future__ import annotations

import math
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import TileRuntimeError
from .._language.arrays import Composite
from .._language.dtypes import float32
from .._language.elementwise import isnan, where
from .._language.tiles import Tile
from .._numpy.frontend import is_ufunc_at
from .._tensor.masks import Masked
from .._tensor.python_numbers import is_float_tile
from .debugging import any_of, only_if
from .probes import Record
from .scopes import Closure
from .structures import flatten

if TYPE_CHECKING:
    from .translator import Translator


def _selected(mask: Any, value: Any) -> Any:
    """With zeros where `mask` is false, as no NaN there counts."""
    return where(mask, value, 0) if is_float_tile(value) else value


def _leaves(value: Any) -> list[Any]:
    leaves = (x.__self__ if isinstance(x, MethodType) else x for x in flatten(value)[0])
    return [_selected(x.mask.flags, x.values) if isinstance(x, Masked) else x for x in leaves]


def _has_nan(tile: Tile) -> Tile:
    return any_of(
        isnan(tile if tile.dtype.name in ("float32", "float64") else tile.astype(float32))
    )


def _explain(is_elementwise: bool, result: Any, operands: tuple[Any, ...]) -> str:
    nans = np.isnan(np.asarray(result, np.float64))
    first = tuple(map(int, np.unravel_index(nans.argmax(), nans.shape)))
    place = f" at {list(first)}, the first of {nans.sum()}," if first else ""
    if is_elementwise:
        elements = (str(np.broadcast_to(operand, nans.shape)[first]) for operand in operands)
        return f"this makes a NaN{place} from {' and '.join(elements)}"
    has_infinity = any(np.isinf(np.asarray(operand, np.float64)).any() for operand in operands)
    return (
        f"this makes a NaN{place} from inputs that have none"
        + ", but hold an infinity" * has_infinity
    )


def _check(
    translator: Translator, result: Tile, operands: tuple[Any, ...], is_elementwise: bool
) -> None:
    spans, is_tensor = tuple(translator.spans()), translator.is_tensor
    with only_if(translator, _has_nan(translator.whole(result))):
        inherited: Any = False
        for operand in filter(is_float_tile, operands):
            inherited = _has_nan(translator.whole(operand)) | inherited
        with only_if(translator, inherited == 0):
            capture = translator.capture()
            restore = capture.value((result, operands))

            def fail(record: Record) -> None:
                block = "" if is_tensor else f"in block {record.block}, "
                raise TileRuntimeError(block + _explain(is_elementwise, *restore(record)), spans)

            capture.finish(fail)
            translator.emit("assert_", False, "this makes a NaN")  # which stops the block


def check_result(translator: Translator, result: Any, inputs: Any, *, is_elementwise: bool) -> None:
    """What comes from memory, or from no run-time value, was not made by arithmetic."""
    given = _leaves(inputs)
    if any(
        isinstance(each, Composite) or (isinstance(each, float) and math.isnan(each))
        for each in given
    ):
        return
    operands = tuple(each for each in given if isinstance(each, (Tile, int, float)))
    for made in filter(is_float_tile, _leaves(result)):
        is_new = not any(made is each for each in operands) and translator.is_computed(made)
        if is_new and any(isinstance(each, Tile) for each in operands):
            _check(translator, made, operands, is_elementwise)


def _now(value: Any) -> Any:
    """A new array of what it holds, which a later assignment leaves alone."""
    return value * 1 if is_float_tile(value) else value


def _is_masked_ufunc(function: Any, keywords: dict[str, Any]) -> bool:
    return isinstance(function, np.ufunc) and isinstance(keywords.get("where"), Tile)


def inputs_of(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Taken before the call, which may assign to them."""
    if _is_masked_ufunc(function, keywords):
        return tuple(_selected(keywords["where"], each) for each in arguments[: function.nin])
    given = *arguments, *(value for name, value in keywords.items() if name != "out")
    return function, *(map(_now, given) if is_ufunc_at(function) or "out" in keywords else given)


def outputs_of(
    function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], result: Any
) -> Any:
    """What the call has returned or assigned to. Where `where=` is false, that holds anything."""
    if _is_masked_ufunc(function, keywords):
        return tuple(_selected(keywords["where"], each) for each in _leaves(result))
    target = arguments[0] if is_ufunc_at(function) else keywords.get("out")
    return _now(target) if is_float_tile(target) else result


def is_elementwise(function: Any) -> bool:
    is_ufunc = isinstance(function, np.ufunc) and function.signature is None
    return is_ufunc or getattr(function, "__module__", None) == isnan.__module__


def is_library_call(function: Any) -> bool:
    """The user's own functions are inlined, and checked inside."""
    function = function.__func__ if isinstance(function, MethodType) else function
    owner = getattr(function, "__self__", None)
    module = "numpy" if isinstance(owner, np.ufunc) else getattr(function, "__module__", "numpy")
    package = str(module).partition(".")[0]
    return type(function) is not Closure and (
        package in ("tilewright", "numpy", "math") or function in (pow, divmod)
    )
