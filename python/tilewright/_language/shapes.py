"""Making tiles, and rearranging their elements or their bits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._errors import TileTypeError
from .compiler import emit_tile
from .dtypes import DTypeLike
from .tiles import Index, Operand, Shape, Tile, swap_axes


def full(shape: Shape, fill_value: Operand, dtype: DTypeLike) -> Tile:
    """A tile whose every element is the scalar `fill_value`, converted to `dtype`."""
    return emit_tile("full", shape, fill_value, dtype)


def zeros(shape: Shape, dtype: DTypeLike) -> Tile:
    """A tile of zeros, such as the accumulator that a loop of `mma` starts from."""
    return full(shape, 0, dtype)


def ones(shape: Shape, dtype: DTypeLike) -> Tile:
    """A tile whose every element is 1."""
    return full(shape, 1, dtype)


def arange(size: int, /, *, dtype: DTypeLike, start: Operand = 0, step: Operand = 1) -> Tile:
    """The `size` values `start`, `start + step`, and so on. Only `size` must be a constant."""
    return emit_tile("arange", size, start, step, dtype)


def astile(value: Any, /, *, dtype: DTypeLike) -> Tile:
    """A tile from a scalar or from nested tuples of scalars, as in `((1, 2), (3, 4))`."""
    shape: list[int | None] = []
    elements = [value]
    while any(isinstance(element, tuple) for element in elements):
        lengths = {len(element) if isinstance(element, tuple) else None for element in elements}
        if len(lengths) > 1:
            raise TileTypeError(f"the tuples at depth {len(shape)} must all have one length")
        shape.append(lengths.pop())
        elements = [item for element in elements for item in element]
    return emit_tile("astile", tuple(shape), tuple(elements), dtype)


def reshape(x: Operand, /, shape: Shape) -> Tile:
    """The same elements, in row-major order, with another shape. One extent may be -1."""
    return emit_tile("reshape", x, shape)


def expand_dims(x: Operand, /, axis: int) -> Tile:
    """`x` with a new axis of extent 1 at position `axis`."""
    return emit_tile("expand_dims", x, axis)


def broadcast_to(x: Operand, /, shape: Shape) -> Tile:
    """`x` repeated along its axes of extent 1, and along new leading axes, to have `shape`."""
    return emit_tile("broadcast_to", x, shape)


def permute(x: Tile, /, axes: tuple[int, ...]) -> Tile:
    """`x` with its axes reordered: axis `i` of the result is axis `axes[i]` of `x`."""
    return emit_tile("permute", x, axes)


def transpose(x: Tile, /, axis0: int | None = None, axis1: int | None = None) -> Tile:
    """`x` with two axes swapped. They may be left out for a tile of rank 2."""
    return swap_axes(x, axis0, axis1)


def cat(tiles: tuple[Tile, Tile], /, axis: int) -> Tile:
    """Join a pair of tiles along `axis`. `concat` joins any number."""
    if not isinstance(tiles, tuple) or len(tiles) > 2:
        raise TileTypeError("cat takes a tuple of two tiles; tw.concat joins any number")
    return emit_tile("concat", tiles, axis)


def concat(*tiles: Tile | Sequence[Tile], axis: int = 0) -> Tile:
    """Join tiles along `axis`: `concat([a, b, c], axis=1)` or `concat(a, b, c, axis=1)`.

    They have one dtype, and the same extents on the other axes.
    """
    if len(tiles) == 2 and isinstance(tiles[0], tuple):
        return emit_tile("concat", *tiles)
    return emit_tile("concat", tiles[0] if len(tiles) == 1 else tiles, axis)


def extract(x: Tile, /, index: Index, shape: Shape) -> Tile:
    """Cut `x` evenly into parts of `shape`, and give the one at `index`, which counts parts.

    A run-time index that is out of range gives the nearest part.
    """
    return emit_tile("extract", x, index, shape)


def insert(x: Tile, /, index: Index, value: Operand) -> Tile:
    """A copy of `x` with `value` as the part that `extract` would find at `index`."""
    return emit_tile("insert", x, index, value)


def bitcast(x: Operand, /, dtype: DTypeLike) -> Tile:
    """The bits of each element, read as another dtype of the same width."""
    return emit_tile("bitcast", x, dtype)


def pack_to_bytes(x: Tile, /) -> Tile:
    """The bytes of `x`, in row-major and little-endian order, as a uint8 tile of rank 1."""
    return emit_tile("pack_to_bytes", x)


def unpack_from_bytes(x: Tile, /, dtype: DTypeLike) -> Tile:
    """The rank-1 tile of `dtype` that `pack_to_bytes` would turn into `x`."""
    return emit_tile("unpack_from_bytes", x, dtype)
