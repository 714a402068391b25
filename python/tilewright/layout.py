"""CuTe's layout algebra, in either major order. Extents and strides may be dims.

With `major="row"` an operation is the mirror image of the column-major one: the last mode varies
fastest, a short tiler lines up with the last modes, and a division gives (rest, tile).

A layout or a swizzle also maps a whole tile or NumPy array of indices, element by element.
"""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np

from ._core import Dim, Value, layout_call
from ._errors import TileTypeError, TileValueError

__all__ = [
    "Layout",
    "Swizzle",
    "coalesce",
    "complement",
    "composition",
    "cosize",
    "filter",
    "is_contiguous",
    "logical_divide",
    "size",
    "zipped_divide",
]

_Major = Literal["col", "row"]
_Tree: TypeAlias = "int | Dim | tuple[_Tree, ...]"
_Tiler: TypeAlias = "int | Dim | Layout | tuple[_Tiler, ...]"


def _is_row_major(major: str) -> bool:
    if major not in ("col", "row"):
        raise TileValueError(f"major must be 'col' or 'row', not {major!r}")
    return major == "row"


def _call(name: str, major: str, *operands: object) -> Any:
    return layout_call(name, _is_row_major(major), *operands)


def _pair(layout: Layout) -> tuple[_Tree, _Tree]:
    if not isinstance(layout, Layout):
        raise TileTypeError(f"this needs a Layout, not {type(layout).__name__}")
    return layout.shape, layout.stride


def _tiler(tiler: _Tiler) -> object:
    if isinstance(tiler, tuple):
        return [_tiler(mode) for mode in tiler]
    return _pair(tiler) if isinstance(tiler, Layout) else (tiler, 1)


def _is_array(index: object) -> bool:
    return isinstance(index, (Value, np.ndarray))


def _widened(indices: Any, needs_int64: bool) -> Any:
    """As int32 if that holds both the indices and what is made of them, and otherwise as int64."""
    name = indices.dtype.name
    if not name.startswith(("int", "uint")):
        raise TileTypeError(f"a layout or a swizzle takes integer indices, not {name}")
    return indices.astype(
        "int64" if needs_int64 or name in ("uint32", "int64", "uint64") else "int32"
    )


def _beside(indices: Any, number: Any) -> Any:
    """A dim mixes with a tile only once it has the tile's dtype."""
    needs_cast = isinstance(number, Dim) and isinstance(indices, Value)
    return indices.dtype(number) if needs_cast else number


def _leaves(tree: _Tree) -> list[int | Dim]:
    return [leaf for mode in tree for leaf in _leaves(mode)] if isinstance(tree, tuple) else [tree]


def _offsets(shape: _Tree, stride: _Tree, indices: Any, major: str) -> Any:
    """As for a single index, the slowest mode takes whatever is left."""
    modes = [
        (_beside(indices, extent), _beside(indices, step))
        for extent, step in zip(_leaves(shape), _leaves(stride), strict=True)
        if extent != 1
    ]
    *faster, (_, last_step) = (modes[::-1] if _is_row_major(major) else modes) or [(1, 0)]
    offsets = 0
    for extent, step in faster:
        offsets, indices = offsets + indices % extent * step, indices // extent
    return offsets + indices * last_step


def _with_wide_indices(coordinate: Any, layout: Layout) -> Any:
    if isinstance(coordinate, tuple):
        return tuple(_with_wide_indices(part, layout) for part in coordinate)
    if not _is_array(coordinate):
        return coordinate
    sizes = [cosize(layout), size(layout)]
    largest = [each._range()[1] if isinstance(each, Dim) else each for each in sizes]
    return _widened(coordinate, any(each is None or each >= 1 << 31 for each in largest))


def _offset(shape: _Tree, stride: _Tree, coordinate: Any, major: str) -> Any:
    if _is_array(coordinate):
        return _offsets(shape, stride, coordinate, major)
    if not isinstance(coordinate, tuple):
        return _call("offset", major, (shape, stride), coordinate)
    if (
        not isinstance(shape, tuple)
        or not isinstance(stride, tuple)
        or len(shape) != len(coordinate)
    ):
        raise TileValueError(f"the coordinate {coordinate} does not match the shape {shape}")
    parts = [_offset(*mode, major) for mode in zip(shape, stride, coordinate, strict=True)]
    indices = next((part for part in parts if _is_array(part)), None)
    return sum(_beside(indices, part) for part in parts)


class Layout:
    """A map from coordinates to offsets, given by a shape and a stride that nest alike.

    With no stride, the positions are numbered in `major` order. Call it with an index, or with
    one coordinate for each mode, to get an offset. Tiles of those give a tile of offsets.
    """

    __slots__ = ("_shape", "_stride")

    def __init__(self, shape: _Tree, stride: _Tree | None = None, *, major: _Major = "col") -> None:
        numbered = _call("compact", major, (shape, shape if stride is None else stride))
        self._shape: _Tree = shape
        self._stride: _Tree = numbered[1] if stride is None else stride

    @property
    def shape(self) -> _Tree:
        """The extents, as a size or as nested tuples of sizes."""
        return self._shape

    @property
    def stride(self) -> _Tree:
        """How far the offset moves for a step along each extent."""
        return self._stride

    def __call__(self, *coordinate: Any, major: _Major = "col") -> Any:
        """The offset of a coordinate, or of one index that runs through the modes in `major` order.

        Indices are not checked. Past the layout's size, the slowest mode keeps counting.
        """
        whole = coordinate[0] if len(coordinate) == 1 else coordinate
        return _offset(self.shape, self.stride, _with_wide_indices(whole, self), major)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and _pair(self) == _pair(other)

    def __hash__(self) -> int:
        return hash(_pair(self))

    def __repr__(self) -> str:
        return f"Layout({self.shape}, {self.stride})"

    def _repr_html_(self) -> str | None:
        from ._analysis.grids import layout_html

        return layout_html(self)


