"""`Tile`, its operators and its subscripts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, Union, cast

import numpy as np

from .. import _numpy
from .._core import Dim, Value
from .._errors import TileTypeError, TileUnsupportedFeatureError
from .compiler import CURRENT, emit_tile
from .dtypes import BY_NAME, DType, DTypeLike, find_dtype
from .enums import RoundingMode
from .literals import fold

Scalar: TypeAlias = Union[int, float, "Tile"]
"""A number, or a tile of rank 0."""

Operand: TypeAlias = Union[int, float, Dim, "Tile"]
Shape: TypeAlias = int | tuple[int, ...]
Index: TypeAlias = Operand | tuple[Operand, ...]


def unary(name: str, x: Operand, rounding: RoundingMode | None = None, flush: bool = False) -> Tile:
    result: Tile | None = None if type(x) is Tile else fold(name, x)
    if result is None:
        result = CURRENT.get().emit("unary", name, x, rounding, flush, False)
    return result


def binary(
    name: str,
    x: Operand,
    y: Operand,
    rounding: RoundingMode | None = None,
    flush: bool = False,
    propagate_nan: bool = False,
) -> Tile:
    is_typed = type(x) is Tile or type(y) is Tile or rounding or flush or propagate_nan
    result: Tile | None = None if is_typed else fold(name, x, y)
    if result is None:
        result = CURRENT.get().emit("binary", name, x, y, rounding, flush, propagate_nan)
    return result


def divide_with_remainder(x: Operand, y: Operand) -> tuple[Tile, Tile]:
    return binary("divmod", x, y), binary("mod", x, y)


def swap_axes(x: Tile, axis0: int | None, axis1: int | None) -> Tile:
    return emit_tile("transpose", x, tuple(axis for axis in (axis0, axis1) if axis is not None))


def _warn_of_swap() -> None:
    if builder := getattr(CURRENT.get(), "tensors", None):
        builder.warn(
            "x.transpose(0, 1) swaps the two axes, where NumPy's would keep their order. To swap "
            "them in both, write x.T"
        )


def spelled_dtype(spelling: Any) -> Any:
    try:
        return find_dtype(np.dtype(spelling)) or np.dtype(spelling)
    except TypeError:
        return spelling


def _operators(name: str) -> tuple[Callable[[Tile, Operand], Tile], ...]:
    """The methods for a tile on the left of an operator, and on its right."""
    return (
        lambda tile, other: binary(name, tile, other),
        lambda tile, other: binary(name, other, tile),
    )


class Tile(Value):
    """An immutable block of elements of one dtype, whose shape is known at compile time.

    A tile of rank 0 is a scalar. Operators work element by element, with NumPy's broadcasting.
    """

    __slots__ = ("_array", "_is_element", "_wide")  # only `_tensor` and `_numpy` set these
    _array: Any
    _is_element: bool  # see `_tensor.python_numbers`
    _wide: Tile
    __array_ufunc__ = None

    @property
    def dtype(self) -> DType:
        """The dtype of its elements."""
        return BY_NAME[self._dtype_name]

    @property
    def shape(self) -> tuple[int, ...]:
        """Its extents, which are compile-time constants."""
        return self._shape

    @property
    def ndim(self) -> int:
        """Its number of axes."""
        return len(self._shape)

    def item(self) -> Tile:
        """The one element of this tile, as a scalar."""
        return emit_tile("reshape", self, ())

    def astype(
        self,
        dtype: DTypeLike,
        *,
        rounding_mode: RoundingMode | None = None,
        copy: bool = True,
        casting: str = "unsafe",
    ) -> Tile:
        """See `tw.astype`. It also takes NumPy's spellings of a dtype, such as `float`."""
        if isinstance(dtype, (type, str)):
            dtype = spelled_dtype(dtype)
        if isinstance(dtype, np.dtype) and dtype.kind == "c":
            raise TileUnsupportedFeatureError("complex numbers are not supported")
        if casting != "unsafe" and not _numpy.can_cast(self.dtype, dtype, casting):
            raise TileTypeError(f"the rule {casting!r} does not cast {self.dtype} to {dtype}")
        if not copy and find_dtype(dtype) is self.dtype and not hasattr(self, "_wide"):
            return self
        return emit_tile("astype", self, dtype, rounding_mode)

    def reshape(self, shape: Shape, *extents: int, order: str = "C") -> Tile:
        """See `tw.reshape`. As in NumPy, the extents need not be in a tuple."""
        given = (shape, *extents) if extents else shape
        if order != "C":
            return cast(Tile, _numpy.call(np.reshape, self, given, order))
        return emit_tile("reshape", self, given)

    def permute(self, axes: tuple[int, ...] | int, *others: int) -> Tile:
        """See `tw.permute`. As in PyTorch, the axes need not be in a tuple."""
        return emit_tile("permute", self, (axes, *others) if others else axes)

    def transpose(self, axis0: Any = None, axis1: Any = None, *axes: int) -> Tile:
        """With two axes, see `tw.transpose`. Otherwise it gives the order of all, as in NumPy."""
        if axis1 is not None and not axes:
            if self.ndim == 2 and (type(axis0), axis0, axis1) == (int, 0, 1):
                _warn_of_swap()
            return swap_axes(self, axis0, axis1)
        if axis0 is None:
            return self.permute(tuple(reversed(range(self.ndim))))
        return self.permute((axis0, axis1, *axes) if axes else axis0)

    def extract(self, index: Index, shape: Shape) -> Tile:
        """See `tw.extract`."""
        return emit_tile("extract", self, index, shape)

    def insert(self, index: Index, value: Operand) -> Tile:
        """See `tw.insert`."""
        return emit_tile("insert", self, index, value)

    def __getitem__(self, index: Any) -> Tile:
        """Slice with compile-time bounds, as in `t[:, 1:]`, add axes, or pick, as in `t[:, i]`.

        A negative position counts from the end. A run-time one out of range gives the nearest.
        """
        entries = _expand_subscript(index if isinstance(index, tuple) else (index,), self.ndim)
        cuts = [entry for entry in entries if entry is not None]
        runs = [
            _range_of(cut if isinstance(cut, slice) else slice(None), extent)
            for cut, extent in zip(cuts, self.shape, strict=True)
        ]
        starts, steps = tuple(run.start for run in runs), tuple(run.step for run in runs)
        part = emit_tile("subscript", self, starts, steps, tuple(map(len, runs)))
        for axis, cut in enumerate(cuts):
            part = part if isinstance(cut, slice) else emit_tile("pick", part, axis, cut)
        extents = (len(run) for run, cut in zip(runs, cuts, strict=True) if isinstance(cut, slice))
        kept = [entry for entry in entries if entry is None or isinstance(entry, slice)]
        return part.reshape(tuple(1 if entry is None else next(extents) for entry in kept))

    def _number(self) -> Any:
        number = self._constant
        if number is None:
            raise TileTypeError(f"{self!r} has no value until the kernel runs")
        return number

    def __bool__(self) -> bool:
        return bool(self._number())

    def __index__(self) -> int:
        return int(self._number().__index__())

    def __float__(self) -> float:
        return float(self._number())

    def __repr__(self) -> str:
        return f"<tile[{self._dtype_name}, {self._shape}]>"

    def __neg__(self) -> Tile:
        return unary("negative", self)

    def __pos__(self) -> Tile:
        return unary("positive", self)

    def __abs__(self) -> Tile:
        return unary("abs", self)

    def __invert__(self) -> Tile:
        return unary("bitwise_not", self)

    def __matmul__(self, other: Tile) -> Tile:
        return emit_tile("matmul", self, other, None)

    def __divmod__(self, other: Operand) -> tuple[Tile, Tile]:
        return divide_with_remainder(self, other)

    def __rdivmod__(self, other: Operand) -> tuple[Tile, Tile]:
        return divide_with_remainder(other, self)

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("sub")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = _operators("truediv")
    __floordiv__, __rfloordiv__ = _operators("floordiv")
    __mod__, __rmod__ = _operators("mod")
    __pow__, __rpow__ = _operators("pow")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("bitwise_lshift")
    __rshift__, __rrshift__ = _operators("bitwise_rshift")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")
    __eq__ = _operators("equal")[0]  # type: ignore[assignment]
    __ne__ = _operators("not_equal")[0]  # type: ignore[assignment]
    __hash__ = Value.__hash__


