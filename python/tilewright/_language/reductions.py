"""Reductions, scans and matrix products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from .compiler import emit_tile, interpreter
from .enums import RoundingMode
from .tiles import Scalar, Tile

Axes: TypeAlias = int | tuple[int, ...] | None
Tiles = TypeVar("Tiles", bound=Tile | tuple[Tile, ...])


def sum(
    x: Tile,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    rounding_mode: RoundingMode | None = None,
    flush_to_zero: bool = False,
) -> Tile:
    """The sum along one axis, several, or by default all. `keepdims` leaves them with extent 1.

    The result has the dtype of `x`, except that bool gives int32.
    """
    return emit_tile("reduce", "sum", x, axis, keepdims, rounding_mode, flush_to_zero, False)


def prod(
    x: Tile,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    rounding_mode: RoundingMode | None = None,
    flush_to_zero: bool = False,
) -> Tile:
    """The product along axes, which are given as to `sum`."""
    return emit_tile("reduce", "prod", x, axis, keepdims, rounding_mode, flush_to_zero, False)


def mean(x: Tile, /, axis: Axes = None, *, keepdims: bool = False) -> Tile:
    """The mean along axes, which are given as to `sum`. Integers give float32."""
    return emit_tile("reduce", "mean", x, axis, keepdims, None, False, False)


def max(
    x: Tile,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    flush_to_zero: bool = False,
    propagate_nan: bool = False,
) -> Tile:
    """The largest element along axes. NaNs are passed over, unless `propagate_nan`."""
    return emit_tile("reduce", "max", x, axis, keepdims, None, flush_to_zero, propagate_nan)


def min(
    x: Tile,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    flush_to_zero: bool = False,
    propagate_nan: bool = False,
) -> Tile:
    """The smallest element along axes. NaNs are passed over, unless `propagate_nan`."""
    return emit_tile("reduce", "min", x, axis, keepdims, None, flush_to_zero, propagate_nan)


def argmax(
    x: Tile, /, axis: int | None = None, *, keepdims: bool = False, propagate_nan: bool = False
) -> Tile:
    """The int32 position of the first largest element along an axis, or in the flattened tile.

    NaNs are passed over; with `propagate_nan`, the first NaN wins.
    """
    return emit_tile("reduce", "argmax", x, axis, keepdims, None, False, propagate_nan)


def argmin(
    x: Tile, /, axis: int | None = None, *, keepdims: bool = False, propagate_nan: bool = False
) -> Tile:
    """The int32 position of the first smallest element along an axis, or in the flattened tile.

    NaNs are passed over; with `propagate_nan`, the first NaN wins.
    """
    return emit_tile("reduce", "argmin", x, axis, keepdims, None, False, propagate_nan)


def cumsum(
    x: Tile,
    /,
    axis: int = 0,
    *,
    reverse: bool = False,
    rounding_mode: RoundingMode | None = None,
    flush_to_zero: bool = False,
) -> Tile:
    """Running sums along an axis, each with its own element; from the end if `reverse`."""
    return emit_tile("scan", "cumsum", x, axis, reverse, rounding_mode, flush_to_zero, False)


def cumprod(
    x: Tile,
    /,
    axis: int = 0,
    *,
    reverse: bool = False,
    rounding_mode: RoundingMode | None = None,
    flush_to_zero: bool = False,
) -> Tile:
    """Running products along an axis, each with its own element; from the end if `reverse`."""
    return emit_tile("scan", "cumprod", x, axis, reverse, rounding_mode, flush_to_zero, False)


def reduce(
    x: Tiles,
    /,
    axis: int,
    func: Callable[..., Any],
    identity: Scalar | tuple[Scalar, ...],
    *,
    keepdims: bool = False,
) -> Tiles:
    """Reduce a tile, or a tuple of N tiles, along an axis with a function of your own.

    `func` takes N earlier scalars and then N later ones, and returns N. It must be associative,
    and need not commute. It may use only its parameters and compile-time constants. It cannot
    branch, loop, print or use memory, so choose between values with `where`.

    `identity` has a constant for each tile. Combining them with any values gives those values.
    """
    result: Tiles = interpreter("reduce").combine(
        x, axis, func, identity, is_scan=False, flag=keepdims
    )
    return result


def scan(
    x: Tiles,
    /,
    axis: int,
    func: Callable[..., Any],
    identity: Scalar | tuple[Scalar, ...],
    *,
    reverse: bool = False,
) -> Tiles:
    """Running results of `func` along an axis; from the end if `reverse`. See `reduce`."""
    result: Tiles = interpreter("scan").combine(x, axis, func, identity, is_scan=True, flag=reverse)
    return result


def mma(
    x: Tile, y: Tile, /, acc: Tile, *, use_fast_acc: bool = False, using: str | None = None
) -> Tile:
    """`x @ y + acc` in the dtype of `acc`, for matrices or batches of them.

    `x` and `y` have one dtype, though int8 and uint8 may mix. `acc` is int32 for those, float64
    for float64, and otherwise float32; float16 and float8 may also accumulate in float16.
    float32 factors are multiplied in full. Cast them to `tfloat32` to use a GPU's tensor cores.

    `use_fast_acc` lets a float8 product trade accuracy for speed. `using` pins one of the GPU
    instructions that `tw.candidates` lists.
    """
    return emit_tile("mma", x, y, acc, use_fast_acc, using)


def mma_scaled(x: Tile, x_scale: Tile, y: Tile, y_scale: Tile, /, acc: Tile) -> Tile:
    """`mma` on float8 or float4 factors, after each run along the contraction is scaled.

    A run has 32 elements; for float4 it may have 16. `acc` is float32.

    Blackwell's block-scaled instructions take a `float8_e8m0fnu` scale for each 32 elements, or a
    `float8_e4m3fn` one for each 16 of float4. Anywhere else the scales are applied first, and the
    factors are multiplied in bfloat16.

    A `float8_e4m3fn` scale may be negative, which costs Blackwell extra instructions. The kernel
    hint `unsigned_scales=True` saves them, and promises that no such scale is negative or -0.
    """
    return emit_tile("mma_scaled", x, x_scale, y, y_scale, acc)


def matmul(x: Tile, y: Tile, /, *, using: str | None = None) -> Tile:
    """`x @ y`, as in NumPy, for tiles of rank 1 to 3 or for whole arrays.

    The factors are promoted to one dtype, which is the result's. The sum is taken in the widest
    accumulator that `mma` allows for it. `using` is as for `mma`.
    """
    return emit_tile("matmul", x, y, using)
