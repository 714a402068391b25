"""The dicts, dataclasses and lists that a tensor function has made, and so may change.

They really change, as in Python, so every name for one sees it. A run-time branch or loop treats
the contents of a record that it changes as one more variable:

    state = {"t": 0}
    if c:                   leaving a region undoes its changes; each exit notes them first
        state["t"] = 1      the join writes %t = if %c { yield 1 } else { yield 0 }

After a join of two different objects, the compiler cannot tell which names share one. So those
objects and the result are sealed: they can be read and copied, but not changed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._errors import TileTypeError
from .scopes import LocalDict, Variables
from .values import describe, fields_of


class _Region:
    def __init__(self, op: int | None, parent: _Region | None) -> None:
        self.op, self.parent, self.is_open = op, parent, True
        self.undo: dict[str, LocalDict] = {}  # what each outer record held when the region began

    def is_within(self, op: int) -> bool:
        return self.op == op or (self.parent is not None and self.parent.is_within(op))


def contents_of(record: Any) -> LocalDict:
    return LocalDict(record if isinstance(record, dict) else fields_of(record))


def set_contents(record: Any, contents: dict[Any, Any]) -> None:
    if isinstance(record, dict):
        record.clear()
        record.update(contents)
    else:
        for name, value in contents.items():
            object.__setattr__(record, name, value)


class Heap:
    def __init__(self) -> None:
        self._region = _Region(None, None)
        self._made: dict[int, tuple[Any, _Region]] = {}  # by `id`
        self._sealed: set[int] = set()
        self._successors: dict[int, tuple[Any, ...]] = {}
        self._views: dict[int, tuple[Any, Callable[..., Any], tuple[Any, ...]]] = {}
        self.change_count = 0
        self._records: dict[str, Any] = {}  # by the name of the variable for its contents
        self._at_exit: dict[int, Variables] = {}

    # ---- Objects ----

    def add(self, made: Any) -> None:
        self._made[id(made)] = made, self._region

    def seal(self, value: Any) -> None:
        if id(value) in self._made:
            self._sealed.add(id(value))

    def supersede(self, old: tuple[Any, ...], new: tuple[Any, ...]) -> None:
        """`new` is what the list `old` has become."""
        if id(old) in self._made:
            self._successors[id(old)] = new
            self.change_count += 1

    def latest(self, items: tuple[Any, ...]) -> tuple[Any, ...]:
        while id(items) in self._successors:
            items = self._successors[id(items)]
        return items

    def add_view(self, items: tuple[Any, ...], make: Callable[..., Any], *sources: Any) -> None:
        """`items` came from `make(*sources)`, which in Python would follow their changes."""
        self._views[id(items)] = items, make, sources

    def follow_changes(self, items: Any) -> Any:
        """What a list or a view, such as `enumerate(rows)` or `d.items()`, now holds."""
        if id(items) not in self._views:
            return self.latest(items)
        _, make, sources = self._views[id(items)]
        return tuple(make(*map(self.follow_changes, sources)))

    def is_from_before(self, value: Any) -> bool:
        """Whether it may still change, and was made outside the regions that have ended."""
        return self._is_mutable(value) and self._made[id(value)][1].is_open

    def is_made_within(self, value: Any, op: int) -> bool:
        return id(value) in self._made and self._made[id(value)][1].is_within(op)

    def has_made_within(self, op: int) -> bool:
        """Regions nest, so that is so if it is so of the latest."""
        return bool(self._made) and next(reversed(self._made.values()))[1].is_within(op)

    def is_made_here(self, value: Any) -> bool:
        return id(value) in self._made and self._made[id(value)][1] is self._region

    def _is_mutable(self, value: Any) -> bool:
        return id(value) in self._made and id(value) not in self._sealed

    def require_mutable(self, value: Any) -> None:
        if self._is_mutable(value):
            return
        copy = "dict" if isinstance(value, dict) else "list"
        copy = copy if isinstance(value, (dict, tuple)) else "dataclasses.replace"
        origin = (
            "is one of several that a run-time branch or loop chooses from"
            if id(value) in self._made
            else "comes from outside the function, where the change would not be seen"
        )
        raise TileTypeError(
            f"{describe(value)} cannot be changed, as it {origin}. Change a copy from {copy}(...), "
            "or update an array that it holds in place, as in w -= g or w[...] = g"
        )

    def write(self, record: Any, contents: dict[Any, Any]) -> None:
        name, region = f"#{id(record)}", self._region
        while region.parent and region is not self._made[id(record)][1]:
            self._records[name] = record
            region.undo.setdefault(name, contents_of(record))
            region = region.parent
        set_contents(record, contents)
        self.change_count += 1

    # ---- Control flow ----

    def follow(self, operation: str, arguments: tuple[Any, ...], result: Any) -> None:
        """Call it for each operation that has been built."""
        if operation == "enter":
            self._region = _Region(arguments[0], self._region)
        elif operation in ("leave", "close_combine"):
            self._leave()
        elif operation in ("yield", "next") and self._records:
            region = self._region
            while region.parent and region.op != arguments[0]:
                region = region.parent
            self._at_exit[result] = self.current(region.undo)

    def _leave(self) -> None:
        region = self._region
        for name, contents in region.undo.items():
            set_contents(self._records[name], contents)
        region.is_open, self._region = False, region.parent or region

    def current(self, names: Any) -> Variables:
        return {name: contents_of(self._records[name]) for name in names if name in self._records}

    def at_exit(self, exit: int) -> Variables:
        """The contents there of each record that has changed since the exit's target began."""
        return self._at_exit.get(exit, {})

    def take_contents(self, variables: Variables) -> Variables:
        """Writes those that are records' contents, and gives the others."""
        for name in variables.keys() & self._records.keys():
            record, contents = self._records[name], variables[name]
            self.require_mutable(record)
            if type(contents) is not LocalDict:
                raise TileTypeError(contents.reason.replace(f"'{name}'", "a dict or a dataclass"))
            self.write(record, contents)
        return {name: value for name, value in variables.items() if name not in self._records}
