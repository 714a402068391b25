"""NumPy's subscripts on whole arrays, taken apart into the core's operations on one axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._core import Dim
from .._errors import TileTypeError
from .._language.compiler import emit, emit_tile
from .._language.dtypes import int64
from .._language.elementwise import astype, where
from .._language.shapes import astile
from .._language.tiles import Tile
from .aliases import Extent, Interval

if TYPE_CHECKING:
    from .builder import TensorBuilder


class Selection(NamedTuple):
    part: Tile  # sliced, with all its axes
    shape: tuple[Any, ...]  # without those that positions picked, and with the new ones
    arrays: dict[int, Tile]  # of indices, by the axis of `shape` that each applies to
    is_scattered: bool  # slices stand between the indices, so NumPy puts their axes first
    cuts: list[Interval | None]  # what is left of each axis of the array, if that is known
    axes: list[int | None]  # for each of `shape`, the axis of the array that it follows


def _entries(index: Any, rank: int) -> list[Any]:
    """With `...` still there, since it parts the indices on either side even if it is empty."""
    given = index if isinstance(index, tuple) else (index,)
    missing = rank - sum(entry is not None and entry is not ... for entry in given)
    gaps = [position for position, entry in enumerate(given) if entry is ...] or [len(given)]
    if missing < 0 or len(gaps) > 1:
        raise TileTypeError(f"an array of rank {rank} takes at most {rank} indices and one `...`")
    entries = [*given[: gaps[0]], *[slice(None)] * missing, *given[gaps[0] :]]
    return [_listed(entry) if isinstance(entry, (tuple, list)) else entry for entry in entries]


def _listed(indices: Sequence[Any]) -> Tile:
    if not indices or any(isinstance(index, (bool, float)) for index in indices):
        raise TileTypeError("a list of indices needs integers; select by a mask with tw.where")
    return astile(tuple(indices), dtype=int64)


def _position(given: Any, extent: Extent) -> Extent:
    position = given._polynomial if isinstance(given, Tile) else given
    most = position._range()[1] if isinstance(position, Dim) else position
    position += extent if most is not None and most < 0 else 0
    return max(position, 0) if isinstance(position, int) else position


def slice_and_pick(builder: TensorBuilder, array: Tile, index: Any) -> Selection:
    emit, use = builder.core.emit, builder.use
    entries = _entries(index, array.ndim)
    shape: list[Any] = []
    cuts: list[Interval | None] = []
    axes: list[int | None] = []
    arrays = {}
    for entry in entries:
        axis = len(cuts)
        if entry is None or entry is ...:
            shape += [1] * (entry is None)
            axes += [None] * (entry is None)
            continue
        extent, cut = array.shape[axis], None
        if isinstance(entry, slice):
            start, step = use(entry.start), 1 if entry.step is None else entry.step
            array = emit("slice_axis", array, axis, start, use(entry.stop), step)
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
    is_scattered = bool(arrays) and indexing[-1] - indexing[0] >= len(indexing)
    return Selection(array, tuple(shape), arrays, is_scattered, cuts, axes)


def take_all(part: Tile, selection: Selection) -> Tile:
    """Apply the arrays of indices to `part`, which has the shape of the selection."""
    _, shape, arrays, is_scattered, *_ = selection
    first = 0 if is_scattered else min(arrays)
    if is_scattered:
        part = part.permute((*arrays, *(axis for axis in range(len(shape)) if axis not in arrays)))
    return emit_tile("take", part, first, tuple(arrays.values()), True)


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