class Swizzle:
    """XORs `bits` bits of an offset into the bits `shift` places lower, from bit `base` up.

    `composition(swizzle, layout)` swizzles every offset that the layout gives.
    """

    def __init__(self, bits: int, base: int, shift: int) -> None:
        self._numbers = (bits, base, shift)
        self(0)  # the core checks the numbers

    def __call__(self, offset: Any) -> Any:
        """The swizzled offset, or a tile or an array of them."""
        if not _is_array(offset):
            return int(layout_call("swizzle", False, *self._numbers, offset))
        bits, base, shift = self._numbers
        offset, mask = _widened(offset, bits + base + abs(shift) > 31), ((1 << bits) - 1) << base
        return offset ^ ((offset & mask) << -shift if shift < 0 else offset >> shift & mask)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Swizzle) and self._numbers == other._numbers

    def __hash__(self) -> int:
        return hash(self._numbers)

    def __repr__(self) -> str:
        return f"Swizzle{self._numbers}"


class _Swizzled:
    """A layout whose offsets go through a swizzle."""

    def __init__(self, swizzle: Swizzle, layout: Layout) -> None:
        self._swizzle, self._layout = swizzle, layout
        self.shape = _pair(layout)[0]

    def __call__(self, *coordinate: Any, major: _Major = "col") -> Any:
        return self._swizzle(self._layout(*coordinate, major=major))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Swizzled) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self._swizzle, self._layout))

    def __repr__(self) -> str:
        return f"composition({self._swizzle}, {self._layout})"

    def _repr_html_(self) -> str | None:
        from ._analysis.grids import layout_html

        return layout_html(self)


def _reindex(name: str, layout: Layout | _Swizzled, tiler: _Tiler, major: _Major) -> Any:
    """These operations act on coordinates alone, so a swizzle stays on the outside."""
    if isinstance(layout, _Swizzled):
        return _Swizzled(layout._swizzle, _reindex(name, layout._layout, tiler, major))
    return Layout(*_call(name, major, _pair(layout), _tiler(tiler)))


def _unswizzled(layout: Layout | _Swizzled) -> Layout:
    return layout._layout if isinstance(layout, _Swizzled) else layout


def size(layout: Layout | _Swizzled) -> int | Dim:
    """The number of coordinates."""
    count: int | Dim = _call("size", "col", _pair(_unswizzled(layout)))
    return count


def cosize(layout: Layout | _Swizzled) -> int | Dim:
    """The length of the span from the lowest offset to the highest, before any swizzle."""
    length: int | Dim = _call("cosize", "col", _pair(_unswizzled(layout)))
    return length


def is_contiguous(layout: Layout, *, major: _Major = "col") -> bool:
    """Whether the offsets provably are 0 to `size - 1`, each once. Their order does not matter."""
    return bool(_call("is_contiguous", major, _pair(layout)))


def coalesce(layout: Layout, *, major: _Major = "col") -> Layout:
    """The same map from indices to offsets, with the fewest modes."""
    return Layout(*_call("coalesce", major, _pair(layout)))


def filter(layout: Layout, *, major: _Major = "col") -> Layout:
    """`coalesce`, after dropping the modes of stride 0."""
    return Layout(*_call("filter", major, _pair(layout)))


def complement(layout: Layout, size: int | Dim = 1, *, major: _Major = "col") -> Layout:
    """The offsets at which copies of `layout` fill the gaps in it and cover `size`."""
    return Layout(*_call("complement", major, _pair(layout), size))


def composition(
    outer: Layout | Swizzle | _Swizzled, inner: _Tiler, *, major: _Major = "col"
) -> Any:
    """The layout that maps i to `outer(inner(i))`. A tuple applies mode by mode."""
    if isinstance(outer, Swizzle):
        return _Swizzled(outer, inner if isinstance(inner, Layout) else Layout(inner, major=major))  # type: ignore[arg-type]
    return _reindex("composition", outer, inner, major)


def logical_divide(layout: Layout | _Swizzled, tile: _Tiler, *, major: _Major = "col") -> Any:
    """Splits a layout into (place in a tile, which tile). A tuple applies mode by mode."""
    return _reindex("logical_divide", layout, tile, major)


def zipped_divide(layout: Layout | _Swizzled, tile: _Tiler, *, major: _Major = "col") -> Any:
    """`logical_divide`, with all the tile's modes gathered in one mode and the rest in another."""
    return _reindex("zipped_divide", layout, tile, major)
