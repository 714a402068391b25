"""SSA construction at joins: which parts of a variable become block arguments (phi nodes).

The values that reach a join are unified into a `JoinType`: a tree, like a pytree in JAX, whose
leaves are either compile-time constants or carried by the IR.

    if c: p = (x, 4)          p: Structure(Carried, Fixed(4))
    else: p = (y, 4)          %p0 = if %c { yield %x } else { yield %y }

It flattens each path's value into the operands of that path's exit, and unflattens the results of
the op into the variable's new value.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import MethodType
from typing import Any, NamedTuple

from .._errors import TileTypeError
from .._host.structures import with_fields
from .._language.arrays import Composite
from .._language.compiler import emit, interpreter
from .._language.dtypes import float64, index
from .._language.tiles import Tile
from .._tensor.numpy_code import is_numpy_code
from .._tensor.python_numbers import is_weak_float, mark_as_numpys, mark_as_pythons, python_type
from .scopes import Closure, LocalDict, Path, Scope, Unusable, Variables
from .values import (
    OPERANDS,
    count_steps,
    current_heap,
    current_host,
    describe,
    fields_of,
    is_dataclass,
    owned,
)


class ConflictError(Exception):
    """Two values, its arguments, cannot be joined."""

    def explain(self, subject: str) -> str:
        first, second = self.args
        return (
            f"{subject} depends on the path taken: it is {describe(first)} on one and "
            f"{describe(second)} on another; make them agree in dtype, shape and constants"
        )


class TreeNode(NamedTuple):
    """One level of a container. Two can be joined child by child if their keys are equal."""

    key: object
    children: Sequence[Any]
    assemble: Callable[[Sequence[Any]], Any]


def tree_node(value: Any) -> TreeNode | None:
    kind = type(value)
    if isinstance(value, tuple):
        return _tuple_node(value)
    if isinstance(value, Composite):
        fixed = [getattr(value, name) for name in value._FIXED]
        carried = [getattr(value, name) for name in value._CARRIED]
        return TreeNode((kind, fixed), carried, lambda children: kind(*children, *fixed))
    if kind is LocalDict:
        return _fields_node(kind, value, lambda fields: owned(LocalDict(fields)))
    if is_dataclass(kind):
        return _fields_node(kind, fields_of(value), lambda fields: owned(with_fields(kind, fields)))
    if kind is MethodType:
        function = value.__func__
        return TreeNode(
            function, [value.__self__], lambda children: MethodType(function, children[0])
        )
    return _closure_node(value) if kind is Closure else None


def _tuple_node(items: tuple[Any, ...]) -> TreeNode:
    kind, host = type(items), current_host()
    if host and host.is_list(items):
        return TreeNode((tuple, len(items)), items, lambda children: host.as_list(tuple(children)))
    return TreeNode((kind, len(items)), items, lambda children: tuple.__new__(kind, children))


def _fields_node(kind: type, fields: Variables, make: Callable[[Variables], Any]) -> TreeNode:
    """Dicts with the same keys in different orders can be joined."""
    order = dict.fromkeys(fields)
    names = sorted(order, key=str) if kind is LocalDict else list(order)
    return TreeNode(
        (kind, names),
        [fields[name] for name in names],
        lambda children: make(order | dict(zip(names, children, strict=True))),
    )


def _captures(closure: Closure) -> tuple[Variables, dict[str, Closure]]:
    """The free variables of a closure whose defining call has returned.

    Functions that were defined in the same scope are listed apart, as they may be recursive.
    """
    values: Variables = {}
    siblings: dict[str, Closure] = {}
    pending = [closure]
    while pending:
        for name in (node.id for node in ast.walk(pending.pop().node) if type(node) is ast.Name):
            owner = closure.scope.owner_of(name)
            if not isinstance(owner, Scope) or not owner.has_ended or name not in owner.variables:
                continue
            value = owner.variables[name]
            if type(value) is not Closure or value.scope is not closure.scope or value.defaults:
                values[name] = value
            elif name not in siblings:
                siblings[name] = value
                pending.append(value)
    return values, siblings


def _closure_node(closure: Closure) -> TreeNode:
    values, siblings = _captures(closure)
    live: Any = closure.scope
    while isinstance(live, Scope) and live.has_ended:
        live = live.parent

    def assemble(children: Sequence[Any]) -> Closure:
        scope = Scope(live, {*values, *siblings})
        scope.has_ended = True
        scope.variables.update(children[0])
        for name, sibling in siblings.items():
            scope.variables[name] = Closure(sibling.node, scope, {}, sibling.file)
        return Closure(closure.node, scope, children[1], closure.file)

    key = (closure.node, live, [sibling.node for sibling in siblings.values()])
    return TreeNode(key, [LocalDict(values), LocalDict(closure.defaults)], assemble)


def tiles_in(value: Any) -> Iterator[Tile]:
    if isinstance(value, Tile):
        yield value
    elif type(value) is not Closure and (node := tree_node(value)):
        for part in node.children:
            yield from tiles_in(part)


# ---- Join types ----


def _is_same(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, Tile):
        return bool(first._identity == second._identity)
    if isinstance(first, float):
        return bool(first.hex() == second.hex())
    return first is second or (isinstance(first, (*OPERANDS, str, slice)) and first == second)


class Fixed:
    def __init__(self, value: Any) -> None:
        self.value = value

    def flatten(self, value: Any, tiles: list[Tile]) -> None:
        if not _is_same(self.value, value):
            raise ConflictError(self.value, value)

    def unflatten(self, tiles: Iterator[Tile]) -> Any:
        return self.value


class Carried:
    def __init__(self, values: Sequence[Any]) -> None:
        # An index absorbs integer scalars here as it does in arithmetic.
        typed = [value for value in values if not _adapts(value)] or values
        self.tile = max(map(_as_tile, typed), key=lambda tile: tile.dtype is index)
        self.is_pythons = all(map(python_type, values))
        for value in values:
            self.flatten(value, [])

    def flatten(self, value: Any, tiles: list[Tile]) -> None:
        if self.is_pythons and not python_type(value) and is_numpy_code():
            raise ConflictError(self.tile, value)  # so a loop is built again, for NumPy's scalar
        if _adapts(value):
            value = emit("number_like", value, self.tile)
        tile = _as_tile(value) if isinstance(value, OPERANDS) else None
        if tile is not None and self.tile.dtype is index:
            tile = emit("join_as_index", tile)
        if tile is None or tile._type != self.tile._type:
            raise ConflictError(self.tile, value if tile is None else tile)
        tiles.append(tile)

    def unflatten(self, tiles: Iterator[Tile]) -> Any:
        tile = next(tiles)
        if bool(python_type(tile)) == self.is_pythons or not is_numpy_code():
            return tile
        return mark_as_pythons(tile) if self.is_pythons else mark_as_numpys(tile)


def _adapts(value: Any) -> bool:
    """In a tensor function, a Python number takes the type of what it is joined with."""
    is_number = type(value) in (int, float) or is_weak_float(value)
    return is_number and interpreter("").has_weak_floats


class CarriedWeakFloat:
    """In a tensor function, Python floats keep all their bits. See `_tensor.weak_floats`."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def flatten(self, value: Any, tiles: list[Tile]) -> None:
        if not (isinstance(value, float) or type(value) is int or is_weak_float(value)):
            raise ConflictError(self.model, value)
        tiles.append(value._wide if is_weak_float(value) else emit("scalar", value, float64))

    def unflatten(self, tiles: Iterator[Tile]) -> Any:
        return emit("weaken", next(tiles))


