"""What a kernel's signature and decorator can say. The launcher reads these."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar

from .. import _core
from .._errors import TileTypeError, TileValueError
from .dtypes import DType, DTypeLike, as_dtype, int32, int64

if TYPE_CHECKING:
    from .._core import Dim

T = TypeVar("T")


class _Record:
    """Compares, hashes and prints by its attributes, without the cost of importing dataclasses."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


def _is_integer(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def _axes(name: str, axes: tuple[int, ...]) -> tuple[int, ...]:
    if not isinstance(axes, tuple) or not all(map(_is_integer, axes)):
        raise TileTypeError(f"{name} must be a tuple of integers, but it is {axes!r}")
    return axes


class ConstantAnnotation(_Record):
    """In `Annotated[...]`, marks a parameter as a compile-time constant. See `Constant`."""


class ArrayAnnotation(_Record):
    """In `Annotated[tw.Array, ...]`, says how a kernel sees an array's shape and strides.

    They have `index_dtype`, which is int32 or int64. Those on the axes listed in
    `static_shape_dims` and `static_stride_dims` are compile-time constants, so the kernel is
    compiled once for each value.
    """

    def __init__(
        self,
        *,
        index_dtype: DType = int32,
        static_shape_dims: tuple[int, ...] = (),
        static_stride_dims: tuple[int, ...] = (),
    ) -> None:
        if index_dtype not in (int32, int64):
            raise TileValueError(f"index_dtype must be tw.int32 or tw.int64, not {index_dtype!r}")
        self.index_dtype = index_dtype
        self.static_shape_dims = _axes("static_shape_dims", static_shape_dims)
        self.static_stride_dims = _axes("static_stride_dims", static_stride_dims)


class ScalarAnnotation(_Record):
    """In `Annotated[...]`, gives an integer parameter's dtype. See `ScalarInt64`."""

    def __init__(self, *, dtype: DType) -> None:
        self.dtype = dtype


class ListAnnotation(_Record):
    """In `Annotated[list, ...]`, annotates every array of a list.

    `element` is an `ArrayAnnotation`, or an `Annotated` type that holds one.
    """

    def __init__(self, *, element: Any) -> None:
        candidates = getattr(element, "__metadata__", (element,))
        found = [item for item in candidates if isinstance(item, ArrayAnnotation)]
        if len(found) != 1:
            raise TileTypeError(f"element must hold exactly one ArrayAnnotation: {element!r}")
        self.element: ArrayAnnotation = found[0]


Constant = Annotated[T, ConstantAnnotation()]
"""A parameter whose value is known at compile time, as tile shapes must be.

Write `Constant[int]`, or `Constant` for any type. The kernel is compiled once for each value.
"""

IndexedWithInt64 = Annotated[T, ArrayAnnotation(index_dtype=int64)]
"""An array parameter whose `shape` and `strides` are int64 in the kernel.

Without it, using a size that int32 cannot hold raises `TileOverflowError`. Loads and stores work
on such an array either way, and so does `num_tiles` if the count fits.
"""

ScalarInt64 = Annotated[T, ScalarAnnotation(dtype=int64)]
"""An integer parameter that is int64 in the kernel."""


class Tensor(_Record):
    """`Tensor[shape, dtype]`: an array parameter's shape and dtype, checked at every launch.

    The shape is a tuple of integers and `Dim`s, such as `(M * 2, 64)`. One compile serves every
    value of the dims, and the kernel's body may use them. `Tensor[shape]` takes any dtype.
    """

    def __init__(self, shape: tuple[Dim | int, ...] | Dim | int, dtype: DTypeLike = None) -> None:
        self.shape = tuple(shape) if isinstance(shape, (tuple, list)) else (shape,)
        self.dtype = None if dtype is None else as_dtype(dtype)
        for extent in self.shape:
            if not (extent >= 0 if _is_integer(extent) else isinstance(extent, _core.Dim)):  # type: ignore[operator]
                raise TileTypeError(
                    f"an extent of a Tensor is a tw.Dim or an integer from 0 up, not {extent!r}"
                )

    def __class_getitem__(cls, arguments: Any) -> Tensor:
        parts = arguments if isinstance(arguments, tuple) else (arguments,)
        if isinstance(arguments, list) or all(isinstance(part, (int, _core.Dim)) for part in parts):
            return cls(arguments)
        if len(parts) != 2:
            raise TileTypeError("write a shape and a dtype, as in tw.Tensor[(M, 64), tw.float32]")
        return cls(*arguments)

    def __repr__(self) -> str:
        extents = ", ".join(map(str, self.shape)) + "," * (len(self.shape) == 1)
        return f"Tensor[({extents}), {self.dtype}]" if self.dtype else f"Tensor[({extents})]"


class ByTarget(_Record, Generic[T]):
    """A kernel hint that depends on the GPU: `ByTarget(sm_90=8, default=4)`.

    With no `default`, the compiler chooses on the architectures that are not listed.
    """

    def __init__(self, *, default: T | None = None, **by_architecture: T) -> None:
        for name in by_architecture:
            if not (name.startswith("sm_") and name[3:].isdigit()):
                raise TileValueError(f"'{name}' is not an architecture; write one such as sm_90")
        vars(self).update(sorted(by_architecture.items()), default=default)

    def _choose(self, architecture: str) -> T | None:
        """The value for an architecture such as "sm_90", or for "cpu"."""
        choices: dict[str, T | None] = vars(self)
        return choices.get(architecture, choices["default"])
