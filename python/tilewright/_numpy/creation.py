"""Making arrays. These are built from `arange` and `full`, so even a large one takes no memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._errors import TileTypeError, TileValueError
from .._language.compiler import emit_tile
from .._language.dtypes import int32
from .._language.elementwise import floor, where
from .._language.literals import untyped
from .._language.tiles import Tile
from .elementwise import apply
from .operands import (
    asarray,
    axis_of,
    broadcast,
    broadcast_shapes,
    cast,
    copy_of,
    dtype_from,
    dtype_of,
    extent_of,
    is_bool,
    is_float,
    join,
    marked_positions,
    operand,
    positions,
    ravel,
    shape_of,
    size_of,
    tensor_builder,
    to_numpy,
    to_ours,
    widened,
    with_extent,
)
from .table import implements

# `order` says how an array lies in memory, which no value depends on.


@implements("array", maker=True)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0
) -> Tile:
    made = asarray(object, dtype)
    return made.reshape((1,) * (ndmin - made.ndim) + made.shape) if ndmin > made.ndim else made


@implements("asarray", "asanyarray", "ascontiguousarray", "asfortranarray", view=True, maker=True)
def as_array(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Tile:
    made = asarray(a, dtype)
    return copy_of(made) if copy or made is not a else made


@implements("copy")
def copy(a: Any, order: Any = "K") -> Tile:
    return asarray(a)


@implements("astype")
def astype(x: Any, dtype: Any, /, *, copy: Any = True) -> Tile:
    return asarray(x, dtype)


@implements("full", maker=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Tile:
    return broadcast(asarray(fill_value, dtype), shape_of(shape))


@implements("zeros", maker=True)
def zeros(shape: Any, dtype: Any = None, order: Any = "C") -> Tile:
    return full(shape, 0, dtype or float)


@implements("ones", maker=True)
def ones(shape: Any, dtype: Any = None, order: Any = "C") -> Tile:
    return full(shape, 1, dtype or float)


@implements("empty", view=True, maker=True)
def empty(shape: Any, dtype: Any = None, order: Any = "C") -> Tile:
    builder = tensor_builder()
    if builder and shape_of(shape):
        return builder.empty(shape_of(shape), to_ours(dtype or float))
    return zeros(shape, dtype)


def _like(a: Any, dtype: Any, shape: Any) -> tuple[Any, Any]:
    a = asarray(a)
    return a.shape if shape is None else shape, dtype or a.dtype


@implements("full_like", maker=True)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Tile:
    shape, dtype = _like(a, dtype, shape)
    return full(shape, fill_value, dtype)


@implements("zeros_like", maker=True)
def zeros_like(a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Tile:
    return zeros(*_like(a, dtype, shape))


@implements("ones_like", maker=True)
def ones_like(a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Tile:
    return ones(*_like(a, dtype, shape))


@implements("empty_like", view=True, maker=True)
def empty_like(prototype: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Tile:
    return empty(*_like(prototype, dtype, shape))


# ---- Ranges ----


def _steps(counts: Tile, start: Tile, step: Tile) -> Tile:
    """The select keeps the product from fusing with the sum, so each rounds as in NumPy."""
    counted = cast(counts, widened(step).dtype)
    return cast(where(counts == 0, 0, counted * step) + start, step.dtype)


def _count(start: Any, stop: Any, step: Any) -> Any:
    """The length of a range."""
    start, stop, step = untyped((start, stop, step))
    if all(isinstance(bound, (int, float)) for bound in (start, stop, step)):
        if step == 0:
            raise TileValueError("the step is zero")
        return max(int(-((start - stop) / step // 1)), 0)
    if not isinstance(step, int) or any(dtype_of(x).kind not in "iu" for x in (start, stop)):
        raise TileTypeError(
            "the length of this range depends on a run-time float or step; use np.linspace, or "
            "annotate the parameters with tw.Constant"
        )
    span = extent_of(stop - start if step > 0 else start - stop)
    return -(-span // abs(step))


@implements("arange", maker=True)
def arange(start: Any = None, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tile:
    if stop is None or start is None:
        start, stop = 0, start if stop is None else stop
    start, stop, step = map(operand, (start, stop, 1 if step is None else step))
    wide = np.result_type(np.intp, *map(dtype_of, (start, stop, step)))
    dtype = to_ours(wide if dtype is None else dtype)
    count = _count(start, stop, step)
    if wide.kind != "f":
        bounds = (x if isinstance(x, int) else cast(x, np.int64) for x in (start, step))
        return emit_tile("arange", count, *bounds, dtype)
    # NumPy takes the step from the first two elements, once they are rounded.
    first, second = cast(start, dtype), cast(cast(start, wide) + cast(step, wide), dtype)
    return _steps(positions(count, dtype=int32), first, second - first)


@implements("linspace", maker=True)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    start, stop, num = operand(start), operand(stop), extent_of(num)
    work = dtype_from(np.linspace, start, stop)
    start, stop = cast(start, work), cast(stop, work)
    shape = broadcast_shapes(start.shape, stop.shape)
    axis = axis_of(axis, len(shape) + 1)
    start, stop = (
        broadcast(x, shape).reshape((*shape[:axis], 1, *shape[axis:])) for x in (start, stop)
    )
    gaps = cast(num - bool(endpoint), int32)
    step = (stop - start) / cast(where(gaps > 0, gaps, 1), work)
    counts = positions(num, axis, start.ndim, int32)
    values = _steps(counts, start, step)
    if endpoint:
        values = where((counts == gaps) & (gaps > 0), stop, values)
    if dtype is not None:
        values = cast(floor(values) if to_numpy(dtype).kind in "iu" else values, dtype)
    return (values, where(gaps > 0, step, np.nan).reshape(shape)) if retstep else values


@implements("logspace", maker=True)
def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0, dtype: Any = None
) -> Tile:
    exponents = linspace(start, stop, num, endpoint)
    units = (1,) * (asarray(base).ndim + 1 - exponents.ndim)
    exponents = exponents.reshape((exponents.shape[0], *units, *exponents.shape[1:]))
    return asarray(apply(np.power, base, exponents), dtype)


@implements("geomspace", maker=True)
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None
) -> Tile:
    ratio = apply(np.divide, asarray(stop, float), start)
    return asarray(apply(np.multiply, start, logspace(0, 1, num, endpoint, ratio)), dtype)


# ---- Matrices and grids ----


def diagonal_offsets(shape: Any, k: Any) -> tuple[Tile, Tile]:
    """Two arrays that are equal on diagonal `k`. Below it the first is greater."""
    rows, columns = shape_of(shape)
    shift = k if isinstance(k, int) else cast(k, int32)
    return positions(rows, 0, 2, int32) + shift, positions(columns, 1, 2, int32)


@implements("eye", maker=True)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> Tile:
    row, column = diagonal_offsets((N, N if M is None else M), k)
    return cast(row == column, dtype)


@implements("identity", maker=True)
def identity(n: Any, dtype: Any = None) -> Tile:
    return eye(n, dtype=dtype or float)


@implements("tri", maker=True)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Tile:
    row, column = diagonal_offsets((N, N if M is None else M), k)
    return cast(row >= column, dtype)


@implements("meshgrid", maker=True)
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise TileValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    vectors = [ravel(asarray(x)) for x in xi]
    grids = [
        x.reshape(with_extent((1,) * len(xi), axis, size_of(x)))
        for axis, x in zip(axes, vectors, strict=True)
    ]
    shape = broadcast_shapes(*(grid.shape for grid in grids))
    return tuple(grid if sparse else broadcast(grid, shape) for grid in grids)


@implements("ix_", maker=True)
def ix_(*vectors: Any) -> Any:
    indices = (marked_positions(x) if is_bool(asarray(x)) else x for x in vectors)
    return meshgrid(*indices, sparse=True, indexing="ij")


@implements("indices", maker=True)
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    ranges = [arange(extent, dtype=dtype) for extent in shape_of(dimensions)]
    grids = meshgrid(*ranges, sparse=sparse, indexing="ij")
    return grids if sparse else join([grid.reshape((1, *grid.shape)) for grid in grids], 0)


def grid_of(slices: Any, *, sparse: bool) -> Any:
    """`np.mgrid[slices]` and `np.ogrid[slices]`."""
    if isinstance(slices, slice):
        return arange(slices.start or 0, slices.stop, slices.step)
    ranges = [grid_of(each, sparse=sparse) for each in slices]
    dtype = float if any(map(is_float, ranges)) else int
    grids = meshgrid(*(cast(each, dtype) for each in ranges), sparse=sparse, indexing="ij")
    return grids if sparse else asarray(grids)