class Structure:
    def __init__(self, model: Any, node: TreeNode, children: list[JoinType]) -> None:
        self.model, self.node, self.children = model, node, children

    def flatten(self, value: Any, tiles: list[Tile]) -> None:
        node = tree_node(value)
        if node is None or node.key != self.node.key:
            raise ConflictError(self.model, value)
        for join_type, part in zip(self.children, node.children, strict=True):
            join_type.flatten(part, tiles)

    def unflatten(self, tiles: Iterator[Tile]) -> Any:
        joined = self.node.assemble([join_type.unflatten(tiles) for join_type in self.children])
        current_heap().seal(joined)
        return joined


JoinType = Fixed | Carried | CarriedWeakFloat | Structure


def _as_tile(value: Any) -> Tile:
    tile: Tile = value if isinstance(value, Tile) else emit("typed", value)
    return tile


def unify(values: Sequence[Any], *, carry_numbers: bool = False) -> JoinType:
    """The join type of `values`. With `carry_numbers`, as in a loop, equal numbers are carried."""
    first = values[0]
    node = tree_node(first)
    if node is None:
        odd = [value for value in values if not _is_same(first, value)]
        if isinstance(first, OPERANDS):
            is_hidden = isinstance(first, Tile) and not first._is_visible
            if (odd or carry_numbers or is_hidden) and all(isinstance(v, OPERANDS) for v in odd):
                others = [value for value in values if type(value) is not int]
                are_floats = others and all(
                    isinstance(x, float) or is_weak_float(x) for x in others
                )
                is_weak = are_floats and interpreter("").has_weak_floats
                return CarriedWeakFloat(first) if is_weak else Carried(values)
        if odd:
            raise ConflictError(first, odd[-1])
        return Fixed(first)
    heap = current_heap()
    if (
        heap.is_from_before(first)
        and all(value is first for value in values)
        and not isinstance(first, tuple)
    ):
        return Fixed(first)
    count_steps(len(values) * len(node.children))
    rows = []
    for value in values:
        heap.seal(value)
        other = tree_node(value)
        if other is None or other.key != node.key:
            raise ConflictError(first, value)
        rows.append(other.children)
    # A loop rarely changes an array's extents or strides, and carrying them would lose their facts.
    carry_numbers = carry_numbers and not isinstance(first, (Composite, Closure))
    # Nor does it change most of a model, whose sizes must stay constants.
    is_record = type(first) is not tuple
    carry_numbers = carry_numbers and not (is_record and interpreter("").has_weak_floats)
    try:
        children = [
            unify(column, carry_numbers=carry_numbers) for column in zip(*rows, strict=True)
        ]
    except ConflictError:
        if isinstance(first, Composite):
            raise ConflictError(first, values[-1]) from None
        raise
    return Structure(first, node, children)


