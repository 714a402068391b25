"""Probes: points at which running code hands values to Python.

A `Capture` takes a variable apart into run-time values, and gives a function that later puts it
together again with NumPy's arrays in their place. The `probe` op writes those values to the
launch's log, and afterwards csrc/binding/launch/debugging.c calls the `Probe` with each record.

    restore = capture.value({"x": tile, "n": 4})        probe %tile
    capture.finish(lambda record: print(restore(record)))
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core import Device, Dim
from .._host.buffers import numpy_dtype
from .._host.structures import with_fields
from .._language.arrays import Array, Composite
from .._language.dtypes import DType, float4_e2m1fn, float8_e5m3fnu, float32, index, int64, tfloat32
from .._language.tiles import Tile
from .._tensor.python_numbers import is_weak_float
from .formatting import Formatted
from .joins import tiles_in
from .scopes import LocalDict
from .values import fields_of, is_dataclass

if TYPE_CHECKING:
    from .translator import Translator

# What is shown in place of each dtype that NumPy cannot hold.
_SHOWN_AS = {index: int64, tfloat32: float32, float4_e2m1fn: float32, float8_e5m3fnu: float32}


class Record(NamedTuple):
    """One block's visit to a probe."""

    words: bytes  # an int64 for each element of each operand
    block: tuple[int, int, int]
    device: Device
    slots: tuple[int, ...]  # the kernel's parameters


Restore = Callable[[Record], Any]


class Probe(NamedTuple):
    """`handle` may return the message of an assertion that is about to fail."""

    handle: Callable[[Record], str | None]

    def __call__(self, *fields: Any) -> bytes | None:
        __tracebackhide__ = True
        failure = self.handle(Record(*fields))
        return None if failure is None else failure.encode(errors="replace")


def _constant(value: Any) -> Restore:
    return lambda record: value


def _download(
    record: Record, slot: int, dtype: DType, shape: Sequence[int], strides: Sequence[int]
) -> np.ndarray[Any, Any]:
    own = numpy_dtype(dtype.name)
    if 0 in shape:
        return np.empty(shape, own)
    steps = [stride * own.itemsize for stride in strides]
    reaches = [step * (extent - 1) for step, extent in zip(steps, shape, strict=True)]
    below, above = -sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    span = record.device.read(record.slots[slot] - below, below + above + own.itemsize)
    return np.ndarray(shape, own, span, below, steps)


class Capture:
    def __init__(self, translator: Translator) -> None:
        self.translator = translator
        self.operands: list[Any] = []
        self._word_count = 0

    def in_log(self, operand: Any, dtype: DType, shape: tuple[int, ...] = ()) -> Restore:
        start, count, own = self._word_count, math.prod(shape), numpy_dtype(dtype.name)
        self.operands.append(operand)
        self._word_count += count

        def restore(record: Record) -> Any:
            words = np.frombuffer(record.words, np.int64, count, 8 * start)
            return words.astype(f"u{own.itemsize}").view(own).reshape(shape)[()]

        return restore

    def in_memory(self, slot: int, dtype: DType, shape: Any, strides: Any) -> Restore:
        """The array whose address is the kernel's parameter `slot`."""
        sizes = self.value((tuple(shape), tuple(strides)))
        return lambda record: _download(
            record, slot, dtype, *([int(size) for size in each] for each in sizes(record))
        )

    def can_show(self, value: Any) -> bool:
        return all(tile._is_visible for tile in tiles_in(value))

    def tile(self, tile: Tile) -> Restore:
        return self.in_log(tile, tile.dtype, tile.shape)

    def _array(self, array: Array) -> Restore:
        pointer, *sizes = array._parts
        slot = self.translator.host.array_slots.get(pointer._identity)
        if slot is None:
            return _constant(f"<a slice or a choice among arrays of {array.dtype}>")
        return self.in_memory(slot, array.dtype, sizes[: array.ndim], sizes[array.ndim :])

    def _number(self, number: Tile | Dim) -> Restore:
        """What stands for one of Python's numbers comes back as one."""
        if isinstance(number, Tile) and is_weak_float(number):
            restore = self.tile(number._wide)
        else:
            restore = self.tile(self.translator.emit("astype", number, int64, None))
        return lambda record: restore(record).item()

    def text(self, text: str | Formatted) -> Restore:
        if isinstance(text, str):
            return _constant(text)
        parts = [
            (_constant(part), "") if isinstance(part, str) else (self.value(part.value), part.style)
            for part in text.parts
        ]
        return lambda record: "".join(_format(restore(record), style) for restore, style in parts)

    def _container(self, items: Any, make: Callable[[list[Any]], Any]) -> Restore:
        parts = [self.value(item) for item in items]
        return lambda record: make([restore(record) for restore in parts])

    def value(self, value: Any) -> Restore:
        kind = type(value)
        if kind is Dim or is_weak_float(value) or (kind is Tile and value.dtype is index):
            return self._number(value)
        if kind is Tile:
            shown = _SHOWN_AS.get(value.dtype)
            return self.tile(value.astype(shown) if shown else value)
        if isinstance(value, Formatted):
            return self.text(value)
        if isinstance(value, Composite):
            return self._array(value) if isinstance(value, Array) else _constant(repr(value))
        if isinstance(value, tuple):
            is_list = self.translator.host.is_list(value)
            return self._container(
                value, list if is_list else lambda items: tuple.__new__(kind, items)
            )
        if kind is not LocalDict and not is_dataclass(kind):
            return _constant(value)
        fields = value if kind is LocalDict else fields_of(value)
        names = list(fields)

        def make(items: list[Any]) -> Any:
            named = dict(zip(names, items, strict=True))
            return named if kind is LocalDict else with_fields(kind, named)

        return self._container(fields.values(), make)

    def finish(self, handle: Callable[[Record], str | None]) -> None:
        self.translator.probes.append(Probe(handle))
        self.emit_probe(len(self.translator.probes) - 1)

    def emit_probe(self, number: int) -> None:
        self.translator.emit("probe", number, tuple(self.operands))


def _format(value: Any, style: str) -> str:
    """As Python's `format`, which here applies to each element of an array."""
    if not style or not isinstance(value, (np.ndarray, np.generic)):
        return format(value, style) if style else str(value)
    if isinstance(value, np.generic):
        return format(value.item(), style)
    return np.array2string(value, formatter={"all": lambda element: _format(element, style)})
