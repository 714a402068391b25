"""Guards for what compile-time Python, as in `static_eval`, may have read.

Python runs that code, so its reads cannot be seen. Instead we guard everything that it could reach,
following only the attributes whose names appear in it.
"""

from __future__ import annotations

import array
import functools
import gc
import os
import weakref
from collections import deque
from collections.abc import Collection, Hashable
from enum import Enum
from types import (
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
)
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arguments import UNBOUND, Guard
from .._core import Dim
from .._language.arrays import Composite
from .._language.dtypes import DType
from .._language.tiles import Tile
from .scopes import Closure, LocalDict
from .source import nested_code

if TYPE_CHECKING:
    from .host import Host

# Values that need neither conversion nor watching.
PLAIN = {int, float, bool, str, type(None), Tile, DType, Dim, Closure, LocalDict}

_MUTABLE_COLLECTIONS = (list, set, deque, bytearray, array.array)
_VIEWS_OF_DICTS: tuple[type, ...] = (
    MappingProxyType,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
_MOST_WATCHED_BYTES = 1 << 16  # of a NumPy array; each launch compares them

_IS_HEAP_TYPE = 1 << 9  # the flag of a class that can be changed

# Python's wrappers of functions, with the attributes that hold what they call.
_WRAPPED_BY: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
    property: ("fget",),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    type(functools.cache(len)): ("__wrapped__",),
}

# The standard library and installed packages are taken not to change.
_LIBRARY_FOLDERS = (os.path.dirname(os.__file__), os.path.dirname(np.__path__[0]))


def package_of(namespace: dict[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def is_ours(namespace: dict[str, Any]) -> bool:
    return package_of(namespace) == "tilewright"


def class_attribute(kind: type, name: str) -> Any:
    """An attribute as the class stores it, with no descriptor run; or UNBOUND."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), UNBOUND)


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


def _is_slot(kind: type, name: str) -> bool:
    return hasattr(kind, "__slots__") and isinstance(
        class_attribute(kind, name), MemberDescriptorType
    )


class Watcher:
    def __init__(self, host: Host) -> None:
        self._host = weakref.proxy(host)
        self._watched: dict[int, object] = {}  # by identity
        self._arrays: set[int] = set()
        self._attribute_names: set[str] = set()

    def watch(self, value: object, reader: CodeType) -> None:
        """Guard whatever the code `reader` could reach from `value`."""
        known_names = len(self._attribute_names)
        self._attribute_names |= _names_in(reader)
        self._walk([value], known_names)

    def follow_change(self, guard: Guard) -> None:
        """Watch what compile-time Python has put where `guard` looks, as a lazy cache does."""
        is_entries = guard.name is UNBOUND and isinstance(guard.holder, dict)
        found = self._reachable_from(guard.holder) if is_entries else [_current(guard)]
        self._walk(found, len(self._attribute_names))

    def _walk(self, pending: list[Any], known_names: int) -> None:
        while pending:
            value = pending.pop()
            if type(value) not in PLAIN and id(value) not in self._watched:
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
        if isinstance(value, (tuple, frozenset)):
            return list(value)
        if isinstance(value, _MUTABLE_COLLECTIONS):
            return list(self._host.contents(value))
        if isinstance(value, _VIEWS_OF_DICTS):
            return gc.get_referents(value)
        if isinstance(value, np.ndarray):
            return self._reachable_from_array(value)
        if isinstance(value, dict):
            return [*self._host.entries(value).values()]
        if isinstance(value, type):
            return [self._host.member(value, name) for name in self._members_in_use(value)]
        namespace = getattr(value, "__dict__", {})
        if is_ours(namespace):
            return []
        # A library's container, such as a UserDict, keeps its items under names of its own.
        names = [
            *(
                namespace
                if isinstance(value, Collection)
                else namespace.keys() & self._attribute_names
            )
        ]
        found = [self._host.item(namespace, name) for name in names]
        slots = [name for name in self._attribute_names if _is_slot(type(value), name)]
        return [type(value), *found, *[self._host.attribute(value, name) for name in slots]]

    def _reachable_from_array(self, array: np.ndarray[Any, Any]) -> list[Any]:
        if id(array) not in self._arrays:
            self._arrays.add(id(array))
            is_small = array.nbytes <= _MOST_WATCHED_BYTES
            self._host.observe(lambda: (array.shape, array.dtype, is_small and array.tobytes()))
        return []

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
        names = _names_in(self._host.attribute(function, "__code__"))
        self._attribute_names |= names
        found = [self._host.item(namespace, name) for name in names & namespace.keys()]
        positional, keyword = self._host.defaults(function)
        return [
            *found,
            *positional,
            *keyword.values(),
            *map(self._host.cell, function.__closure__ or ()),
        ]


# ---- What a compile changes by itself ----


def _current(guard: Guard) -> Any:
    holder: Any
    name: Any
    holder, name, _ = guard
    if name is UNBOUND:
        return tuple(holder)
    if isinstance(holder, dict):
        return holder.get(name, UNBOUND)
    try:
        return getattr(holder, "cell_contents" if type(holder) is CellType else name, UNBOUND)
    except ValueError:  # an empty cell
        return UNBOUND


def _is_same(now: Any, then: Any) -> bool:
    """As the core compares them: numbers and strings by value, and all else by identity."""
    is_plain = type(now) is type(then) and type(now) in (int, float, str)
    return now is then or (is_plain and repr(now) == repr(then))


def _finds(guard: Guard, found: Any) -> bool:
    expected: Any = guard.value
    if guard.name is UNBOUND:
        return len(found) == len(expected) and all(map(_is_same, found, expected))
    return _is_same(found, expected)


def holds(guard: Guard) -> bool:
    return _finds(guard, _current(guard))


class _Change:
    """A binding that compiles have changed, such as a lazy setting, a counter or a log.

    The programs of successive compiles share one, or each compile would make the others stale. A
    change from outside breaks that chain, and makes them all stale.
    """

    def __init__(self, latest: Guard) -> None:
        self.latest = latest

    @property
    def holds(self) -> bool:
        return holds(self.latest)


_CHANGES: weakref.WeakValueDictionary[tuple[int, Hashable], _Change] = weakref.WeakValueDictionary()


def guard_on_change(broken: Guard) -> Guard:
    key, latest = (id(broken.holder), broken.name), broken._replace(value=_current(broken))
    change = _CHANGES.get(key)
    if change is None or not _finds(change.latest, broken.value):
        change = _CHANGES[key] = _Change(latest)
    change.latest = latest
    return Guard(change, "holds", True)
