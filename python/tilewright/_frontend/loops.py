"""Loops.

A loop carries the variables that its body assigns and that had a value before it. Their join types
must be chosen before the body is seen. If the body then gives a variable another type, the loop is
thrown away and built again with a type that covers both, or with that variable unusable.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._errors import TileSyntaxError
from .._language.tiles import Tile
from . import contexts, static
from .calls import prepare_for_returns
from .joins import (
    ConflictError,
    JoinTypes,
    close_with,
    join_variables,
    tiles_of,
    unassigned,
    unify_variable,
    variables_from,
)
from .operators import truth
from .scopes import Loop, Path, effects_of
from .values import Range

if TYPE_CHECKING:
    from .translator import Translator


def _end_iteration(translator: Translator, loop: Loop, *, breaks: bool) -> None:
    exit = translator.emit("yield" if breaks else "next", loop.op)
    paths = loop.breaks if breaks else loop.continues
    paths.append(Path(exit, dict(translator.frame.scope.variables)))


def jump(translator: Translator, node: ast.Break | ast.Continue) -> bool:
    translator.locate(node)
    loop = translator.frame.loops[-1]
    if loop.op is None:
        raise TileSyntaxError("an unrolled loop cannot hold `break` or `continue`; use `if`")
    contexts.unwind(translator, loop.context_count)
    _end_iteration(translator, loop, breaks=isinstance(node, ast.Break))
    return False


def _mismatches(join_types: JoinTypes, paths: list[Path]) -> list[tuple[str, Any]]:
    found = []
    for name, join_type in join_types.items():
        for path in paths:
            try:
                tiles_of({name: join_type}, path.payload)
            except ConflictError:
                found.append((name, path.payload[name]))
    return found


def _references_among(translator: Translator, seen: dict[str, list[Any]]) -> set[str]:
    return {name for name, values in seen.items() if translator.is_reference(values[0])}


def _build(
    translator: Translator,
    node: ast.For | ast.While,
    bounds: tuple[Tile, ...],
    start_iteration: Callable[[Loop, tuple[Tile, ...]], bool],
) -> tuple[Loop, JoinTypes]:
    """Build the op and its body, and leave it to be closed. Only a `for` has `bounds`."""
    emit, frame, effects = translator.emit, translator.frame, effects_of(node)
    scope, is_for = frame.scope, bool(bounds)
    prepare_for_returns(translator, effects)
    before, return_count = scope.variables, len(frame.returns)
    seen = {name: [before[name]] for name in effects.assigned if name in before}
    while True:
        translator.count_steps(10 + 2 * len(seen))
        references = _references_among(translator, seen)
        join_types = {
            name: unify_variable(name, values, carry_numbers=name not in references)
            for name, values in seen.items()
        }
        op = emit("open_for" if is_for else "open_loop", bounds + tiles_of(join_types, before))
        arguments = emit("enter", op, 0)
        scope.variables = before | variables_from(join_types, arguments[is_for:])
        loop = Loop(op, is_for, len(frame.contexts))
        frame.loops.append(loop)
        translator.nesting += 1
        if start_iteration(loop, arguments) and translator.execute(node.body):
            _end_iteration(translator, loop, breaks=False)
        translator.nesting -= 1
        frame.loops.pop()
        emit("leave")
        translator.locate(node)
        scope.variables = before
        mismatches = _mismatches(join_types, loop.continues + (loop.breaks if is_for else []))
        if not mismatches and references == _references_among(translator, seen):
            return loop, join_types
        for name, value in mismatches:
            seen[name].append(value)
        emit("abandon", op)
        del frame.returns[return_count:]


def _refuse_else(translator: Translator, node: ast.For | ast.While) -> None:
    if node.orelse:
        translator.locate(node)
        raise TileSyntaxError("a loop cannot have an `else`; set a flag before `break` instead")


def _unroll(translator: Translator, node: ast.For, items: tuple[Any, ...]) -> bool:
    frame = translator.frame
    frame.loops.append(Loop(None, True, len(frame.contexts)))
    goes_on = True
    for item in items:
        translator.count_steps(1)
        translator.assign(node.target, item)
        if not (goes_on := translator.execute(node.body)):
            break
    frame.loops.pop()
    return goes_on


def run_for(translator: Translator, node: ast.For) -> bool:
    _refuse_else(translator, node)
    iterable = static.iterable_of(translator, node.iter)
    if not isinstance(iterable, Range):
        return _unroll(translator, node, iterable)

    def bind_counter(loop: Loop, arguments: tuple[Tile, ...]) -> bool:
        translator.assign(node.target, arguments[0])
        return True

    loop, join_types = _build(
        translator, node, translator.emit("range", *iterable.bounds), bind_counter
    )
    assert loop.op is not None
    local = {name: unassigned(name) for name in effects_of(node).assigned}
    scope = translator.frame.scope
    scope.variables = (
        scope.variables | local | close_with(loop.op, join_types, loop.continues + loop.breaks)
    )
    return True


def run_while(translator: Translator, node: ast.While) -> bool:
    _refuse_else(translator, node)
    emit = translator.emit

    def test(loop: Loop, arguments: tuple[Tile, ...]) -> bool:
        value = translator.evaluate(node.test)
        translator.locate(node.test)
        condition = truth(value)
        if condition is False:
            _end_iteration(translator, loop, breaks=True)
        elif condition is not True:
            op = emit("open_if", condition)
            emit("enter", op, 0)
            emit("yield", op)
            emit("leave")
            emit("enter", op, 1)
            _end_iteration(translator, loop, breaks=True)
            emit("leave")
            emit("close", op)
        return condition is not False

    translator.locate(node)
    return_count = len(translator.frame.returns)
    loop, join_types = _build(translator, node, (), test)
    assert loop.op is not None
    for path in loop.continues:
        emit("carry", path.exit, tiles_of(join_types, path.payload))
    if not loop.breaks and len(translator.frame.returns) == return_count:
        raise TileSyntaxError(
            "this loop never ends; give it a `break`, or a condition that changes"
        )
    scope = translator.frame.scope
    scope.variables = scope.variables | join_variables(
        loop.op, loop.breaks, effects_of(node).assigned
    )
    return bool(loop.breaks)
