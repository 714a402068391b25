"""A Python float argument is weak: float32, except beside float64, where it keeps all its bits.

It is a float32 scalar whose `_wide` is the same number in float64. Arithmetic among such numbers is
done in float64, as Python does it, and gives a weak float again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from .._language.dtypes import DType, find_dtype, float32, float64
from .._language.tiles import Tile

Emit = Callable[..., Any]

# How many of its arguments are a name and operands. Options that follow apply only to float32.
_ARITHMETIC = {"unary": 2, "binary": 3, "where": 3, "truth": 1, "number": 2, "typed": 1}
_DTYPE_POSITIONS = {"astype": 1, "scalar": 1, "full": 2, "astile": 2, "arange": 3}


def weaken(emit: Emit, wide: Tile) -> Tile:
    narrow: Tile = emit("astype", wide, float32, None)
    narrow._wide = wide
    return narrow


def _tiles(arguments: tuple[Any, ...]) -> Iterator[Tile]:
    for argument in arguments:
        if type(argument) is tuple:
            yield from _tiles(argument)
        elif type(argument) is Tile:
            yield argument


def _widened(argument: Any) -> Any:
    if type(argument) is tuple:
        return tuple(map(_widened, argument))
    return getattr(argument, "_wide", argument) if type(argument) is Tile else argument


def _is_integral(dtype: DType) -> bool:
    return "float" not in dtype.name


def emit_with_weak_floats(emit: Emit, operation: str, arguments: tuple[Any, ...]) -> Any:
    tiles = list(_tiles(arguments))
    others = [tile for tile in tiles if not hasattr(tile, "_wide")]
    if len(others) == len(tiles):
        return emit(operation, *arguments)
    if (
        operation in _ARITHMETIC
        and not any(arguments[_ARITHMETIC[operation] :])
        and all(not tile.shape and _is_integral(tile.dtype) for tile in others)
    ):
        if operation == "number" and arguments[1]:  # float(x)
            return arguments[0]
        result = emit(operation, *_widened(arguments))
        return weaken(emit, result) if result.dtype is float64 else result
    wants_wide = any(tile.dtype is float64 for tile in others)
    if operation in _DTYPE_POSITIONS and (
        dtype := find_dtype(arguments[_DTYPE_POSITIONS[operation]])
    ):
        wants_wide = dtype is float64 or _is_integral(dtype)
    return emit(operation, *(_widened(arguments) if wants_wide else arguments))
