"""Reading globals, closure variables and attributes, which are compile-time constants.

Each read records a guard, as in TorchDynamo. A launch checks the guards, and compiles again if one
fails.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import os
from collections.abc import Callable, Collection, Hashable
from enum import Enum
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from .._arguments import UNBOUND, Guard
from .._core import Dim
from .._errors import TileSyntaxError, TileTypeError
from .._language.arrays import Composite
from .._language.compiler import emit
from .._language.dtypes import DType, find_dtype
from .._language.tiles import Tile
from .scopes import Closure, Keywords
from .source import nested_code
from .values import check_frozen, count_steps, describe, is_dataclass, is_named_tuple

# Values that need neither conversion nor watching.
_PLAIN = {int, float, bool, str, type(None), Tile, DType, Dim, Closure, Keywords}

_IS_HEAP_TYPE = 1 << 9  # the flag of a class that can be changed

# Python's wrappers of functions, with the attributes that hold what they call.
_WRAPPED_BY: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
    property: ("fget",),
    functools.partial: ("func", "args", "keywords"),
}

# The standard library and installed packages are taken not to change.
_LIBRARY_FOLDERS = (os.path.dirname(os.__file__), os.path.dirname(np.__path__[0]))


def package_of(namespace: dict[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def is_ours(namespace: dict[str, Any]) -> bool:
    return package_of(namespace) == "tilewright"


class _ComputedGuard:
    """A guard on the result of a function, which each launch calls again."""

    def __init__(self, read: Callable[[], Any]) -> None:
        self._read, self.value = read, read()

    @property
    def holds(self) -> bool:
        return bool(self._read() == self.value)


class Host:
    def __init__(self) -> None:
        self._guards: dict[tuple[int, Hashable], Guard] = {}
        self._observed_members: set[tuple[int, str]] = set()
        # The objects, by identity, and the attributes that compile-time Python may have read.
        self._watched: dict[int, object] = {}
        self._attribute_names: set[str] = set()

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

    def _cell(self, cell: CellType) -> Any:
        with contextlib.suppress(ValueError):
            return self._guard(cell, "", cell.cell_contents)
        return UNBOUND

    def variable(self, function: FunctionType, name: str) -> Any:
        """What `name` means to `function`: a closure variable, a global or a builtin."""
        free_names = function.__code__.co_freevars
        if name in free_names and function.__closure__:
            value = self._cell(function.__closure__[free_names.index(name)])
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
        if kind in _PLAIN or kind is FunctionType or kind is ModuleType:
            return value
        if kind is list and not allows_lists:
            raise TileTypeError("a kernel cannot hold a list that Python made; make it a tuple")
        if kind in (tuple, list) or is_named_tuple(kind):
            given = self.contents(value) if kind is list else value
            # An unrolled loop may read a long table of numbers on every trip.
            is_plain = _PLAIN.issuperset(map(type, given))
            count_steps(len(given) // 128 if is_plain else len(given))
            items = (
                given if is_plain else [self.convert(x, allows_lists=allows_lists) for x in given]
            )
            return tuple.__new__(tuple if kind is list else kind, items)
        if isinstance(value, np.generic) and not isinstance(value, str):
            return _numpy_scalar(value)
        if is_dataclass(kind):
            check_frozen(kind)
        return find_dtype(value) or value

    # ---- What compile-time Python may have read ----

    def watch(self, value: object, reader: CodeType) -> None:
        """Guard whatever the code `reader` could reach from `value`."""
        known_names = len(self._attribute_names)
        self._attribute_names |= _names_in(reader)
        pending = [value]
        while pending:
            value = pending.pop()
            if type(value) not in _PLAIN and id(value) not in self._watched:
                self._watched[id(value)] = value
                pending += self._reachable_from(value)
            # Code that is reached may name more attributes of objects that were reached before.
            if not pending and known_names < len(self._attribute_names):
                known_names = len(self._attribute_names)
                for old in self._watched.values():
                    pending += self._reachable_from(old)

    def _reachable_from(self, value: Any) -> list[Any]:
        if isinstance(value, (Composite, Enum)):
            return []
        if isinstance(value, FunctionType):
            return self._reachable_from_function(value)
        if wrapped := _WRAPPED_BY.get(type(value)):
            return [getattr(value, name) for name in wrapped]
        if isinstance(value, (tuple, list, set)):
            return list(value if isinstance(value, tuple) else self.contents(value))
        if isinstance(value, dict):
            return [*self.entries(value).values()]
        if isinstance(value, type):
            return [self.member(value, name) for name in self._members_in_use(value)]
        namespace = getattr(value, "__dict__", {})
        if is_ours(namespace):
            return []
        names = [name for name in self._attribute_names if name in namespace]
        found = [self.item(namespace, name) for name in names]
        slots = [name for name in self._attribute_names if _is_slot(type(value), name)]
        return [type(value), *found, *[self.attribute(value, name) for name in slots]]

    def _members_in_use(self, kind: type) -> list[str]:
        """The class attributes that watched code names, and the user's special methods."""
        return [
            name
            for base in kind.__mro__
            if base.__flags__ & _IS_HEAP_TYPE
            for name, member in vars(base).items()
            if name in self._attribute_names or (name.startswith("__") and _is_users(member))
        ]

    def _reachable_from_function(self, function: FunctionType) -> list[Any]:
        if not _is_users(function):
            return []
        namespace = function.__globals__
        names = _names_in(self.attribute(function, "__code__"))
        self._attribute_names |= names
        found = [self.item(namespace, name) for name in names & namespace.keys()]
        positional, keyword = self.defaults(function)
        return [
            *found,
            *positional,
            *keyword.values(),
            *map(self._cell, function.__closure__ or ()),
        ]

    def guards(self) -> tuple[Guard, ...]:
        """All but those that the compile itself broke, as by appending to a log."""
        return tuple(filter(_still_holds, self._guards.values()))


def _still_holds(guard: Guard) -> bool:
    holder: Any
    name: Any
    holder, name, value = guard
    if name is UNBOUND:
        assert isinstance(value, tuple)
        return len(holder) == len(value) and all(map(operator.is_, holder, value))
    if isinstance(holder, dict):
        return holder.get(name, UNBOUND) is value
    return getattr(holder, "cell_contents" if type(holder) is CellType else name, UNBOUND) is value


def _names_in(code: CodeType) -> set[str]:
    """The names and the string constants in `code`; `getattr` may be given one of those."""
    named = [name for part in nested_code(code) for name in part.co_names + part.co_consts]
    return {name for name in named if isinstance(name, str)}


def _is_users(function: object) -> bool:
    return (
        isinstance(function, FunctionType)
        and not is_ours(function.__globals__)
        and not function.__code__.co_filename.startswith(_LIBRARY_FOLDERS)
    )


def class_attribute(kind: type, name: str) -> Any:
    """An attribute as the class stores it, with no descriptor run; or UNBOUND."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), UNBOUND)


def _is_slot(kind: type, name: str) -> bool:
    return hasattr(kind, "__slots__") and isinstance(
        class_attribute(kind, name), MemberDescriptorType
    )


def _numpy_scalar(number: np.generic) -> Any:
    """A typed constant, but for `np.float64`, which is a Python float and so a literal."""
    if isinstance(number, float):
        return float(number)
    dtype = find_dtype(number.dtype)
    if dtype is None:
        raise TileTypeError(f"kernels have no dtype for {describe(number)}; convert it first")
    return emit("scalar", number.item(), dtype)
