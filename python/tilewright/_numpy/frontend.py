"""How the interpreter recognises NumPy's functions, methods and attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

import numpy as np

from .._arguments import UNBOUND
from .._core import Dim
from .._language.dtypes import DType
from .._language.tiles import Tile
from .._tensor.masks import Masked
from . import call

_PACKAGES = ("numpy.", "ml_dtypes.", "tilewright._numpy.")
_DTYPE_ATTRIBUTES = ("kind", "itemsize", "type")


def is_numpys(value: Any) -> bool:
    """Whether it is one of NumPy's functions, a method of a ufunc, or an object such as `finfo`."""
    if isinstance(value, (np.ndarray, np.generic)):
        return False
    holder = value if callable(value) else type(value)
    module = getattr(holder, "__module__", None) or type(getattr(value, "__self__", 0)).__module__
    return isinstance(value, np.ufunc) or f"{module}.".startswith(_PACKAGES)


def is_ufunc_at(function: Any) -> bool:
    return isinstance(getattr(function, "__self__", None), np.ufunc) and function.__name__ == "at"


def no_effect() -> Iterator[None]:
    """Stands for `np.errstate`, since no operation warns."""
    yield


def captured(array: np.ndarray[Any, Any], observe: Callable[[Callable[[], Any]], Any]) -> Any:
    """Each call checks that its contents are still these. A large one is left to be refused."""
    from .operands import MAX_CONSTANT_SIZE, from_host, whole_arrays

    if array.size > MAX_CONSTANT_SIZE:
        return array
    observe(lambda: (array.shape, array.dtype, array.tobytes()))
    return whole_arrays().read_only(from_host(array))


def may_promote(left: Any, right: Any) -> bool:
    return all(
        each.dtype._kind in "biu" if type(each) is Tile else type(each) in (bool, int)
        for each in (left, right)
    )


def apply_operator(symbol: str, left: Any, right: Any) -> Any:
    from .operators import UFUNCS

    return call(UFUNCS[symbol], left, right)


def on_scalars(function: Any, arguments: tuple[Any, ...]) -> Any:
    """`round` or a function of `math` on run-time numbers, or None if it is no such call."""
    if not any(isinstance(each, (Tile, Dim)) for each in arguments):
        return None
    from .scalars import apply

    return apply(function.__name__, arguments)


def convert(dtype: DType, value: Any = 0, /) -> Tile:
    """`tw.float32(x)`, which is also `np.float32(x)`, and so takes arrays and lists."""
    if not (isinstance(value, tuple) or (isinstance(value, Tile) and value.shape)):
        return dtype(value)
    return call(np.array, value, dtype)


def subscript(maker: Any, index: Any) -> Any:
    """Of `np.mgrid`, `np.ogrid`, `np.r_` or `np.c_`."""
    from .creation import grid_of

    if maker is np.mgrid or maker is np.ogrid:
        return grid_of(index, sparse=maker is np.ogrid)
    items = index if type(index) is tuple else (index,)
    parts = [grid_of(x, sparse=False) if isinstance(x, slice) else x for x in items]
    if maker is np.c_:
        return call(np.column_stack, parts)
    dtype = call(np.result_type, *parts)
    return call(np.concatenate, [call(np.array, part, dtype, ndmin=1) for part in parts])


def attribute(owner: Any, name: str) -> Any:
    """One that a tile or a dtype has because NumPy's does, or UNBOUND."""
    from . import methods, operands

    if isinstance(owner, DType) and name in _DTYPE_ATTRIBUTES:
        return getattr(operands.to_numpy(owner), name)
    if isinstance(owner, Masked):
        if name in ("dtype", "ndim", "shape", "size"):
            return getattr(owner, name)
        method = np.array if name == "astype" else methods.METHODS.get(name)
        return MethodType(method, owner) if method else UNBOUND
    if not isinstance(owner, Tile):
        return UNBOUND
    if name in methods.METHODS:
        return MethodType(methods.METHODS[name], owner)
    return methods.ATTRIBUTES[name](owner) if name in methods.ATTRIBUTES else UNBOUND
