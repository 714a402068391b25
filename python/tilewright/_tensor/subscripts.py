"""NumPy's subscripts on whole arrays, taken apart into the core's operations on one axis."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core import Dim
from .._errors import TileTypeError
from .._frontend.values import Range
from .._language.compiler import emit, emit_tile
from .._language.dtypes import bool_, int64
from .._language.elementwise import astype, where
from .._language.tiles import Tile
from .aliases import Extent, Interval
from .masks import Mask, Masked

if TYPE_CHECKING:
    from .builder import TensorBuilder


class Selection(NamedTuple):
    part: Tile  # sliced, with all its axes
    shape: tuple[Any, ...]  # without those that positions picked, and with the new ones
    arrays: dict[int, Tile]  # of indices, by the axis of `shape` that each applies to
    is_scattered: bool  # slices stand between the indices, so NumPy puts their axes first
    cuts: list[Interval | None]  # what is left of each axis of the array, if that is known
    axes: list[int | None]  # for each of `shape`, the axis of the array that it follows
    mask: tuple[int, Tile] | None  # an array of bools, and the first axis of `shape` that it covers
    without_mask: tuple[Any, ...]  # the index, with whole slices in place of that


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Tile) and entry.dtype is bool_ and bool(entry.shape)


def _axis_count(entry: Any) -> int:
    return entry.ndim if _is_mask(entry) else int(entry is not None and entry is not ...)


def _entries(index: Any, shape: tuple[Any, ...]) -> list[Any]:
    """With `...` still there, since it parts the indices on either side even if it is empty."""
    given, rank = [*map(_as_array, index if isinstance(index, tuple) else (index,))], len(shape)
    missing = rank - sum(map(_axis_count, given))
    gaps = [position for position, entry in enumerate(given) if entry is ...] or [len(given)]
    if missing < 0 or len(gaps) > 1:
        raise TileTypeError(f"an array of rank {rank} takes at most {rank} indices and one `...`")
    entries: list[Any] = [*given[: gaps[0]], *[slice(None)] * missing, *given[gaps[0] :]]
    axes = itertools.accumulate(map(_axis_count, entries), initial=0)
    return [
        part
        for entry, axis in zip(entries, axes, strict=False)
        for part in (_from_mask(entry, shape[axis:]) if _is_mask(entry) else [entry])
    ]


def _as_array(entry: Any) -> Any:
    """A list or a range as an array, and any other entry as it is."""
    if not isinstance(entry, (tuple, list, Range)):
        return entry
    from .._numpy.creation import arange
    from .._numpy.operands import asarray

    if isinstance(entry, Range):
        return arange(*entry.bounds)
    return asarray(entry, None if entry else int64)


def _from_mask(mask: Tile, extents: tuple[Any, ...]) -> list[Tile]:
    """A constant mask becomes the positions that it marks."""
    from .._numpy.operands import asarray, cast, known

    is_constant = not isinstance(flags := known(mask), Tile)
    misfit = f"a mask of shape {mask.shape} does not fit axes of extents {extents}"
    for own, extent in zip(mask.shape, extents, strict=False):
        if is_constant and isinstance(extent, Dim):
            emit("assert_", cast(extent, int64) == own, misfit)
        elif own != extent:
            raise TileTypeError(misfit)
    return [asarray(at.tolist(), int64) for at in np.nonzero(flags)] if is_constant else [mask]


def _position(given: Any, extent: Extent) -> Extent:
    position = given._polynomial if isinstance(given, Tile) else given
    most = position._range()[1] if isinstance(position, Dim) else position
    position += extent if most is not None and most < 0 else 0
    return max(position, 0) if isinstance(position, int) else position


def slice_and_pick(builder: TensorBuilder, array: Tile, index: Any) -> Selection:
    emit, use = builder.core.emit, builder.use
    entries = _entries(index, array.shape)
    shape: list[Any] = []
    cuts: list[Interval | None] = []
    axes: list[int | None] = []
    arrays, mask, without_mask = {}, None, []
    for entry in entries:
        without_mask += [slice(None)] * entry.ndim if _is_mask(entry) else [entry]
        axis = len(cuts)
        if entry is None or entry is ...:
            shape += [1] * (entry is None)
            axes += [None] * (entry is None)
            continue
        if _is_mask(entry):
            _check_mask_is_alone(entries)
            mask = len(shape), entry
            shape += entry.shape
            axes += [None] * entry.ndim
            cuts += [None] * entry.ndim
            continue
        extent, cut = array.shape[axis], None
        if isinstance(entry, slice):
            start, stop = builder.extents.of_slice(use(entry.start), use(entry.stop), extent)
            step = 1 if entry.step is None else entry.step
            array = emit("slice_axis", array, axis, start, stop, step)
            if int(step) > 0:
                first = 0 if start is None else _position(start, extent)
                cut = Interval(first, int(step), array.shape[axis])
        elif isinstance(entry, Tile) and entry.shape:
            arrays[len(shape)] = entry
        else:
            picked = use(entry)
            array = emit("pick", array, axis, picked)
            cuts.append(Interval(_position(picked, extent), 1, 1))
            continue
        shape.append(array.shape[axis])
        axes.append(axis if cut else None)
        cuts.append(cut)
    indexing = [
        position
        for position, entry in enumerate(entries)
        if not (entry is None or entry is ... or isinstance(entry, slice))
    ]
    is_scattered = bool(arrays or mask) and indexing[-1] - indexing[0] >= len(indexing)
    return Selection(
        array, tuple(shape), arrays, is_scattered, cuts, axes, mask, tuple(without_mask)
    )


def _check_mask_is_alone(entries: list[Any]) -> None:
    if sum(isinstance(entry, Tile) and bool(entry.shape) for entry in entries) > 1:
        raise TileTypeError(
            "beside another array of indices, a mask would stand for a number of positions that "
            "depends on data; combine masks with &, or use np.where"
        )


def arrange(part: Tile, selection: Selection) -> tuple[Tile, int]:
    """`part` has the shape of the selection. Puts the axes with arrays together, and says where."""
    if not selection.is_scattered:
        return part, min(selection.arrays)
    others = (axis for axis in range(part.ndim) if axis not in selection.arrays)
    return part.permute((*selection.arrays, *others)), 0


def take_all(part: Tile, selection: Selection) -> Tile:
    return emit_tile("take", *arrange(part, selection), tuple(selection.arrays.values()), True)


def select(builder: TensorBuilder, part: Tile, selection: Selection) -> Masked:
    """Apply the mask, whose axes become one."""
    assert selection.mask
    axis, mask = selection.mask
    count = math.prod(mask.shape)
    part = part.reshape((*part.shape[:axis], count, *part.shape[axis + mask.ndim :]))
    if selection.is_scattered:
        part, axis = part.permute((axis, *range(axis), *range(axis + 1, part.ndim))), 0
    flags = builder.copy(mask.reshape((count,) + (1,) * (part.ndim - axis - 1)))
    return Masked(builder.copy(part), Mask(mask, flags._array.created, flags))


def unselect(values: Tile, selection: Selection) -> Tile:
    """Undo what `select` did to the axes."""
    assert selection.mask
    if selection.is_scattered:
        axis = selection.mask[0]
        values = values.permute((*range(1, axis + 1), 0, *range(axis + 1, values.ndim)))
    return values.reshape(selection.shape)


def gather(
    array: Any,
    indices: Any,
    /,
    *,
    mask: Any = True,
    padding_value: Any = 0,
    check_bounds: bool = True,
    latency: int | None = None,
) -> Tile:
    """`tw.gather`, as in a kernel. With fewer indices than axes, it gathers whole rows."""
    whole: Tile = emit("typed", array)
    given = indices if isinstance(indices, tuple) else (indices,)
    if not 1 <= len(given) <= whole.ndim:
        raise TileTypeError(f"an array of rank {whole.ndim} cannot take {len(given)} indices")
    taken = emit_tile("take", whole, 0, given, False)
    is_wanted: Any = True if mask is None else mask
    for position, extent in zip(given, whole.shape, strict=False):
        position = astype(position, int64)
        is_wanted = is_wanted & (position >= 0) & (position < extent)
    is_wanted = is_wanted.reshape(is_wanted.shape + (1,) * (whole.ndim - len(given)))
    padding = astype(padding_value, whole.dtype)
    return where(is_wanted, taken, padding)