def _expand_subscript(entries: tuple[Any, ...], rank: int) -> list[Any]:
    """One slice or position for each axis, and None for each new one."""
    if any(
        isinstance(entry, (bool, tuple, list)) or getattr(entry, "ndim", 0) for entry in entries
    ):
        raise TileTypeError(
            "a tile's subscript takes slices, single positions, None and `...`; "
            "for several positions use tw.take_along_axis, and for a mask tw.where"
        )
    missing = rank - sum(entry is not None and entry is not ... for entry in entries)
    gaps = [position for position, entry in enumerate(entries) if entry is ...] or [len(entries)]
    if missing < 0 or len(gaps) > 1:
        raise TileTypeError(f"a tile of rank {rank} takes at most {rank} indices and one `...`")
    return [*entries[: gaps[0]], *[slice(None)] * missing, *entries[gaps[0] + 1 :]]


def _range_of(entry: slice, extent: int) -> range:
    try:
        run = range(extent)[entry]
    except (TypeError, ValueError, AttributeError):
        raise TileTypeError(
            "a slice of a tile needs integer bounds that are known at compile time, and a step "
            "that is not zero; tw.extract takes a run-time index"
        ) from None
    if not run:
        raise TileTypeError(f"this slice leaves none of the {extent} elements along its axis")
    return run if len(run) > 1 else range(run.start, run.start + 1)
