"""What a tensor function returns, checked against its annotation.

It becomes a tree that csrc/binding/launch/results.c follows at each call:

    {"out": y, "name": "a"}     Node(DICT, ("out", "name"), (0, Node(CONSTANT, "a")))
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from .._errors import TileTypeError
from .._frontend.host import Host
from .._frontend.values import OPERANDS, current_host, describe, fields_of
from .._host.buffers import numpy_dtype
from .._host.constants import is_implicit_constant
from .._host.signatures import ANY_DTYPE, Rule
from .._host.structures import is_dataclass
from .._language.dtypes import BY_NAME, index
from .._language.signatures import Tensor
from .._language.tiles import Tile
from .numpy_code import as_result


class Form(IntEnum):
    CONSTANT = 0
    ARGUMENT = 1
    TUPLE = 2
    LIST = 3
    DICT = 4
    DATACLASS = 5


class Node(NamedTuple):
    form: Form
    detail: object
    children: tuple[Node | int, ...] = ()  # an int is the number of a result


class Results(NamedTuple):
    structure: Node | int
    numpy_dtypes: tuple[np.dtype[Any], ...]
    has_floats: bool
    integer_guards: tuple[tuple[int, int | None], ...] = ()  # see `integers`
    shapes: tuple[tuple[Any, ...], ...] = ()


def _check(value: Any, rule: Rule, typed: Tile | None) -> None:
    if rule.dtype is not None and not (value is None and rule.allows_none):
        promised = Tensor(rule.shape, BY_NAME.get(rule.dtype))
        actual = describe(value) if typed is None else Tensor(typed.shape, typed.dtype)
        has_shape = typed is not None and typed.shape == rule.shape
        if not (has_shape if rule.dtype == ANY_DTYPE else promised == actual):
            raise TileTypeError(f"the result is {actual}, but its annotation says {promised}")
    if rule.kind == "tuple" and not (isinstance(value, tuple) and len(value) == len(rule.items)):
        raise TileTypeError(
            f"the annotation promises {len(rule.items)} results, but this is {describe(value)}"
        )


class _Emitter:
    def __init__(self, emit: Callable[..., Any], host: Host) -> None:
        self._emit, self._host = emit, host
        self.dtypes: list[np.dtype[Any]] = []
        self.shapes: list[tuple[Any, ...]] = []

    def output(self, value: Any, rule: Rule, in_record: bool) -> Node | int:
        """In a record, a constant or an argument stays a Python number, so a model survives."""
        if in_record and rule.dtype is None:
            if (slot := self._host.slot_of_number(value)) is not None:
                return Node(Form.ARGUMENT, slot)
            if isinstance(value, (int, float)):
                return Node(Form.CONSTANT, value)
        value = as_result(value) if rule.dtype is None else value
        typed = self._emit("typed", value) if isinstance(value, OPERANDS) else None
        _check(value, rule, typed)
        if typed is None:
            return self._other(value, rule, in_record)
        self._emit("output", typed)
        self.dtypes.append(numpy_dtype("int64" if typed.dtype is index else typed.dtype.name))
        self.shapes.append(typed.shape)
        return len(self.dtypes) - 1

    def _children(self, items: Any, rule: Rule, in_record: bool) -> tuple[Node | int, ...]:
        return tuple(self.output(item, rule.item(at), in_record) for at, item in enumerate(items))

    def _other(self, value: Any, rule: Rule, in_record: bool) -> Node:
        kind = type(value)
        if isinstance(value, tuple):
            form = Form.LIST if self._host.is_list(value) else Form.TUPLE
            in_record |= kind in self._host.given_classes
            return Node(form, kind, self._children(value, rule, in_record))
        if isinstance(value, dict):
            entries = self._host.as_dict(value)
            return Node(Form.DICT, tuple(entries), self._children(entries.values(), rule, True))
        if is_dataclass(kind):
            fields = fields_of(value)
            children = self._children(fields.values(), Rule(), True)
            return Node(Form.DATACLASS, (kind, tuple(fields)), children)
        is_plain = value is None or isinstance(value, (str, FunctionType, type))
        if is_plain or is_implicit_constant(value):
            return Node(Form.CONSTANT, self._host.as_given(value))
        raise TileTypeError(
            "a tensor function returns arrays, numbers, and tuples, lists, dicts and dataclasses "
            f"of them, not {describe(value)}"
        )


def emit_results(emit: Callable[..., Any], returned: Any, promised: Rule) -> Results:
    emitter = _Emitter(emit, current_host() or Host())
    structure = emitter.output(returned, promised, in_record=False)
    has_floats = any(dtype.kind not in "biu" for dtype in emitter.dtypes)
    return Results(structure, tuple(emitter.dtypes), has_floats, shapes=tuple(emitter.shapes))