def unify_variable(
    name: str, values: Sequence[Any], *, carry_numbers: bool = False
) -> JoinType | Unusable:
    for value in values:
        if type(value) is Unusable:
            return value
    try:
        return unify(values, carry_numbers=carry_numbers)
    except ConflictError as conflict:
        return Unusable(conflict.explain(f"'{name}'"), values=tuple(values))


def unassigned(name: str) -> Unusable:
    return Unusable(
        f"'{name}' is assigned on only some paths to here; assign it before the branch or loop"
    )


# ---- Joining ----

JoinTypes = dict[str, JoinType | Unusable]


def tiles_of(join_types: JoinTypes, variables: Variables) -> tuple[Tile, ...]:
    tiles: list[Tile] = []
    for name, join_type in join_types.items():
        if not isinstance(join_type, Unusable):
            join_type.flatten(variables[name], tiles)
    return tuple(tiles)


def variables_from(join_types: JoinTypes, tiles: Iterable[Tile]) -> Variables:
    remaining = iter(tiles)
    return {
        name: join_type if isinstance(join_type, Unusable) else join_type.unflatten(remaining)
        for name, join_type in join_types.items()
    }


def close_with(op: int, join_types: JoinTypes, paths: list[Path]) -> Variables:
    """The contents of the records that the paths change are joined too."""
    count_steps(len(paths) * (4 + len(join_types)))
    heap = current_heap()
    before = heap.current(name for path in paths for name in heap.at_exit(path.exit))
    payloads = [path.payload | before | heap.at_exit(path.exit) for path in paths]
    join_types = join_types | {
        name: unify_variable(name, [payload[name] for payload in payloads])
        for name in before
        if name not in join_types
    }
    for path, payload in zip(paths, payloads, strict=True):
        emit("carry", path.exit, tiles_of(join_types, payload))
    return heap.take_contents(variables_from(join_types, emit("close", op)))


def snapshot(value: Any, op: int) -> Any:
    """For a jump out of `op`. A record that was made inside may yet change on other paths."""
    node = None if type(value) is Closure or isinstance(value, Composite) else tree_node(value)
    host = current_host()
    if node is None or not host or host.is_given(value) or not host.heap.has_made_within(op):
        return value
    is_own = host.heap.is_made_within(value, op)
    if not is_own and host.heap.is_from_before(value):
        return value
    children = [snapshot(child, op) for child in node.children]
    is_same = all(new is old for new, old in zip(children, node.children, strict=True))
    return value if is_same and not is_own else node.assemble(children)


def join_variables(op: int, paths: list[Path], names: Iterable[str]) -> Variables:
    """Close `op`, and give what the variables `names` hold after it."""
    join_types: JoinTypes = {}
    for name in names:
        values = [path.payload[name] for path in paths if name in path.payload]
        if values:
            is_complete = len(values) == len(paths)
            join_types[name] = unify_variable(name, values) if is_complete else unassigned(name)
    return close_with(op, join_types, paths)


def join_values(op: int, paths: list[Path], subject: str) -> Any:
    """Close `op`, and give the value that its paths have."""
    try:
        join_type = unify([path.payload for path in paths]) if paths else Fixed(None)
    except ConflictError as conflict:
        raise TileTypeError(conflict.explain(subject)) from None
    named = [Path(path.exit, {subject: path.payload}) for path in paths]
    return close_with(op, {subject: join_type}, named)[subject]
