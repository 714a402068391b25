"""Arrays as a kernel sees them, their views, and loading and storing whole tiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from .._errors import TileTypeError
from .compiler import emit, emit_tile
from .dtypes import DType
from .enums import MemoryOrder, MemoryScope, PaddingMode
from .literals import untyped
from .tiles import Index, Operand, Shape, Tile

Order: TypeAlias = tuple[int, ...] | Literal["C", "F"]

_PLAIN_ACCESS = (MemoryOrder.WEAK, MemoryScope.NONE)


class Composite:
    """An object that holds run-time values, which a branch or a loop may have to carry.

    Its constructor takes `_CARRIED`, which may differ from path to path, then `_FIXED`.
    """

    _CARRIED: tuple[str, ...] = ()
    _FIXED: tuple[str, ...] = ()

    def __init__(self, *fields: Any) -> None:
        vars(self).update(zip(self._CARRIED + self._FIXED, fields, strict=True))


# Stands in for an extent or a stride that overflows int32. It is an error only if it is used.
TOO_LARGE = object()


def check_latency(latency: int | None) -> None:
    if latency is not None and (type(untyped(latency)) is not int or not 1 <= latency <= 10):
        raise TileTypeError(f"latency must be None or a constant from 1 to 10, not {latency!r}")


class Array(Composite):
    """An array that was passed to a kernel, or a slice of one. It may have any shape and strides.

    Read and write it with `load` and `store`, or `gather` and `scatter`.
    """

    _CARRIED = ("_parts", "_declared_extents", "_declared_strides", "_is_large")
    _FIXED = ("_index_dtype",)
    _parts: tuple[Tile, ...]  # the pointer, then int64 extents and strides that bound every access
    _declared_extents: tuple[Tile, ...]  # `.shape`: a slice may reach past its array
    _declared_strides: tuple[Tile, ...]  # `.strides`: addresses may ignore one, if its extent is 1
    _is_large: bool | Tile  # False if every size is known to fit `_index_dtype`
    _index_dtype: DType

    @property
    def dtype(self) -> DType:
        """The dtype of its elements."""
        return self._parts[0].dtype

    @property
    def ndim(self) -> int:
        """Its number of axes, which is a compile-time constant."""
        return len(self._declared_extents)

    @property
    def shape(self) -> tuple[Tile, ...]:
        """Its extents, as run-time int32 scalars. See also `ArrayAnnotation`."""
        return tuple(self._narrowed("size", size) for size in self._declared_extents)

    @property
    def strides(self) -> tuple[Tile, ...]:
        """The elements from one position to the next on each axis, as run-time int32 scalars."""
        return tuple(self._narrowed("size", size) for size in self._declared_strides)

    def _narrowed(self, *operation: object) -> Any:
        """The size that an operation gives, in `_index_dtype`."""
        narrow = emit(*operation, self._index_dtype, self._is_large is not False)
        return TOO_LARGE if narrow is None else narrow

    def slice(self, axis: int, start: Operand, stop: Operand) -> Array:
        """A view of positions `start` up to `stop` along one axis. Nothing is copied."""
        pointer, extent, declared = emit("slice", self, axis, start, stop)
        parts, extents = [pointer, *self._parts[1:]], list(self._declared_extents)
        parts[1 + untyped(axis) % self.ndim], extents[axis] = extent, declared
        strides = self._declared_strides
        return Array(tuple(parts), tuple(extents), strides, self._is_large, self._index_dtype)

    def tiled_view(
        self,
        tile_shape: Shape,
        *,
        padding_mode: PaddingMode = PaddingMode.UNDETERMINED,
        traversal_steps: Shape | None = None,
    ) -> TiledView:
        """This array as a grid of tiles of one shape.

        `traversal_steps` are the distances between the origins of tiles, which may then overlap
        or leave gaps. By default they are the tile's shape.
        """
        emit("tiled_view", self, _required(tile_shape), traversal_steps, None)
        shape = _as_tuple(tile_shape)
        steps = shape or (1,) * self.ndim if traversal_steps is None else _as_tuple(traversal_steps)
        return TiledView(self, shape, steps, padding_mode)

    def get_raw_memory(self) -> RawArrayMemory:
        """Its memory, addressed by offsets in elements from its first element."""
        return RawArrayMemory(self)

    def __repr__(self) -> str:
        extents = tuple(
            "?" if size._constant is None else size._constant for size in self._declared_extents
        )
        return f"<array[{self.dtype}, {extents}]>".replace("'", "")


def _required(shape: Shape | None) -> Shape:
    if shape is None:
        raise TileTypeError("the tile's shape must be integers, but it is None")
    return shape


def _as_tuple(shape: Shape) -> tuple[int, ...]:
    return tuple(map(untyped, shape if isinstance(shape, tuple) else (shape,)))


def _axis_order(array: Array, order: Order) -> Any:
    if not isinstance(order, str):
        return order
    if order not in ("C", "F"):
        raise TileTypeError(f"order must be 'C', 'F' or a tuple of axes, not {order!r}")
    return tuple(range(array.ndim))[::-1] if order == "F" and isinstance(array, Array) else None


def _may_use_tma(allow_tma: bool | None) -> bool:
    return True if allow_tma is None else allow_tma


def num_tiles(array: Array, /, axis: int, shape: Shape, order: Order = "C") -> Tile:
    """How many tiles of `shape` it takes to cover `array` along `axis`. See `load` for `order`."""
    tiling = (array, _required(shape), None, _axis_order(array, order))
    emit("tiled_view", *tiling)
    count: Tile = array._narrowed("num_tiles", *tiling, axis)
    return count


def load(
    array: Array,
    /,
    index: Index,
    shape: Shape,
    *,
    order: Order = "C",
    padding_mode: PaddingMode = PaddingMode.UNDETERMINED,
    check_bounds: bool = True,
    latency: int | None = None,
    allow_tma: bool | None = None,
    memory_order: MemoryOrder = MemoryOrder.WEAK,
    memory_scope: MemoryScope = MemoryScope.NONE,
    using: str | None = None,
) -> Tile:
    """Cut `array` into tiles of `shape`, and load the one at `index`, which counts tiles.

    Elements outside the array are given by `padding_mode`, and are zero by default. The shape `()`
    loads one element. `order` permutes the array's axes first; "F" reverses them.

    `memory_order` is `WEAK`, or else `RELAXED` or `ACQUIRE` with a `memory_scope`. `check_bounds`,
    `latency` and `allow_tma` are hints, and change no result. `using` pins one of the GPU
    instructions that `tw.candidates` lists.
    """
    check_latency(latency)
    tiling = (array, _required(shape), None, _axis_order(array, order))
    access = (memory_order, memory_scope, _may_use_tma(allow_tma), using)
    return emit_tile("load", *tiling, index, padding_mode, *access)


def store(
    array: Array,
    /,
    index: Index,
    tile: Operand,
    *,
    order: Order = "C",
    check_bounds: bool = True,
    latency: int | None = None,
    allow_tma: bool | None = None,
    memory_order: MemoryOrder = MemoryOrder.WEAK,
    memory_scope: MemoryScope = MemoryScope.NONE,
    using: str | None = None,
) -> None:
    """Store `tile` where `load` would find it. Elements outside the array are dropped.

    The tile is cast to the array's dtype only if promotion would give that dtype. `memory_order`
    is `WEAK`, or else `RELAXED` or `RELEASE` with a `memory_scope`. See `load` for the rest.
    """
    check_latency(latency)
    access = (memory_order, memory_scope, _may_use_tma(allow_tma), using)
    emit("store", array, None, None, _axis_order(array, order), index, tile, *access)


def _atomic_store(name: str, action: str) -> Callable[[TiledView, Index, Operand], None]:
    def method(self: TiledView, index: Index, update: Operand, /) -> None:
        elements = emit("at_tile", *self._tiling(), index)
        emit("atomic", name, elements, update, None, MemoryOrder.RELAXED, MemoryScope.DEVICE)

    method.__name__ = method.__qualname__ = f"atomic_store_{name}"
    method.__doc__ = f"Atomically {action} `update`, for each element of the tile at `index`."
    return method


class TiledView(Composite):
    """An array seen as a grid of tiles. `Array.tiled_view` makes one."""

    _CARRIED = ("_array",)
    _FIXED = ("_tile_shape", "_steps", "_padding_mode")
    _array: Array
    _tile_shape: tuple[int, ...]
    _steps: tuple[int, ...]
    _padding_mode: PaddingMode

    @property
    def dtype(self) -> DType:
        """The dtype of its elements."""
        return self._array.dtype

    @property
    def tile_shape(self) -> tuple[int, ...]:
        """The extents of each tile, which are compile-time constants."""
        return self._tile_shape

    @property
    def traversal_steps(self) -> tuple[int, ...]:
        """The elements from one tile's origin to the next, on each axis."""
        return self._steps

    def _tiling(self) -> tuple[object, ...]:
        return self._array, self._tile_shape, self._steps, None

    def num_tiles(self, axis: int) -> Tile:
        """How many tiles start inside the array along `axis`."""
        count: Tile = self._array._narrowed("num_tiles", *self._tiling(), axis)
        return count

    def load(
        self,
        index: Index,
        *,
        check_bounds: bool = True,
        latency: int | None = None,
        allow_tma: bool | None = None,
        using: str | None = None,
    ) -> Tile:
        """The tile at `index`. See `tw.load`."""
        check_latency(latency)
        access = (*_PLAIN_ACCESS, _may_use_tma(allow_tma), using)
        return emit_tile("load", *self._tiling(), index, self._padding_mode, *access)

    def store(
        self,
        index: Index,
        tile: Operand,
        *,
        check_bounds: bool = True,
        latency: int | None = None,
        allow_tma: bool | None = None,
        using: str | None = None,
    ) -> None:
        """Store `tile`, broadcast to the view's tile shape, at `index`. See `tw.store`."""
        check_latency(latency)
        emit("store", *self._tiling(), index, tile, *_PLAIN_ACCESS, _may_use_tma(allow_tma), using)

    atomic_store_add = _atomic_store("add", "add")
    atomic_store_max = _atomic_store("max", "take the maximum with")
    atomic_store_min = _atomic_store("min", "take the minimum with")
    atomic_store_and = _atomic_store("and", "apply `&` with")
    atomic_store_or = _atomic_store("or", "apply `|` with")
    atomic_store_xor = _atomic_store("xor", "apply `^` with")

    def __repr__(self) -> str:
        return f"<view[{self.dtype}, tiles of {self._tile_shape} every {self._steps}]>"


