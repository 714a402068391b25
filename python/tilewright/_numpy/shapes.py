"""Reshaping, reordering axes, joining and splitting."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from .._core import Dim
from .._errors import TileValueError
from .._language.dtypes import DType
from .._language.tiles import Tile
from .operands import (
    along,
    as_tuple,
    asarray,
    axes_of,
    axis_of,
    broadcast,
    broadcast_shapes,
    cast,
    extent_of,
    integer,
    join,
    known,
    known_extent,
    operand,
    ravel,
    result_type,
    shape_of,
    size_of,
    stand_in,
    to_numpy,
    to_ours,
    with_extent,
)
from .table import implements


@implements("shape")
def shape(a: Any) -> tuple[Any, ...]:
    return asarray(a).shape


@implements("ndim")
def ndim(a: Any) -> int:
    return asarray(a).ndim


@implements("size")
def size(a: Any, axis: Any = None) -> Any:
    a = asarray(a)
    return size_of(a, axes_of(axis, a.ndim))


@implements("isscalar")
def isscalar(element: Any) -> bool:
    return (
        not isinstance(element, (tuple, list))
        and not ndim(element)
        and not hasattr(element, "_array")
    )


implements("iscomplexobj")(lambda x: False)
implements("isrealobj")(lambda x: True)


@implements("result_type")
def common_dtype(*operands: Any) -> Any:
    dtypes = (
        to_numpy(x) if isinstance(x, (DType, type, str)) else stand_in(operand(x)) for x in operands
    )
    return to_ours(np.result_type(*dtypes))


# ---- Reshaping ----


@implements("reshape", view=True)
def reshape(a: Any, /, shape: Any, order: Any = "C") -> Tile:
    if order == "F":
        return transpose(transpose(a).reshape(shape_of(shape)[::-1]))
    if order != "C":
        raise TileValueError(f"order must be 'C' or 'F', not {order!r}; arrays here have no layout")
    return asarray(a).reshape(shape_of(shape))


@implements("ravel", view=True)
def flattened(a: Any, order: Any = "C") -> Tile:
    return reshape(a, size(a), order)


@implements("squeeze", view=True)
def squeeze(a: Any, axis: Any = None) -> Tile:
    a = asarray(a)
    if axis is None and any(isinstance(x, Dim) and (x._range()[0] or 0) <= 1 for x in a.shape):
        raise TileValueError(f"an extent of {a.shape} may or may not be 1; give `axis`")
    units = [each for each in axes_of(axis, a.ndim) if a.shape[each] == 1]
    if axis is not None and len(units) < len(as_tuple(axis)):
        raise TileValueError(f"axis {axis} of shape {a.shape} does not have extent 1")
    return a.reshape(tuple(extent for each, extent in enumerate(a.shape) if each not in units))


@implements("expand_dims", view=True)
def expand_dims(a: Any, axis: Any) -> Tile:
    a = asarray(a)
    rank, extents = a.ndim + len(as_tuple(axis)), iter(a.shape)
    added = axes_of(axis, rank)
    return a.reshape(tuple(1 if each in added else next(extents) for each in range(rank)))


def _with_rank(a: Any, rank: int) -> Tile:
    a = asarray(a)
    if a.ndim >= rank:
        return a
    leading = (1,) * (min(rank, 2) - a.ndim) + a.shape
    return a.reshape(leading + (1,) * (rank - len(leading)))


def _at_least(rank: int) -> None:
    @implements(f"atleast_{rank}d", view=True)
    def at_least(*arrays: Any) -> Any:
        made = tuple(_with_rank(a, rank) for a in arrays)
        return made[0] if len(made) == 1 else made


for _rank in (1, 2, 3):
    _at_least(_rank)


@implements("broadcast_to", view=True, maker=True)
def broadcast_to(array: Any, shape: Any) -> Tile:
    return broadcast(asarray(array), shape_of(shape))


@implements("broadcast_arrays", view=True)
def broadcast_arrays(*args: Any) -> tuple[Tile, ...]:
    arrays = [asarray(a) for a in args]
    common = broadcast_shapes(*(a.shape for a in arrays))
    return tuple(broadcast(a, common) for a in arrays)


# ---- The order of axes ----


@implements("transpose", "permute_dims", view=True)
def transpose(a: Any, axes: Any = None) -> Tile:
    a = asarray(a)
    return a.permute(tuple(reversed(range(a.ndim))) if axes is None else axes_of(axes, a.ndim))


@implements("swapaxes", view=True)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Tile:
    a = asarray(a)
    order, first, second = list(range(a.ndim)), axis_of(axis1, a.ndim), axis_of(axis2, a.ndim)
    order[first], order[second] = second, first
    return a.permute(tuple(order))


@implements("matrix_transpose", "linalg.matrix_transpose", view=True)
def matrix_transpose(x: Any, /) -> Tile:
    return swapaxes(x, -2, -1)


@implements("moveaxis", view=True)
def moveaxis(a: Any, source: Any, destination: Any) -> Tile:
    a = asarray(a)
    sources, destinations = axes_of(source, a.ndim), axes_of(destination, a.ndim)
    if len(sources) != len(destinations):
        raise TileValueError("source and destination must name as many axes")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(a.ndim) if axis not in sources)
    return a.permute(tuple(moved[at] if at in moved else next(others) for at in range(a.ndim)))


@implements("rollaxis", view=True)
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Tile:
    a, start = asarray(a), integer(start, "start")
    start += a.ndim * (start < 0)
    return moveaxis(a, axis, start - (axis_of(axis, a.ndim) < start))


# ---- Joining ----


def _arrays(sequence: Any) -> list[Tile]:
    arrays = [*map(asarray, unstack(sequence) if isinstance(sequence, Tile) else sequence)]
    if not arrays:
        raise TileValueError("it needs at least one array")
    return arrays


@implements("concatenate", "concat")
def concatenate(arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Tile:
    parts = _arrays(arrays)
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    dtype = result_type(*parts) if dtype is None else dtype
    return join([cast(part, dtype) for part in parts], axis_of(axis, parts[0].ndim))


@implements("stack")
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Tile:
    parts = _arrays(arrays)
    if len({part.shape for part in parts}) > 1:
        shapes = ", ".join(str(part.shape) for part in parts)
        raise TileValueError(f"the arrays must have one shape, but they have {shapes}")
    return concatenate([expand_dims(part, axis) for part in parts], axis, dtype=dtype)


@implements("hstack")
def hstack(tup: Any, *, dtype: Any = None) -> Tile:
    parts = [_with_rank(part, 1) for part in _arrays(tup)]
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype)


@implements("vstack")
def vstack(tup: Any, *, dtype: Any = None) -> Tile:
    return concatenate([_with_rank(part, 2) for part in _arrays(tup)], 0, dtype=dtype)


@implements("dstack")
def dstack(tup: Any) -> Tile:
    return concatenate([_with_rank(part, 3) for part in _arrays(tup)], 2)


@implements("column_stack")
def column_stack(tup: Any) -> Tile:
    return concatenate([a.reshape((size_of(a), 1)) if a.ndim < 2 else a for a in _arrays(tup)], 1)


@implements("append")
def append(arr: Any, values: Any, axis: Any = None) -> Tile:
    return concatenate((arr, values), axis)


@implements("block")
def block(arrays: Any) -> Tile:
    def depth(nested: Any) -> int:
        return 1 + depth(nested[0]) if isinstance(nested, (tuple, list)) else 0

    def assemble(nested: Any, levels: int) -> Tile:
        if not levels:
            return asarray(nested)
        parts = [assemble(item, levels - 1) for item in nested]
        rank = max(levels, *(part.ndim for part in parts))
        return concatenate([x.reshape((1,) * (rank - x.ndim) + x.shape) for x in parts], -levels)

    return assemble(arrays, depth(arrays))


# ---- Splitting ----


@implements("unstack", view=True)
def unstack(x: Any, /, *, axis: Any = 0) -> tuple[Tile, ...]:
    x = asarray(x)
    axis = axis_of(axis, x.ndim)
    parts = (along(x, axis, at, at + 1) for at in range(known_extent(x, axis)))
    return tuple(part.reshape(with_extent(x.shape, axis)) for part in parts)


def _cut(x: Tile, axis: int, points: Any) -> tuple[Tile, ...]:
    return tuple(along(x, axis, *pair) for pair in itertools.pairwise([None, *points, None]))


def _sections(count: Any) -> int:
    if (sections := integer(count, "the number of sections")) < 1:
        raise TileValueError(f"the number of sections must be positive, not {sections}")
    return sections


@implements("array_split", view=True)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> tuple[Tile, ...]:
    x = asarray(ary)
    axis, indices_or_sections = axis_of(axis, x.ndim), known(indices_or_sections)
    if isinstance(indices_or_sections, (tuple, list, range)):
        return _cut(x, axis, map(extent_of, indices_or_sections))
    count = _sections(indices_or_sections)
    each, extra = x.shape[axis] // count, integer(x.shape[axis] % count, "what the parts leave")
    return _cut(x, axis, (each * at + min(at, extra) for at in range(1, count)))


@implements("split", view=True)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> tuple[Tile, ...]:
    if not isinstance(known(indices_or_sections), (tuple, list, range)):
        extent, count = size(ary, axis), _sections(indices_or_sections)
        if extent % count != 0:
            raise TileValueError(f"{extent} elements do not split into {count} equal parts")
    return array_split(ary, indices_or_sections, axis)


@implements("hsplit", view=True)
def hsplit(ary: Any, indices_or_sections: Any) -> tuple[Tile, ...]:
    return split(ary, indices_or_sections, int(ndim(ary) > 1))


@implements("vsplit", view=True)
def vsplit(ary: Any, indices_or_sections: Any) -> tuple[Tile, ...]:
    return split(ary, indices_or_sections, 0)


@implements("dsplit", view=True)
def dsplit(ary: Any, indices_or_sections: Any) -> tuple[Tile, ...]:
    return split(ary, indices_or_sections, 2)
