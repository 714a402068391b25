"""Element types. Their rules are the core's; here they only have names and widths."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import TileTypeError
from .compiler import emit_tile

if TYPE_CHECKING:
    from .tiles import Scalar, Tile

# A `DType`, or a dtype or scalar type of NumPy, ml_dtypes or PyTorch.
DTypeLike = Any

BY_NAME: dict[str, DType] = {}


class DType:
    """The type of the elements of a tile or an array. There is one object for each."""

    __slots__ = ("_bitwidth", "_name")
    _name: str
    _bitwidth: int

    def __new__(cls) -> DType:
        raise TileTypeError("dtypes cannot be created; use one such as tw.float32")

    @property
    def name(self) -> str:
        """Its name in `tilewright`, such as `"float32"` or `"bool_"`."""
        return self._name

    @property
    def bitwidth(self) -> int:
        """The bits that one element takes."""
        return self._bitwidth

    @property
    def _itemsize(self) -> int:
        """The bytes that one element takes in an array."""
        return max(self._bitwidth // 8, 1)

    @property
    def _kind(self) -> str:
        """NumPy's letter for it: "b", "u", "i" or "f"."""
        return "f" if "float" in self._name else self._name[0]

    def __call__(self, value: Scalar | str = 0, /) -> Tile:
        """In a kernel, a scalar of this dtype: `tw.int16(5)`, `tw.float32("-inf")`.

        Unlike a literal, it keeps its dtype beside any operand. An integer wraps to fit.
        """
        if self._bitwidth < 8:
            raise TileTypeError(f"there are no scalars of {self}; make a tile with tw.full")
        return emit_tile(
            "scalar", parse_number(float, value) if isinstance(value, str) else value, self
        )

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"tw.{self._name}"

    def __reduce__(self) -> tuple[object, ...]:
        return _named, (self._name,)


def parse_number(kind: type[int] | type[float], text: str) -> float:
    try:
        return kind(text)
    except ValueError:
        raise TileTypeError(f"{text!r} does not spell a number of type {kind.__name__}") from None


def _named(name: str) -> DType:
    return BY_NAME[name]


def _define(name: str, bitwidth: int) -> DType:
    dtype = BY_NAME[name] = object.__new__(DType)
    dtype._name, dtype._bitwidth = name, bitwidth
    return dtype


bool_ = _define("bool_", 8)
"""True or false, in one byte."""
int8 = _define("int8", 8)
"""A signed 8-bit integer."""
int16 = _define("int16", 16)
"""A signed 16-bit integer."""
int32 = _define("int32", 32)
"""A signed 32-bit integer: the default for integers."""
int64 = _define("int64", 64)
"""A signed 64-bit integer."""
uint8 = _define("uint8", 8)
"""An unsigned 8-bit integer."""
uint16 = _define("uint16", 16)
"""An unsigned 16-bit integer."""
uint32 = _define("uint32", 32)
"""An unsigned 32-bit integer."""
uint64 = _define("uint64", 64)
"""An unsigned 64-bit integer."""
float16 = _define("float16", 16)
"""IEEE half precision: 5 exponent bits and 10 fraction bits."""
bfloat16 = _define("bfloat16", 16)
"""The range of float32 with 7 fraction bits."""
float32 = _define("float32", 32)
"""IEEE single precision: the default for floats."""
float64 = _define("float64", 64)
"""IEEE double precision."""
tfloat32 = _define("tfloat32", 32)
"""The range of float32 with 10 fraction bits, for `mma`. It has no arithmetic."""
float8_e4m3fn = _define("float8_e4m3fn", 8)
"""4 exponent bits, 3 fraction bits and no infinities. It has no arithmetic."""
float8_e5m2 = _define("float8_e5m2", 8)
"""5 exponent bits and 2 fraction bits. It has no arithmetic."""
float8_e8m0fnu = _define("float8_e8m0fnu", 8)
"""A positive power of two, for the scales of `mma_scaled`. It has no arithmetic."""
float8_e5m3fnu = _define("float8_e5m3fnu", 8)
"""5 exponent bits, 3 fraction bits, no sign and no infinities. It has no arithmetic."""
float4_e2m1fn = _define("float4_e2m1fn", 4)
"""2 exponent bits and 1 fraction bit; `pack_to_bytes` puts two in a byte. It has no arithmetic."""

# The type of a dim's value. Users meet it, but never ask for it.
index = _define("index", 64)


def find_dtype(candidate: object) -> DType | None:
    """The `DType` that `candidate` stands for, if it is a dtype of any library that we know."""
    if isinstance(candidate, DType):
        return candidate
    if isinstance(candidate, np.dtype):
        name = candidate.name
    elif isinstance(candidate, type) and issubclass(candidate, np.generic):
        name = candidate.__name__
    elif (type(candidate).__module__, type(candidate).__name__) == ("torch", "dtype"):
        name = str(candidate).removeprefix("torch.")
    else:
        return None
    return BY_NAME.get("bool_" if name == "bool" else name)


def as_dtype(candidate: DTypeLike) -> DType:
    dtype = find_dtype(candidate)
    if dtype is None:
        raise TileTypeError(f"expected a dtype such as tw.float32, but got {candidate!r}")
    return dtype
