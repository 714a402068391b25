"""From the launcher's description of the arguments to the values of a kernel's parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._arguments import (
    Argument,
    ArrayArgument,
    ListArgument,
    RecordArgument,
    ScalarArgument,
    Size,
    Slot,
    TupleArgument,
)
from .._host.structures import RecordType, with_fields
from .._language.arrays import Array, Composite
from .._language.compiler import emit, emit_tile
from .._language.dtypes import BY_NAME, int64
from .._language.tiles import Operand, Tile
from .._tensor.numpy_code import numpy_argument
from .._tensor.python_numbers import mark_as_pythons
from .host import Host
from .scopes import LocalDict


class ArrayList(Composite):
    """A list of arrays, which is a table in memory with a row for each."""

    _CARRIED = ("_table", "length")
    _FIXED = ("_element", "_columns")
    _table: Tile
    length: Tile
    _element: ArrayArgument
    _columns: tuple[Slot, ...]

    def __getitem__(self, position: Operand) -> Array:
        def cell(column: int) -> Tile:
            where = (position, column, len(self._columns))
            return emit_tile("list_cell", self._table, self.length, *where, self._columns[column])

        return _array(self._element, self._columns, cell)

    def __repr__(self) -> str:
        return f"<list of arrays of {self._element.dtype}>"


def _array(argument: ArrayArgument, slots: tuple[Slot, ...], read: Callable[[int], Tile]) -> Array:
    def size_of(size: Size) -> Tile:
        if size.known is None:
            return emit_tile("astype", read(size.slot), int64, None)
        return emit_tile("known_size", size.known, size.is_static)

    sizes = argument.extents + argument.strides
    extents, strides = tuple(map(size_of, argument.extents)), tuple(map(size_of, argument.strides))
    steps = [
        emit_tile("known_size", size.substitute, False) if size.substitute else stride
        for size, stride in zip(argument.strides, strides, strict=True)
    ]
    is_large = argument.index_dtype == "int32" and any(
        slots[size.slot].dtype == "int64" for size in sizes
    )
    parts = (read(argument.pointer), *extents, *steps)
    return Array(parts, extents, strides, is_large, BY_NAME[argument.index_dtype])


def _scalar(host: Host, argument: ScalarArgument, parameter: Tile) -> Any:
    if argument.dim is not None:
        return argument.dim
    if argument.is_annotated and not host.is_tensor:
        return parameter
    scalar = emit("weaken", parameter) if argument.is_weak else mark_as_pythons(parameter)
    return numpy_argument(scalar, argument.numpy_dtype) if argument.numpy_dtype else scalar


def _record(host: Host, record_type: RecordType, items: list[Any]) -> Any:
    kind, fields = record_type.kind, LocalDict(zip(record_type.names, items, strict=True))
    host.given_classes.add(kind)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, items)
    return host.own(fields if kind is dict else with_fields(kind, fields), is_given=True)


def parameter_values(
    host: Host | None,
    arguments: tuple[Argument, ...],
    slots: tuple[Slot, ...],
    make_array: Callable[[ArrayArgument, tuple[Slot, ...], Callable[[int], Tile]], Any] = _array,
) -> list[Any]:
    host = host or Host()
    values = [emit("parameter", slot.name, slot, slot.alias_group, slot.dim) for slot in slots]

    def value_of(argument: Argument) -> Any:
        if isinstance(argument, ArrayArgument):
            host.array_slots[values[argument.pointer]._identity] = argument.pointer
            return make_array(argument, slots, values.__getitem__)
        if isinstance(argument, ScalarArgument):
            scalar = _scalar(host, argument, values[argument.slot])
            host.note_number(scalar, argument.slot)
            return scalar
        if isinstance(argument, RecordArgument):
            return _record(host, argument.type, [*map(value_of, argument.items)])
        if isinstance(argument, TupleArgument):
            items = tuple(map(value_of, argument.items))
            return host.as_list(items, is_given=True) if argument.was_list else items
        if isinstance(argument, ListArgument):
            table, length = values[argument.table], values[argument.length]
            columns = tuple(column._replace(name="") for column in argument.columns)
            return ArrayList(table, length, argument.element, columns)
        return host.constant_argument(argument.value)

    return [value_of(argument) for argument in arguments]
