"""Functions that read or update an array at arrays of indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._errors import TileTypeError, TileUnsupportedFeatureError, TileValueError
from .._language import sorting
from .._language.elementwise import maximum, minimum
from .._language.tiles import Tile
from .._tensor import masks
from . import elementwise
from .creation import diagonal_offsets
from .elementwise import apply, select, where
from .operands import (
    along,
    as_tuple,
    asarray,
    axes_of,
    broadcast,
    cast,
    dtype_of,
    flat_if_none,
    from_host,
    integer,
    is_bool,
    is_float,
    join,
    known_extent,
    marked_positions,
    operand,
    positions,
    ravel,
    shape_of,
    size_of,
    stand_in,
    tensor_builder,
    truth,
    whole_arrays,
    with_extent,
)
from .shapes import moveaxis, unstack
from .table import implements

# The update of a scatter for each ufunc's `at`.
_UPDATES = {
    "add": "add",
    "subtract": "add",
    "multiply": "mul",
    "maximum": "max",
    "minimum": "min",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
}
_UPDATES_OF_BOOLS = {
    **dict.fromkeys(["add", "maximum", "bitwise_or", "logical_or"], "or"),
    **dict.fromkeys(["multiply", "minimum", "bitwise_and", "logical_and"], "and"),
    **dict.fromkeys(["bitwise_xor", "logical_xor"], "xor"),
}


def _indices(indices: Any, extent: Any, mode: str) -> Tile:
    if isinstance(indices, Tile) and is_float(indices):
        raise TileTypeError(f"indices must be integers, not {indices.dtype}")
    at, extent = asarray(indices, np.intp), cast(extent, np.intp)
    if mode not in ("raise", "wrap", "clip"):
        raise TileValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode == "clip":
        return minimum(maximum(at, 0), extent - 1)
    return at % extent if mode == "wrap" else at


def _spread(indices: Tile, axis: int, x: Tile) -> tuple[Tile, ...]:
    """An index for every axis of `x`, as `take_along_axis` means them."""
    if indices.ndim != x.ndim:
        raise TileValueError(f"indices of rank {indices.ndim} do not fit an array of rank {x.ndim}")
    return tuple(
        indices if each == axis else positions(extent, each, x.ndim)
        for each, extent in enumerate(x.shape)
    )


# ---- Reading ----


def taken(x: Tile, axis: int, indices: Tile) -> Tile:
    """`x[:, ..., :, indices]`."""
    if builder := tensor_builder():
        return builder.index(x, (slice(None),) * axis + (indices,))
    row = indices.reshape(with_extent((1,) * x.ndim, axis, size_of(indices)))
    return take_along_axis(x, row, axis).reshape(with_extent(x.shape, axis, *indices.shape))


@implements("take")
def take(a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Tile:
    x, axis = flat_if_none(a, axis)
    return taken(x, axis, _indices(indices, x.shape[axis], mode))


@implements("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Tile:
    x, axis = flat_if_none(arr, axis)
    return sorting.take_along_axis(x, asarray(indices), axis)


@implements("choose")
def choose(a: Any, choices: Any, *, mode: Any = "raise") -> Tile:
    options = unstack(choices) if isinstance(choices, Tile) else choices
    which = _indices(a, len(options), mode)
    return select([which == number for number in range(len(options))], options, False)


@implements("delete")
def delete(arr: Any, obj: Any, axis: Any = None) -> Tile:
    x, axis = flat_if_none(arr, axis)
    extent = known_extent(x, axis)
    if isinstance(obj, slice):
        obj = range(extent)[obj]
    elif is_bool(asarray(obj)):
        if asarray(obj).shape != (extent,):
            raise TileValueError(f"a mask must have shape ({extent},), not {asarray(obj).shape}")
        obj = marked_positions(obj)
    gaps = sorted({range(extent)[integer(each, "obj")] for each in as_tuple(obj)})
    runs = zip([-1, *gaps], [*gaps, extent], strict=True)
    kept = [along(x, axis, gap + 1, end) for gap, end in runs if end > gap + 1]
    return join(kept or [along(x, axis, 0, 0)], axis)


@implements("insert")
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Tile:
    x, axis = flat_if_none(arr, axis)
    new = asarray(values, x.dtype)
    new = moveaxis(new.reshape((1,) * (x.ndim - new.ndim) + new.shape), 0, axis)
    new, at = broadcast(new, with_extent(x.shape, axis, new.shape[axis])), integer(obj, "obj")
    if isinstance(x.shape[axis], int) and abs(at) > x.shape[axis]:
        raise TileValueError(f"position {at} is outside an axis of extent {x.shape[axis]}")
    before = [along(x, axis, 0, at)] if at else []
    return join([*before, new, *([along(x, axis, at)] if at != x.shape[axis] else [])], axis)


@implements("unravel_index")
def unravel_index(indices: Any, shape: Any) -> tuple[Tile, ...]:
    rest, coordinates = asarray(indices, np.intp), []
    for extent in reversed(shape_of(shape)):
        rest, coordinate = divmod(rest, cast(extent, np.intp))
        coordinates.append(coordinate)
    return tuple(reversed(coordinates))


@implements("ravel_multi_index")
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise") -> Tile:
    coordinates = unstack(multi_index) if isinstance(multi_index, Tile) else multi_index
    flat = cast(0, np.intp)
    for coordinate, extent in zip(coordinates, shape_of(dims), strict=True):
        flat = flat * cast(extent, np.intp) + _indices(coordinate, extent, mode)
    return flat


@implements("diag_indices", maker=True)
def diag_indices(n: Any, ndim: Any = 2) -> tuple[Tile, ...]:
    return (positions(*shape_of(n)),) * integer(ndim, "ndim")


implements("diag_indices_from")(lambda arr: diag_indices(arr.shape[0], arr.ndim))


def _triangle_indices(function: Any) -> None:
    @implements(f"{function.__name__}_from")
    def indices_from(arr: Tile, k: Any = 0) -> Any:
        rows, columns = (known_extent(arr, axis) for axis in axes_of(None, arr.ndim))
        return tuple(map(from_host, function(rows, integer(k, "k"), columns)))


_triangle_indices(np.triu_indices)
_triangle_indices(np.tril_indices)


# ---- Updating ----


def _is_array_of_integers(entry: Any) -> bool:
    is_array = isinstance(entry, (tuple, list)) or (isinstance(entry, Tile) and bool(entry.shape))
    return is_array and not is_bool(asarray(entry))


def at(ufunc: np.ufunc, a: Tile, indices: Any, *operands: Any) -> None:
    """`ufunc.at`. Only arrays of integers can name an element twice."""
    builder, name = whole_arrays(), ufunc.__name__
    if not any(map(_is_array_of_integers, indices if type(indices) is tuple else (indices,))):
        old = builder.index(a, indices)
        builder.assign(a, indices, masks.elementwise(lambda *x: apply(ufunc, *x), old, *operands))
        return
    update = (_UPDATES_OF_BOOLS if is_bool(a) else _UPDATES).get(name)
    if update is None:
        raise TileUnsupportedFeatureError(
            f"on {a.dtype} at arrays of indices, only these work: "
            + ", ".join(_UPDATES_OF_BOOLS if is_bool(a) else _UPDATES)
        )
    (value,) = map(operand, operands)
    if dtype_of(a).kind in "iu" and ufunc(stand_in(a), stand_in(value)).dtype.kind == "f":
        raise TileTypeError(f"each update of {a.dtype} would be rounded; cast the values first")
    value = cast(asarray(value), a.dtype)
    builder.assign(a, indices, -value if name == "subtract" else value, update)


@implements("put")
def put(a: Tile, ind: Any, v: Any, mode: Any = "raise") -> None:
    places = ravel(_indices(ind, size_of(a), mode))
    values = ravel(asarray(v, a.dtype))
    if values.shape not in ((1,), places.shape):
        values = take(values, positions(size_of(places)), mode="wrap")
    whole_arrays().assign(a, unravel_index(places % cast(size_of(a), np.intp), a.shape), values)


@implements("put_along_axis")
def put_along_axis(arr: Tile, indices: Any, values: Any, axis: Any) -> None:
    x, axis = flat_if_none(arr, axis)
    whole_arrays().assign(x, _spread(asarray(indices), axis, x), values)


@implements("putmask")
def putmask(a: Tile, mask: Any, values: Any) -> None:
    new = asarray(values, a.dtype)
    if size_of(new) not in (1, size_of(a)):
        new = take(new, positions(size_of(a)), mode="wrap")
    new = new.reshape(() if size_of(new) == 1 else a.shape)
    whole_arrays().assign(a, ..., where(truth(mask).reshape(a.shape), new, a))


@implements("copyto")
def copyto(dst: Tile, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    np.copyto(stand_in(dst), stand_in(operand(src)), casting=casting)  # NumPy checks the cast
    new = broadcast(asarray(src, dst.dtype), dst.shape)
    whole_arrays().assign(dst, ..., new if where is True else elementwise.where(where, new, dst))


@implements("fill_diagonal")
def fill_diagonal(a: Tile, val: Any) -> None:
    if a.ndim != 2:
        raise TileUnsupportedFeatureError(f"it takes a matrix, not an array of rank {a.ndim}")
    values = ravel(asarray(val, a.dtype))
    if values.shape != (1,):
        values = take(values, positions(a.shape[1]), mode="wrap")
    row, column = diagonal_offsets(a.shape, 0)
    whole_arrays().assign(a, ..., where(row == column, values, a))