def _atomic_at_offset(name: str) -> Callable[..., Tile]:
    def method(
        self: RawArrayMemory,
        offset: Operand,
        update: Operand,
        /,
        *,
        mask: Operand | None = None,
        memory_order: MemoryOrder = MemoryOrder.ACQ_REL,
        memory_scope: MemoryScope = MemoryScope.DEVICE,
    ) -> Tile:
        elements = self._at(offset, mask)
        return emit_tile("atomic", name, elements, update, None, memory_order, memory_scope)

    method.__name__ = method.__qualname__ = f"atomic_{name}_offset"
    method.__doc__ = f"`tw.atomic_{name}` at each offset where `mask` is true."
    return method


class RawArrayMemory(Composite):
    """An array's memory, addressed in elements from its first. `Array.get_raw_memory` makes one.

    Offsets beyond the array's lowest and highest elements count as masked off.
    """

    _CARRIED = ("_array",)
    _array: Array

    @property
    def dtype(self) -> DType:
        """The dtype of its elements."""
        return self._array.dtype

    def _at(self, offset: Operand, mask: Operand | None) -> object:
        return emit("at_offsets", self._array, offset, mask)

    def load_offset(
        self,
        offset: Operand,
        /,
        *,
        mask: Operand | None = None,
        padding_value: Operand = 0,
        latency: int | None = None,
    ) -> Tile:
        """The element at each offset, or `padding_value` where `mask` is false."""
        check_latency(latency)
        return emit_tile("gather", self._at(offset, mask), padding_value)

    def store_offset(
        self,
        offset: Operand,
        value: Operand,
        /,
        *,
        mask: Operand | None = None,
        latency: int | None = None,
    ) -> None:
        """Store `value` at each offset where `mask` is true."""
        check_latency(latency)
        emit("scatter", self._at(offset, mask), value)

    def atomic_cas_offset(
        self,
        offset: Operand,
        expected: Operand,
        desired: Operand,
        /,
        *,
        mask: Operand | None = None,
        memory_order: MemoryOrder = MemoryOrder.ACQ_REL,
        memory_scope: MemoryScope = MemoryScope.DEVICE,
    ) -> Tile:
        """`tw.atomic_cas` at each offset where `mask` is true."""
        elements = self._at(offset, mask)
        return emit_tile("atomic", "cas", elements, expected, desired, memory_order, memory_scope)

    atomic_xchg_offset = _atomic_at_offset("xchg")
    atomic_add_offset = _atomic_at_offset("add")
    atomic_max_offset = _atomic_at_offset("max")
    atomic_min_offset = _atomic_at_offset("min")
    atomic_and_offset = _atomic_at_offset("and")
    atomic_or_offset = _atomic_at_offset("or")
    atomic_xor_offset = _atomic_at_offset("xor")

    def __repr__(self) -> str:
        return f"<raw memory[{self.dtype}]>"


class Slice(Composite):
    """`length` positions from `start`, for `load_advanced_indexing` and its store.

    Both count elements, and `length` is a compile-time constant.
    """

    _CARRIED = ("start", "length")

    def __init__(self, start: Operand, length: int, /) -> None:
        self.start, self.length = start, length

    def __repr__(self) -> str:
        return f"Slice({self.start!r}, {self.length!r})"
