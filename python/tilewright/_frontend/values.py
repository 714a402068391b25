"""The kinds of value that a kernel handles, and how errors describe them."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from enum import Enum
from types import FunctionType, NoneType
from typing import TYPE_CHECKING, Any, TypeVar

from .._core import Dim
from .._errors import TileOverflowError, TileTypeError, TileValueError
from .._host.structures import is_dataclass as is_dataclass
from .._host.structures import is_named_tuple as is_named_tuple
from .._language.arrays import TOO_LARGE, Array, Composite
from .._language.compiler import CURRENT, interpreter
from .._language.dtypes import DType
from .._language.literals import untyped
from .._language.tiles import Tile
from .scopes import Closure, LocalDict

if TYPE_CHECKING:
    from .heap import Heap
    from .host import Host

Record = TypeVar("Record")

# What arithmetic takes.
OPERANDS = (Tile, int, float, Dim)

_IMMUTABLE = (
    *OPERANDS,
    NoneType,
    str,
    tuple,
    Enum,
    DType,
    Composite,
    Closure,
    LocalDict,
    FunctionType,
)

_MAX_ITEMS = 1 << 14

_BRIEF = reprlib.Repr()
_BRIEF.maxother = _BRIEF.maxstring = 60


class Range(Composite):
    """The result of `range(...)`."""

    _CARRIED = ("bounds",)
    bounds: tuple[Any, Any, Any]

    def __repr__(self) -> str:
        return "a range"


def count_steps(steps: int) -> None:
    if steps:
        interpreter("").count_steps(steps)


def is_immutable(value: object) -> bool:
    """Whether `bool`, `==` and `str` of it need no guard."""
    return isinstance(value, _IMMUTABLE) or is_dataclass(type(value))


def observe(read: Callable[[], Any]) -> Any:
    return interpreter("").observe(read)


def check_length(length: int) -> None:
    if length > _MAX_ITEMS:
        raise TileValueError(f"a tuple or a string may have at most {_MAX_ITEMS:,} items in all")


def checked_tuple(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Limit a tuple's size. Nested items count, as `t = (t, t)` in a loop grows exponentially."""
    count, pending = 0, [items]
    for inner in pending:
        count += len(inner)
        check_length(count)
        pending += [item for item in inner if type(item) is tuple]
    count_steps(count // 32)
    return items


def check_fits(value: object) -> None:
    if value is TOO_LARGE:
        raise TileOverflowError(
            "this uses an extent or a stride of an array that is too large for int32; "
            "annotate the array's parameter with tw.IndexedWithInt64"
        )


def describe(value: object) -> str:
    """A value as an error message names it. A size that overflowed raises its own error."""
    check_fits(value)
    if isinstance(value, Tile):
        if value.shape:
            return f"a tile of {value.dtype} with shape {value.shape}"
        if value._constant is None:
            return f"a run-time {value.dtype}"
        return f"tw.{value.dtype}({value._constant})"
    if isinstance(value, Dim):
        return f"the dim {value}, which is known only at launch"
    if isinstance(value, Array):
        return f"an array of {value.dtype} with rank {value.ndim}"
    if (host := current_host()) and host.is_tensor and host.is_list(value):
        return f"a list of length {len(value)}"  # type: ignore[arg-type]
    if type(value) is tuple:
        items = [*map(describe, value[:8]), *["..."] * (len(value) > 8)]
        return f"({', '.join(items)}{',' * (len(value) == 1)})"
    if type(value) is LocalDict:
        return f"a dict with the keys {_BRIEF.repr([*value])}" if value else "an empty dict"
    if is_dataclass(type(value)) and not value.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        return f"an instance of {type(value).__name__}"
    if hasattr(type(value), "__dlpack__"):
        return f"an array from outside the kernel ({type(value).__name__}; pass it as an argument)"
    return _BRIEF.repr(value)


def checked_key(key: Any) -> Any:
    key = untyped(key)
    if not isinstance(key, (str, int, Enum, DType)):
        raise TileTypeError(f"a key must be known at compile time, but it is {describe(key)}")
    return key


def current_host() -> Host | None:
    """None if the operations are being built with no source text."""
    return getattr(CURRENT.get(), "host", None)


def check_frozen(kind: Any) -> None:
    if "__dataclass_params__" not in vars(kind) or not kind.__dataclass_params__.frozen:
        raise TileTypeError(
            f"kernels do not mutate objects, so {kind.__name__} must be declared with "
            "@dataclass(frozen=True)"
        )


def fields_of(instance: Any) -> dict[str, Any]:
    """The fields of a dataclass. The module is imported late, as that is slow."""
    import dataclasses

    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}


def current_heap() -> Heap:
    host = current_host()
    assert host
    return host.heap


def owned(record: Record) -> Record:
    """A dict or a dataclass that the function has just made."""
    host = current_host()
    return host.own(record) if host else record
