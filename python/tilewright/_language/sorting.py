"""Sorting, and picking along an axis."""

from __future__ import annotations

from .compiler import emit_tile
from .tiles import Tile


def argsort(x: Tile, /, axis: int = -1, descending: bool = False) -> Tile:
    """The int32 positions that put `x` in order along `axis`.

    NaN is the largest value. Equal elements keep their order, even if `descending`, and the two
    zeros are equal.
    """
    return emit_tile("argsort", x, axis, descending)


def sort(x: Tile, /, axis: int = -1, descending: bool = False) -> Tile:
    """The elements of `x` along `axis`, bit for bit, in the order that `argsort` gives."""
    return take_along_axis(x, argsort(x, axis, descending), axis)


def topk(x: Tile, /, k: int, axis: int = -1) -> tuple[Tile, Tile]:
    """The `k` largest elements along `axis`, largest first, and their int32 positions.

    NaN is the largest value, and a tie goes to the lower position. For a tile, `k` is a constant.
    For a whole array it may also be a dim or an int argument. The work is then that of the next of
    8, 32 and 128, and beyond 128 it is slower.
    """
    positions = emit_tile("argtopk", x, k, axis)
    return take_along_axis(x, positions, axis), positions


def take_along_axis(x: Tile, /, indices: Tile, axis: int = -1) -> Tile:
    """The elements of `x` at `indices` along `axis`. The other axes of the two broadcast.

    A negative index counts from the end, and one that is out of range gives zero.
    """
    return emit_tile("take_along_axis", x, indices, axis)
