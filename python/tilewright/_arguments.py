"""What the launcher tells the front end about one call's arguments, and what it gets back.

A launch flattens its arguments into 64-bit slots. The kernel's IR has one parameter for each, in
order. csrc/runtime/abi.c lays them out and fills in these classes, from the key that compiled code
is found by.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ._core import Dim, Module
    from ._host.structures import RecordType


class Slot(NamedTuple):
    """One parameter of the IR, and what holds for every launch that shares the code."""

    name: str  # in the user's terms: "x", "x.shape[1]"
    dtype: str  # a name from the core's dtype table; of the elements, for a pointer
    is_pointer: bool = False
    divisor: int = 1  # a power of two that divides the integer, or the address in bytes
    low: int | None = None  # inclusive bounds of an integer
    high: int | None = None
    alias_group: int = 0  # pointers in different groups never overlap
    dim: Dim | None = None  # the variable whose value an "index" slot holds


class Size(NamedTuple):
    """An array's extent or stride, in elements.

    Its slot is int32, or int64 if the value does not fit or the array is `IndexedWithInt64`.
    """

    slot: int
    known: int | None = None  # the launcher specialised on this value, such as a stride of 1
    is_static: bool = False  # the user asked for `known` as a compile-time constant
    substitute: int = 0  # for addressing, if this is an awkward stride on an axis of extent 1


class ArrayArgument(NamedTuple):
    dtype: str
    pointer: int  # a slot
    extents: tuple[Size, ...]
    strides: tuple[Size, ...]
    index_dtype: str = "int32"  # of `shape` and `strides`, as the kernel sees them
    shape: tuple[Dim | int, ...] = ()  # this and the next only in a tensor function
    is_row_major: bool = False


class ListArgument(NamedTuple):
    """A list of arrays, as a table of int64 rows: the address, the extents, the strides.

    The slot numbers in `element` are columns of that table, which `columns` describes.
    """

    table: int  # a slot that points to int64, in the alias group of all the arrays
    length: int  # an int32 slot
    element: ArrayArgument
    columns: tuple[Slot, ...]


class ScalarArgument(NamedTuple):
    slot: int
    is_weak: bool = False  # a float64 that counts as a float32, except beside float64 arrays
    is_annotated: bool = False  # with a dtype
    numpy_dtype: str | None = None  # if it is a NumPy scalar that a tensor function was given
    dim: Dim | None = None  # that stands for it; see `_tensor.integers`


class ConstantArgument(NamedTuple):
    value: object


class TupleArgument(NamedTuple):
    items: tuple[Argument, ...]
    was_list: bool = False


class RecordArgument(NamedTuple):
    """A dict, a dataclass or a named tuple."""

    items: tuple[Argument, ...]
    type: RecordType


Argument = (
    ArrayArgument
    | ListArgument
    | ScalarArgument
    | ConstantArgument
    | TupleArgument
    | RecordArgument
)


class Parameters(NamedTuple):
    arguments: tuple[Argument, ...]
    slots: tuple[Slot, ...]
    has_flat_grid: bool = False
    has_small_extents: bool = False
    # The slot and value of each run-time scalar. Code that uses one must guard it.
    numbers: tuple[tuple[int, Any], ...] = ()
    checks_nans: bool = False


class Guard(NamedTuple):
    """A binding that the code was compiled from. If it has changed, the code is stale.

    If `name` is `UNBOUND`, `value` is `tuple(holder)`. Otherwise it is an entry of a dict, the
    contents of a cell, or an attribute of anything else. Plain numbers and strings are compared by
    value, and all else by identity.
    """

    holder: object
    name: object
    value: object  # `UNBOUND` if there was none, as for a builtin's name among the globals


UNBOUND = object()


class Translation(NamedTuple):
    module: Module  # verified, and not yet optimised
    guards: tuple[Guard, ...]
    results: tuple[object, ...] | None = None  # of a tensor function
    probes: tuple[object, ...] = ()  # by the number that each `probe` op has
