"""A Python float argument is weak: float32, except beside float64, where it keeps all its bits.

It is a float32 scalar whose `_wide` is the same number in float64. Arithmetic among such numbers,
integer scalars and literals is done in float64, as Python does it, and gives a weak float again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, cast

from .._core import Dim
from .._language.dtypes import find_dtype, float32, float64, int32
from .._language.tiles import Tile
from .python_numbers import (
    is_float_tile,
    is_weak_float,
    mark_as_numpys,
    mark_as_pythons,
    python_type,
)

Emit = Callable[..., Any]

# Which arguments of an arithmetic operation are operands. Options after them apply only to float32.
_OPERANDS = {
    "unary": slice(1, 2),
    "binary": slice(1, 3),
    "where": slice(0, 3),
    "truth": slice(0, 1),
    "number": slice(0, 1),
    "typed": slice(0, 1),
}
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


def _is_python_number(argument: Any) -> bool:
    """Whether it is a weak float, an integer scalar, a dim or a literal."""
    if type(argument) is Tile:
        return is_weak_float(argument) or not (argument.shape or is_float_tile(argument))
    return isinstance(argument, (int, float, Dim))


def _as_float64(emit: Emit, number: Any) -> Tile:
    if type(number) in (Tile, Dim):
        return cast(Tile, emit("astype", number, float64, None))
    return cast(Tile, emit("scalar", number, float64))


def truncate(emit: Emit, wide: Tile) -> Tile:
    """To an int32, as an int argument is."""
    fits = abs(wide + 0.5) < 2**31 + 0.5
    emit("assert_", fits, "int() of this float does not fit an int32; use np.int64()")
    return cast(Tile, emit("astype", wide, int32, None))


def _emit_python_arithmetic(emit: Emit, operation: str, arguments: tuple[Any, ...]) -> Any:
    operands = _OPERANDS[operation]
    if operation == "number" and is_weak_float(arguments[0]):  # float(x) or int(x)
        return arguments[0] if arguments[1] else truncate(emit, arguments[0]._wide)
    wide = list(_widened(arguments))
    wide[operands] = [
        _as_float64(emit, each) if isinstance(each, float) else each for each in wide[operands]
    ]
    result = emit(operation, *wide)
    if type(result) is Tile and result.dtype is float32:  # from integers alone, as in 1 / n
        wide[operands] = [_as_float64(emit, each) for each in wide[operands]]
        result = wide[0] if operation == "number" else emit(operation, *wide)
    return weaken(emit, result) if type(result) is Tile and result.dtype is float64 else result


def _is_python_arithmetic(operation: str, arguments: tuple[Any, ...]) -> bool:
    operands = _OPERANDS.get(operation)
    return (
        operands is not None
        and (operation == "number" or not any(arguments[operands.stop :]))
        and all(map(_is_python_number, arguments[operands]))
        and any(type(each) in (Tile, Dim) for each in arguments[operands])
    )


def emit_with_weak_floats(emit: Emit, operation: str, arguments: tuple[Any, ...]) -> Any:
    if _is_python_arithmetic(operation, arguments):
        made = _emit_python_arithmetic(emit, operation, arguments)
        if type(made) is not Tile:
            return made
        is_pythons = operation == "number" or all(map(python_type, arguments[_OPERANDS[operation]]))
        return mark_as_pythons(made) if is_pythons else mark_as_numpys(made)
    tiles = list(_tiles(arguments))
    others = [tile for tile in tiles if not is_weak_float(tile)]
    if len(others) == len(tiles):
        return emit(operation, *arguments)
    wants_wide = any(tile.dtype is float64 for tile in others)
    if operation in _DTYPE_POSITIONS and (
        dtype := find_dtype(arguments[_DTYPE_POSITIONS[operation]])
    ):
        wants_wide = dtype is float64 or dtype._kind != "f"
    return emit(operation, *(_widened(arguments) if wants_wide else arguments))
