"""Repeating, shifting and padding elements, differences, triangles, diagonals and windows."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from .._core import Dim
from .._errors import TileUnsupportedFeatureError, TileValueError
from .._language.compiler import emit, emit_tile
from .._language.elementwise import maximum, minimum, where
from .._language.tiles import Tile
from . import reductions
from .creation import diagonal_offsets
from .elementwise import apply, round
from .indexing import taken
from .operands import (
    along,
    as_tuple,
    asarray,
    axes_of,
    axis_of,
    broadcast,
    cast,
    dtype_from,
    extent_of,
    flat_if_none,
    integer,
    is_bool,
    is_constant,
    is_float,
    join,
    known,
    known_extent,
    positions,
    ravel,
    shape_of,
    subscript,
    tensor_builder,
    with_extent,
)
from .shapes import concatenate, moveaxis, swapaxes
from .table import implements


def _repeated(x: Tile, axis: int, count: Any, *, whole: bool) -> Tile:
    """Each element `count` times in a row, or the whole axis `count` times over."""
    extent = x.shape[axis]
    unit, many = ((1, extent), (count, extent)) if whole else ((extent, 1), (extent, count))
    spread = broadcast(
        x.reshape(with_extent(x.shape, axis, *unit)), with_extent(x.shape, axis, *many)
    )
    return spread.reshape(with_extent(x.shape, axis, extent * count))


@implements("tile", maker=True)
def tile(A: Any, reps: Any) -> Tile:
    x, counts = asarray(A), shape_of(reps)
    x = x.reshape((1,) * (len(counts) - x.ndim) + x.shape)
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = _repeated(x, axis, count, whole=True)
    return x


@implements("repeat", maker=True)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Tile:
    x, axis = flat_if_none(a, axis)
    if isinstance(known(repeats), Tile) and repeats.shape:
        raise TileUnsupportedFeatureError(
            "with an array of counts, the shape of its result would depend on data; "
            "give one count, or a list of constants"
        )
    counts = shape_of(repeats)
    if len(counts) == 1:
        return _repeated(x, axis, counts[0], whole=False)
    if len(counts) != x.shape[axis]:
        raise TileValueError(f"{len(counts)} counts do not fit an axis of extent {x.shape[axis]}")
    is_empty = not any(counts)  # a tile cannot be, so other parts of no copies are left out
    parts = [(along(x, axis, i, i + 1), n) for i, n in enumerate(counts) if n != 0 or is_empty]
    return join([_repeated(part, axis, count, whole=False) for part, count in parts], axis)


@implements("resize")
def resize(a: Any, new_shape: Any) -> Tile:
    x, shape = ravel(asarray(a)), shape_of(new_shape)
    return taken(x, 0, positions(math.prod(shape)) % cast(x.shape[0], np.intp)).reshape(shape)


@implements("vander")
def vander(x: Any, N: Any = None, increasing: Any = False) -> Tile:
    x = asarray(x)
    x = cast(x, dtype_from(np.vander, x))
    powers = cast(positions(x.shape[0] if N is None else extent_of(N)), x.dtype)
    return x.reshape((*x.shape, 1)) ** (powers if increasing else flip(powers))


@implements("flip", view=True)
def flip(m: Any, axis: Any = None) -> Tile:
    x = asarray(m)
    axes = axes_of(axis, x.ndim)
    return subscript(x, tuple(slice(None, None, -1 if a in axes else 1) for a in range(x.ndim)))


implements("flipud", view=True)(lambda m: flip(m, 0))
implements("fliplr", view=True)(lambda m: flip(m, 1))


@implements("rot90", view=True)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Tile:
    x = asarray(m)
    first, second = axes_of(axes, x.ndim)
    for _ in range(integer(k, "k") % 4):
        x = swapaxes(flip(x, second), first, second)
    return x


def _rolled(x: Tile, axis: int, shift: Any) -> Tile:
    extent = x.shape[axis]
    if not (is_constant(shift) and isinstance(extent, int)):
        moved = positions(extent) - cast(shift, np.int64)
        return taken(x, axis, moved % cast(extent, np.int64))
    cut = -integer(shift, "shift") % (extent or 1)
    return join([along(x, axis, cut), along(x, axis, 0, cut)], axis) if cut else x


@implements("roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Tile:
    x = asarray(a)
    if axis is None:
        return roll(ravel(x), shift, 0).reshape(x.shape)
    shifts, axes = as_tuple(shift), as_tuple(axis)
    count = max(len(shifts), len(axes))
    for each, by in zip(axes * (count // len(axes)), shifts * (count // len(shifts)), strict=True):
        x = _rolled(x, axis_of(each, x.ndim), by)
    return x


# ---- Padding ----


def _pairs(given: Any, rank: int) -> list[tuple[Any, Any]]:
    """A (before, after) for each axis, from one number, one pair, or a pair for each."""
    given = known(given)
    rows = (
        [as_tuple(row) for row in given]
        if isinstance(as_tuple(given)[0], (tuple, list))
        else [as_tuple(given)]
    )
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise TileValueError(f"expected one pair, or a pair for each of {rank} axes")
    return [(row[0], row[-1]) for row in rows] * (rank // len(rows))


def _margins_by_slices(x: Tile, axis: int, mode: str, before: int, after: int) -> list[Tile]:
    """For margins that are narrower than the axis."""
    extent, skip = known_extent(x, axis), int(mode == "reflect")
    runs: list[tuple[int, int | None, int]]
    if mode == "wrap":
        runs = [(extent - before, extent, 1), (0, after, 1)]
    else:
        last = extent - 1 - skip
        runs = [(before - 1 + skip, 0 if skip else None, -1), (last, last - after, -1)]
    return [
        along(x, axis, *run) if width else x
        for run, width in zip(runs, (before, after), strict=True)
    ]


def _padded_by_indices(x: Tile, axis: int, mode: str, before: Any, after: Any) -> Tile:
    extent = cast(x.shape[axis], np.int64)
    at = positions(before + x.shape[axis] + after) - cast(before, np.int64)
    if mode == "wrap":
        return taken(x, axis, at % extent)
    mirror = 2 * extent - (2 if mode == "reflect" else 1)
    at = at % maximum(mirror + int(mode == "symmetric"), 1)
    return taken(x, axis, minimum(at, mirror - at))


def _padded(x: Tile, axis: int, mode: str, widths: tuple[Any, Any], values: Any) -> Tile:
    statistics = {"maximum": reductions.max, "minimum": reductions.min, "mean": reductions.mean}
    if x.shape[axis] == 0 and mode not in ("constant", "empty"):
        raise TileValueError(f"axis {axis} is empty, so it can only be padded with constants")
    if mode in ("constant", "empty"):
        margins = [asarray(value, x.dtype) for value in values]
    elif mode == "edge":
        margins = [along(x, axis, 0, 1), along(x, axis, -1)]
    elif mode in statistics:
        value = statistics[mode](x, axis, keepdims=True)
        margins = [cast(value if is_float(x) else round(value), x.dtype)] * 2
    elif mode not in ("wrap", "reflect", "symmetric"):
        raise TileUnsupportedFeatureError(f"the mode {mode!r} is not supported")
    elif is_constant((x.shape[axis], widths)) and max(widths) < x.shape[axis] - 1:
        margins = _margins_by_slices(x, axis, mode, *widths)
    else:
        return _padded_by_indices(x, axis, mode, *widths)
    before, after = (
        [broadcast(margin, with_extent(x.shape, axis, width))] if width != 0 else []
        for margin, width in zip(margins, widths, strict=True)
    )
    return join([*before, x, *after], axis)


@implements("pad")
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Tile:
    x = asarray(array)
    values = _pairs(constant_values, x.ndim)
    for axis, (before, after) in enumerate(_pairs(pad_width, x.ndim)):
        widths = extent_of(before), extent_of(after)
        if any(isinstance(width, int) and width < 0 for width in widths):
            raise TileValueError(f"widths cannot be negative, but these are {widths}")
        if widths != (0, 0):
            x = _padded(x, axis, mode, widths, values[axis])
    return x


# ---- Differences ----


@implements("diff")
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Tile:
    x, order = asarray(a), integer(n, "n")
    axis = axis_of(axis, x.ndim)
    if order < 0:
        raise TileValueError(f"the order cannot be negative, but it is {order}")
    parts = [asarray(part) for part in (prepend, x, append) if part is not None]
    if order and len(parts) > 1:
        edge = with_extent(x.shape, axis, 1)
        x = concatenate([part if part.shape else broadcast(part, edge) for part in parts], axis)
    for _ in range(order):
        later, earlier = along(x, axis, 1), along(x, axis, 0, -1)
        x = later != earlier if is_bool(x) else later - earlier
    return x


@implements("ediff1d")
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Tile:
    steps = diff(ravel(asarray(ary)))
    parts = [part for part in (to_begin, steps, to_end) if part is not None]
    return concatenate(parts, None, dtype=steps.dtype)


def _slope(x: Tile, axis: int, spacing: Any, edge_order: int) -> Tile:
    if asarray(spacing).shape:
        raise TileUnsupportedFeatureError("the spacing must be one number for each axis")
    if x.shape[axis] in range(edge_order + 1):
        raise TileValueError(f"axis {axis} needs at least {edge_order + 1} elements")
    part, step = functools.partial(along, x, axis), cast(spacing, x.dtype)
    first, last = part(1, 2) - part(0, 1), part(-1) - part(-2, -1)
    if edge_order == 2:
        first = 1.5 * first - (part(2, 3) - part(1, 2)) / 2
        last = 1.5 * last - (part(-2, -1) - part(-3, -2)) / 2
    inner = [(part(2) - part(0, -2)) / (2 * step)] if x.shape[axis] != 2 else []
    return join([first / step, *inner, last / step], axis)


@implements("gradient")
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    x, order = asarray(f), integer(edge_order, "edge_order")
    x, axes = cast(x, dtype_from(np.mean, x)), axes_of(axis, x.ndim)
    steps = spacings if len(spacings) > 1 else (spacings or (1,)) * len(axes)
    slopes = tuple(_slope(x, *pair, order) for pair in zip(axes, steps, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


@implements("trapezoid", "trapz")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Tile:
    y = asarray(y)
    axis = axis_of(axis, y.ndim)
    if x is not None and (x := asarray(x)).ndim == 1:
        x = x.reshape(with_extent((1,) * y.ndim, axis, x.shape[0]))
    widths = dx if x is None else diff(x, axis=axis)
    areas = apply(np.multiply, widths, apply(np.add, along(y, axis, 1), along(y, axis, 0, -1)))
    return reductions.sum(apply(np.divide, areas, 2.0), axis)


# ---- Triangles and diagonals ----


def _matrices(m: Any, k: Any) -> tuple[Tile, Tile, Tile]:
    x = asarray(m)
    x = broadcast(x, x.shape * 2) if x.ndim == 1 else x
    return x, *diagonal_offsets(x.shape[-2:], k)


@implements("tril")
def tril(m: Any, k: Any = 0) -> Tile:
    x, row, column = _matrices(m, k)
    return where(row >= column, x, cast(0, x.dtype))


@implements("triu")
def triu(m: Any, k: Any = 0) -> Tile:
    x, row, column = _matrices(m, k)
    return where(row <= column, x, cast(0, x.dtype))


@implements("diagonal", view=True)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Tile:
    x, offset = moveaxis(a, (axis1, axis2), (-2, -1)), integer(offset, "offset")
    rank, starts = x.ndim, (max(-offset, 0), max(offset, 0))
    rows, columns = (extent - start for extent, start in zip(x.shape[-2:], starts, strict=True))
    length = _least_extent(rows, columns)
    x = subscript(x, (..., *(slice(start, start + length) for start in starts)))
    if tensor_builder():
        moves = (*(1 << axis for axis in range(rank - 2)), 3 << rank - 2)
        return emit_tile("window", x, x.shape[:-1], moves)
    return along(x.reshape((*x.shape[:-2], length * length)), rank - 2, step=length + 1)


def _least_extent(first: Any, second: Any) -> Any:
    """The smaller, and at least 0. Dims must differ by a constant."""
    least = first if integer(first - second, "the difference of the extents") < 0 else second
    return max(least, 0) if isinstance(least, int) else least


@implements("trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Tile:
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements("diagflat", maker=True)
def diagflat(v: Any, k: Any = 0) -> Tile:
    k = integer(k, "k")
    padded = pad(ravel(asarray(v)), (max(k, 0), max(-k, 0)))
    x, row, column = _matrices(padded, k)
    return where(row == column, x, cast(0, x.dtype))


@implements("diag", maker=True)
def diag(v: Any, k: Any = 0) -> Tile:
    x = asarray(v)
    if x.ndim not in (1, 2):
        raise TileValueError(f"it takes a vector or a matrix, not an array of rank {x.ndim}")
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


# ---- Windows ----


def _windows(x: Tile, axis: int, width: Any) -> Tile:
    """The positions of a window along `axis`, and its elements along a new last axis."""
    count = x.shape[axis] - width + 1
    if isinstance(count, int) and count < 1:
        raise TileValueError(f"a window of {width} does not fit an axis of extent {x.shape[axis]}")
    if isinstance(count, Dim):
        emit("assert_", cast(count, np.int64) >= 1, "the window is longer than its axis")
    shape = with_extent(x.shape, axis, count)
    if tensor_builder():
        moves = (*(1 << each for each in range(x.ndim)), 1 << axis)
        return emit_tile("window", x, (*shape, width), moves)
    shifted = [along(x, axis, at, at + count).reshape((*shape, 1)) for at in range(width)]
    return join(shifted, x.ndim)


@implements("lib.stride_tricks.sliding_window_view", view=True)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Tile:
    x, widths = asarray(x), shape_of(window_shape)
    axes = range(x.ndim) if axis is None else [axis_of(each, x.ndim) for each in as_tuple(axis)]
    if len(axes) != len(widths):
        raise TileValueError(f"{len(widths)} window extents do not fit {len(axes)} axes")
    for each, width in zip(axes, widths, strict=True):
        x = _windows(x, each, width)
    windows: Tile = x
    return windows
