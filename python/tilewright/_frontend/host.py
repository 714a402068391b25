"""Reading globals, closure variables and attributes, which are compile-time constants.

Each read records a guard, as in TorchDynamo. A launch checks the guards, and compiles again if one
fails.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Hashable
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .._arguments import UNBOUND, Guard
from .._errors import TileSyntaxError, TileTypeError
from .._host.structures import shared_attributes, with_fields
from .._language.compiler import emit
from .._language.dtypes import find_dtype
from .._tensor.numpy_code import is_numpy_code
from .heap import Heap
from .scopes import LocalDict
from .values import (
    Record,
    check_frozen,
    count_steps,
    describe,
    fields_of,
    is_dataclass,
    is_named_tuple,
)
from .watching import PLAIN, Watcher, class_attribute, guard_on_change, holds


class _ComputedGuard:
    """A guard on the result of a function, which each launch calls again."""

    def __init__(self, read: Callable[[], Any]) -> None:
        self._read, self.value = read, read()

    @property
    def holds(self) -> bool:
        return bool(self._read() == self.value)


class _EmptyList(tuple[Any, ...]):
    """Python has only one empty tuple, but each list needs an identity."""


class Host:
    def __init__(self, *, is_tensor: bool = False) -> None:
        """Only a tensor function may change a dict, or have a dataclass that is not frozen."""
        self.is_tensor = is_tensor
        self.given_classes: set[type] = set()  # of the records among the arguments
        self.array_slots: dict[int, int] = {}  # of a kernel's arrays, by their pointers' identity
        self.heap = Heap()
        self._records: dict[int, tuple[object, bool]] = {}  # this and the next two are by `id`
        self._numbers: dict[int, tuple[object, int]] = {}
        self._given: dict[int, object] = {}
        self._guards: dict[tuple[int, Hashable], Guard] = {}
        self._observed_members: set[tuple[int, str]] = set()
        self.watcher = Watcher(self)
        self._lists: dict[int, tuple[Any, ...]] = {}

    def as_list(self, items: tuple[Any, ...], *, is_given: bool = False) -> tuple[Any, ...]:
        """A new tuple, marked as one that stands for a list."""
        made = (*items,) or (_EmptyList() if self.is_tensor else ())
        if made or self.is_tensor:
            self._lists[id(made)] = self.own(made, is_given=is_given)
        return made

    def is_list(self, value: object) -> bool:
        return id(value) in self._lists

    def own(self, record: Record, *, is_given: bool = False) -> Record:
        """Mark a container whose items are the function's own values. One that it was given, as an
        argument or a global, stands for an object that it cannot change."""
        self._records[id(record)] = record, is_given
        if self.is_tensor and not is_given:
            self.heap.add(record)
        return record

    def is_given(self, value: object) -> bool:
        return self._records.get(id(value), (None, is_dataclass(type(value))))[1]

    def as_dict(self, entries: dict[Any, Any]) -> LocalDict:
        """A dict from outside the function is copied."""
        if type(entries) is LocalDict:
            return entries
        return LocalDict({key: self.convert(item) for key, item in self.entries(entries).items()})

    def keys(self, entries: dict[Any, Any]) -> tuple[Any, ...]:
        return tuple(entries) if type(entries) is LocalDict else self.contents(entries)

    def note_number(self, value: object, slot: int) -> None:
        self._numbers[id(value)] = value, slot

    def slot_of_number(self, value: object) -> int | None:
        """That of the argument that `value` is, if it is one and is a number."""
        return self._numbers.get(id(value), (None, None))[1]

    def constant_argument(self, value: object) -> Any:
        converted = self.convert(value)
        self._given[id(converted)] = value
        return converted

    def as_given(self, value: object) -> object:
        """Undoes `constant_argument`, so that NumPy's dtype comes back as NumPy's."""
        return self._given.get(id(value), value)

    def _guard(self, holder: Any, name: Any, value: object) -> Any:
        self._guards.setdefault((id(holder), name), Guard(holder, name, value))
        return value

    def item(self, namespace: dict[Any, Any], name: Hashable) -> Any:
        """`namespace[name]`, or UNBOUND."""
        return self._guard(namespace, name, namespace.get(name, UNBOUND))

    def attribute(self, holder: object, name: str) -> Any:
        """`getattr(holder, name)`, or UNBOUND. It must give the same object every time."""
        return self._guard(holder, name, getattr(holder, name, UNBOUND))

    def contents(self, container: Collection[Any]) -> tuple[Any, ...]:
        items: tuple[Any, ...] = self._guard(container, UNBOUND, tuple(container))
        return items

    def entries(self, container: dict[Any, Any]) -> dict[Any, Any]:
        return {key: self.item(container, key) for key in self.contents(container)}

    def observe(self, read: Callable[[], Any]) -> Any:
        """`read()`, which must give an equal value every time."""
        observation = _ComputedGuard(read)
        self.attribute(observation, "holds")
        return observation.value

    def member(self, kind: type, name: str) -> Any:
        """`class_attribute(kind, name)`."""
        stored = class_attribute(kind, name)
        if stored is getattr(kind, name, UNBOUND):
            return self.attribute(kind, name)
        if (id(kind), name) not in self._observed_members:
            self._observed_members.add((id(kind), name))
            self.observe(lambda: class_attribute(kind, name) is stored)
        return stored

    def defaults(self, function: FunctionType) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Those of its positional parameters, and those of its keyword-only ones."""
        positional = function.__defaults__ and self.attribute(function, "__defaults__")
        keyword = function.__kwdefaults__ and self.attribute(function, "__kwdefaults__")
        return positional or (), self.entries(keyword) if keyword else {}

    def cell(self, cell: CellType) -> Any:
        with contextlib.suppress(ValueError):
            return self._guard(cell, "", cell.cell_contents)
        return UNBOUND

    def variable(self, function: FunctionType, name: str) -> Any:
        """What `name` means to `function`: a closure variable, a global or a builtin."""
        free_names = function.__code__.co_freevars
        if name in free_names and function.__closure__:
            value = self.cell(function.__closure__[free_names.index(name)])
        else:
            value = self.item(function.__globals__, name)
            if value is UNBOUND:
                value = self.item(getattr(function, "__builtins__", {}), name)
        if value is UNBOUND:
            raise TileSyntaxError(f"the name '{name}' is not defined")
        return value

    def convert(self, value: Any, *, allows_lists: bool = True) -> Any:
        """A Python object as a kernel sees it: a list is a tuple, and a NumPy dtype is ours."""
        kind = type(value)
        if kind in PLAIN or kind is FunctionType or kind is ModuleType or self.is_list(value):
            return value
        if kind is list and not allows_lists:
            raise TileTypeError("a kernel cannot hold a list that Python made; make it a tuple")
        if kind in (tuple, list) or is_named_tuple(kind):
            given = self.contents(value) if kind is list else value
            # An unrolled loop may read a long table of numbers on every trip.
            is_plain = PLAIN.issuperset(map(type, given))
            count_steps(len(given) // 128 if is_plain else len(given))
            items = (
                given if is_plain else [self.convert(x, allows_lists=allows_lists) for x in given]
            )
            return (
                self.as_list(tuple(items), is_given=True)
                if kind is list
                else tuple.__new__(kind, items)
            )
        if isinstance(value, np.generic) and not isinstance(value, str):
            return _numpy_scalar(value)
        if is_dataclass(kind) and id(value) not in self._records:
            return self._outside_dataclass(value)
        if kind is MethodType and is_dataclass(type(value.__self__)):
            return MethodType(value.__func__, self.convert(value.__self__))
        return find_dtype(value) or value

    def _outside_dataclass(self, instance: Any) -> Any:
        kind = type(instance)
        if not self.is_tensor:
            check_frozen(kind)
        if kind.__dataclass_params__.frozen:
            return instance
        overridden = [
            name
            for name in shared_attributes(kind)
            if self.attribute(instance, name) is not getattr(kind, name)
        ]
        names = *fields_of(instance), *overridden
        fields = {name: self.convert(self.attribute(instance, name)) for name in names}
        return self.own(with_fields(kind, fields), is_given=True)

    def adopt(self, guards: tuple[Guard, ...]) -> None:
        for guard in guards:
            self._guard(*guard)

    def guards(self) -> tuple[Guard, ...]:
        """Where the compile itself changed what it read, these expect the new value."""
        for guard in [guard for guard in self._guards.values() if not holds(guard)]:
            if guard.name is UNBOUND and isinstance(guard.holder, dict):
                for key in guard.holder:  # those that have no guard yet are new
                    self._guard(guard.holder, key, UNBOUND)
            self.watcher.follow_change(guard)
        return tuple(
            guard if holds(guard) else guard_on_change(guard) for guard in self._guards.values()
        )


def _numpy_scalar(number: np.generic) -> Any:
    """A typed constant. Outside NumPy code, `np.float64` is a Python float and so a literal."""
    if isinstance(number, float) and not is_numpy_code():
        return float(number)
    dtype = find_dtype(number.dtype)
    if dtype is None:
        raise TileTypeError(f"kernels have no dtype for {describe(number)}; convert it first")
    return emit("scalar", number.item(), dtype)
