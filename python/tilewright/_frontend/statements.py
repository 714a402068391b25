"""Statements: a function for each kind of node runs it, and says whether control goes on."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._errors import TileStaticAssertionError, TileSyntaxError, TileTypeError, TileValueError
from .._language.tiles import Tile
from . import contexts, debugging, loops, mutation, operators, static
from .calls import leave_function, make_closure, prepare_for_returns
from .expressions import evaluate_test
from .formatting import text_of
from .joins import join_variables, snapshot
from .scopes import Path, effects_of
from .values import describe

if TYPE_CHECKING:
    from .translator import Translator


def _unpack(targets: list[ast.expr], value: Any) -> list[Any]:
    if not isinstance(value, tuple):
        raise TileTypeError(f"only a tuple can be unpacked, but this is {describe(value)}")
    star = next((at for at, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    needed = len(targets) - (star is not None)
    if len(value) < needed or (star is None and len(value) > needed):
        raise TileValueError(f"{len(value)} values cannot be unpacked into {needed} variables")
    if star is None:
        return list(value)
    end = star + len(value) - needed
    return [*value[:star], value[star:end], *value[end:]]


def assign(translator: Translator, target: ast.expr, value: Any) -> None:
    if isinstance(target, ast.Name):
        translator.frame.scope.variables[target.id] = value
    elif isinstance(target, ast.Starred):
        is_list = translator.is_tensor
        assign(translator, target.value, translator.host.as_list(value) if is_list else value)
    elif isinstance(target, (ast.Tuple, ast.List)):
        translator.locate(target)
        for element, item in zip(
            target.elts, _unpack(target.elts, static.unstacked(value)), strict=True
        ):
            assign(translator, element, item)
    elif isinstance(target, ast.Subscript):
        container, index = translator.evaluate(target.value), translator.evaluate(target.slice)
        translator.locate(target)
        translator.assign_item(container, index, value)
    else:
        assert isinstance(target, ast.Attribute)
        owner = translator.evaluate(target.value)
        translator.locate(target)
        mutation.assign_attribute(translator, owner, target.attr, value)


def _assignment(translator: Translator, node: ast.Assign) -> bool:
    value = translator.evaluate(node.value)
    for target in node.targets:
        assign(translator, target, value)
    return True


def _annotated(translator: Translator, node: ast.AnnAssign) -> bool:
    if node.value:
        assign(translator, node.target, translator.evaluate(node.value))
    return True


def _combine(translator: Translator, node: ast.AugAssign, left: Any) -> Any:
    right = translator.evaluate(node.value)
    translator.locate(node)
    return operators.apply_in_place(translator, type(node.op), left, right)


def _augment_item(translator: Translator, node: ast.AugAssign, target: ast.Subscript) -> None:
    container, index = translator.evaluate(target.value), translator.evaluate(target.slice)
    translator.locate(target)
    left = translator.subscript(container, index)
    value = _combine(translator, node, left)
    translator.locate(target)
    translator.update_item(container, index, left, value)


def _in_place_method(translator: Translator, operator: ast.operator, left: Any) -> str | None:
    """For `+=` on a list and `|=` on a dict, which every other name for it must see."""
    if isinstance(left, dict) and isinstance(operator, ast.BitOr) and translator.is_tensor:
        return "update"
    is_own_list = isinstance(left, tuple) and translator.host.heap.is_made_here(left)
    return "extend" if is_own_list and isinstance(operator, ast.Add) else None


def _augmented(translator: Translator, node: ast.AugAssign) -> bool:
    if isinstance(node.target, ast.Subscript):
        _augment_item(translator, node, node.target)
        return True
    left = translator.evaluate(node.target)
    if method := _in_place_method(translator, node.op, left):
        right = translator.evaluate(node.value)
        translator.locate(node)
        translator.call(translator.attribute(left, method), (right,), {})
        return True
    value = translator.update(left, _combine(translator, node, left))
    if not translator.is_reference(left):
        assign(translator, node.target, value)
    return True


def _expression(translator: Translator, node: ast.Expr) -> bool:
    translator.evaluate(node.value)
    return True


def _definition(translator: Translator, node: ast.FunctionDef) -> bool:
    if node.decorator_list:
        translator.locate(node.decorator_list[0])
        raise TileSyntaxError("a function inside a kernel cannot be decorated; define it outside")
    translator.frame.scope.variables[node.name] = make_closure(translator, node)
    return True


def _assertion(translator: Translator, node: ast.Assert) -> bool:
    value = evaluate_test(translator, node.test)
    translator.locate(node)
    if not (isinstance(value, Tile) and value.shape):
        value = operators.truth(value)
    if value is True:
        return True

    def message() -> Any:
        given = translator.evaluate(node.msg) if node.msg else ast.unparse(node.test)
        translator.locate(node)
        return given

    # A plain `assert False` marks a path that must not be taken, which only the launch can tell.
    if value is False and not isinstance(node.test, ast.Constant):
        text = debugging.outline(text_of(translator, message(), is_repr=False))
        raise TileStaticAssertionError(f"this assertion is false at compile time: {text}")
    if node.msg is None or isinstance(node.msg, ast.Constant):
        translator.emit("assert_", value, str(message()))
    else:
        debugging.emit_assertion(translator, value, message)
    return True


def _raise(translator: Translator, node: ast.Raise) -> bool:
    """In a tensor function, a check that fails: when it compiles, unless a branch decides later."""
    translator.locate(node)
    if not translator.is_tensor or node.exc is None:
        raise TileSyntaxError("kernels do not support `raise`; use tw.static_assert or tw.assert_")
    is_call = isinstance(node.exc, ast.Call) and node.exc.args
    message = node.exc.args[0] if is_call else ast.Constant(ast.unparse(node.exc))  # type: ignore[attr-defined]
    is_certain = not translator.nesting and not translator.frame.returns
    failing = ast.UnaryOp(ast.Not(), ast.Constant(True)) if is_certain else ast.Constant(False)
    check = ast.copy_location(ast.Assert(failing, message), node)
    return _assertion(translator, ast.fix_missing_locations(check))


def _branch(translator: Translator, node: ast.If) -> bool:
    value = evaluate_test(translator, node.test)
    translator.locate(node.test)
    condition = operators.truth(value)
    if isinstance(condition, bool):
        return translator.execute(node.body if condition else node.orelse)

    emit, scope, effects = translator.emit, translator.frame.scope, effects_of(node)
    prepare_for_returns(translator, effects)
    op = emit("open_if", condition)
    before, paths = scope.variables, []
    translator.nesting += 1
    for region, body in enumerate((node.body, node.orelse)):
        emit("enter", op, region)
        scope.variables = dict(before)
        if translator.execute(body):
            paths.append(Path(emit("yield", op), scope.variables))
        emit("leave")
    translator.nesting -= 1
    translator.locate(node.test)
    scope.variables = before | join_variables(op, paths, effects.assigned)
    return bool(paths)


def _return(translator: Translator, node: ast.Return) -> bool:
    value = translator.evaluate(node.value) if node.value else None
    translator.locate(node)
    frame = translator.frame
    if any(loop.is_for for loop in frame.loops):
        raise TileSyntaxError("a `for` loop cannot hold a `return`; use `break`, or a `while` loop")
    if frame.is_generator:
        raise TileSyntaxError("a context manager cannot hold a `return`")
    if not translator.takes_result() and value is not None:
        raise TileTypeError("a kernel returns nothing; store its results in an array")
    contexts.unwind(translator, 0)
    leave_function(
        translator, value if frame.return_op is None else snapshot(value, frame.return_op)
    )
    return False


STATEMENTS: dict[type[ast.AST], Callable[[Translator, Any], bool]] = {
    ast.Assign: _assignment,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Expr: _expression,
    ast.FunctionDef: _definition,
    ast.Assert: _assertion,
    ast.Raise: _raise,
    ast.If: _branch,
    ast.For: loops.run_for,
    ast.While: loops.run_while,
    ast.Break: loops.jump,
    ast.Continue: loops.jump,
    ast.With: contexts.run_with,
    ast.Return: _return,
    ast.Pass: lambda translator, node: True,
}
