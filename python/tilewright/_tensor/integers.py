"""Integer arguments that a tensor function uses as extents, as axes, or to index a tuple.

An int or a bool is a run-time scalar if the function compiles that way. Otherwise it is a dim, so
one compile still serves every value. Failing that it is a constant, compiled for each value:

    x * n                   a scalar
    tw.arange(n)            a dim
    x.reshape((n, -1))      a constant

The roles are found by translating again, so every operation takes such arguments without knowing
of them. The program keeps a guard for each integer that is not a scalar.
"""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable, Iterator
from enum import Enum, auto

from .._arguments import (
    Argument,
    ConstantArgument,
    Parameters,
    RecordArgument,
    ScalarArgument,
    Slot,
    Translation,
    TupleArgument,
)
from .._core import Dim
from .._errors import TileError, warn_once
from .results import Results

_INT32_MAX = 2**31 - 1
_MOST_QUIET_VALUES = 8


class Role(Enum):
    SCALAR = auto()
    DIM = auto()
    CONSTANT = auto()


# The values that each function has been compiled for, by the argument's name.
_SEEN: weakref.WeakKeyDictionary[object, dict[str, set[int]]] = weakref.WeakKeyDictionary()


def _unannotated_scalars(arguments: tuple[Argument, ...]) -> Iterator[ScalarArgument]:
    for argument in arguments:
        if isinstance(argument, (TupleArgument, RecordArgument)):
            yield from _unannotated_scalars(argument.items)
        elif isinstance(argument, ScalarArgument) and not argument.is_annotated:
            yield argument


class _Integers:
    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        slots, numbers = parameters.slots, dict(parameters.numbers)
        self.values = {
            slot: (bool if slots[slot].dtype == "bool_" else int)(numbers[slot])
            for slot, *_ in _unannotated_scalars(parameters.arguments)
            if slots[slot].dtype in ("int32", "bool_")
        }

    def groups(self) -> list[list[int]]:
        """Those that take one role together, as `layers[0].heads` and `layers[1].heads` do."""
        by_name: dict[str, list[int]] = {}
        for slot in self.values:
            name = re.sub(r"\d+(?=.*[.\[])", "", self._parameters.slots[slot].name)
            by_name.setdefault(name, []).append(slot)
        return list(by_name.values())

    def can_be_dim(self, slot: int) -> bool:
        return type(self.values[slot]) is int and self.values[slot] >= 0

    def _dim(self, slot: int) -> Dim:
        taken = {str(each.dim) for each in self._parameters.slots if each.dim is not None}
        name = self._parameters.slots[slot].name
        is_free = name.isidentifier() and name not in taken
        plain = re.sub(r"\W+", "_", name).rstrip("_")
        return Dim(name if is_free else f"{plain}_{slot}", 0, _INT32_MAX)

    def with_roles(self, roles: dict[int, Role]) -> Parameters:
        dims = {slot: self._dim(slot) for slot, role in roles.items() if role is Role.DIM}

        def cast(argument: Argument) -> Argument:
            if isinstance(argument, (TupleArgument, RecordArgument)):
                return argument._replace(items=tuple(map(cast, argument.items)))
            if not isinstance(argument, ScalarArgument):
                return argument
            if roles.get(argument.slot) is Role.CONSTANT:
                return ConstantArgument(self.values[argument.slot])
            return argument._replace(dim=dims.get(argument.slot))

        added = [Slot(str(dim), "index", low=0, high=_INT32_MAX, dim=dim) for dim in dims.values()]
        return self._parameters._replace(
            arguments=tuple(map(cast, self._parameters.arguments)),
            slots=(*self._parameters.slots, *added),
        )

    def guards(self, roles: dict[int, Role]) -> tuple[tuple[int, int | None], ...]:
        return tuple(
            (slot, None if role is Role.DIM else self.values[slot])
            for slot, role in roles.items()
            if role is not Role.SCALAR
        )


def _note_constant(function: object, name: str, value: int, refusal: TileError) -> None:
    seen = _SEEN.setdefault(function, {}).setdefault(name, set())
    if len(seen) < _MOST_QUIET_VALUES or value in seen:
        seen.add(value)
        return
    warn_once(
        function,
        f"this line needs the value of '{name}' at compile time, so the function is compiled again "
        f"for each, which is more than {_MOST_QUIET_VALUES} so far. If that is meant, annotate it "
        f"with tw.Constant[int]. As a run-time value: {refusal.message}",
        refusal._span,
    )


def translate_with_integers(
    function: object, parameters: Parameters, translate: Callable[[Parameters], Translation]
) -> Translation:
    integers = _Integers(parameters)
    try:
        return translate(parameters)
    except TileError:
        if not integers.values:
            raise
    roles = dict.fromkeys(integers.values, Role.CONSTANT)
    translation = translate(integers.with_roles(roles))
    for group in integers.groups():
        may_be_dims = all(map(integers.can_be_dim, group))
        for role in (Role.SCALAR, Role.DIM)[: 1 + may_be_dims]:
            weaker = roles | dict.fromkeys(group, role)
            try:
                translation, roles = translate(integers.with_roles(weaker)), weaker
                break
            except TileError as error:
                refusal = error
        else:
            name = parameters.slots[group[0]].name
            _note_constant(function, name, integers.values[group[0]], refusal)
    assert isinstance(translation.results, Results)
    results = translation.results._replace(integer_guards=integers.guards(roles))
    return translation._replace(results=results)
