"""Expressions: a function for each kind of node gives its value."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import TileSyntaxError, TileTypeError
from .._language.directives import static_assert, static_eval
from .._language.dtypes import bool_
from .._language.tiles import Tile
from .._numpy import frontend as numpy_frontend
from . import formatting, operators, static
from .calls import make_closure
from .joins import join_values
from .operators import truth
from .scopes import Path, Scope, target_names
from .values import OPERANDS, checked_tuple, describe

if TYPE_CHECKING:
    from .translator import Translator


def _constant(translator: Translator, node: ast.Constant) -> Any:
    if isinstance(node.value, (bytes, complex)):
        translator.locate(node)
        raise TileTypeError(f"kernels have no values of type {type(node.value).__name__}")
    return node.value


def _captured(translator: Translator, value: Any) -> Any:
    """To a tensor function, a small NumPy array from outside is a constant."""
    if type(value) is not np.ndarray or not translator.is_tensor:
        return value
    return numpy_frontend.captured(value, translator.host.observe)


def _name(translator: Translator, node: ast.Name) -> Any:
    translator.frame.node = node
    value, is_outside = translator.look_up(node.id)
    return _captured(translator, translator.host.convert(value)) if is_outside else value


def _attribute(translator: Translator, node: ast.Attribute) -> Any:
    owner = translator.evaluate(node.value)
    translator.locate(node)
    return _captured(translator, translator.attribute(owner, node.attr))


def _subscript(translator: Translator, node: ast.Subscript) -> Any:
    container, index = translator.evaluate(node.value), translator.evaluate(node.slice)
    translator.locate(node)
    item = _captured(translator, translator.subscript(container, index))
    is_sublist = isinstance(index, slice) and translator.host.is_list(container)
    return translator.host.as_list(item) if is_sublist else item


def _slice(translator: Translator, node: ast.Slice) -> slice:
    parts = (node.lower, node.upper, node.step)
    return slice(*[part and translator.evaluate(part) for part in parts])


def _items(translator: Translator, nodes: list[ast.expr]) -> tuple[Any, ...]:
    items = []
    for node in nodes:
        if not isinstance(node, ast.Starred):
            items.append(translator.evaluate(node))
            continue
        spread = static.unstacked(translator.evaluate(node.value))
        spread = translator.host.keys(spread) if isinstance(spread, dict) else spread
        if not isinstance(spread, tuple):
            translator.locate(node)
            raise TileTypeError(f"`*` takes a tuple, but this is {describe(spread)}")
        items += spread
        checked_tuple(tuple(items))
    return tuple(items)


def _tuple(translator: Translator, node: ast.Tuple | ast.List) -> tuple[Any, ...]:
    items = _items(translator, node.elts)
    translator.frame.node = node
    checked_tuple(items)
    return translator.host.as_list(items) if isinstance(node, ast.List) else items


def _unary(translator: Translator, node: ast.UnaryOp) -> Any:
    is_test = isinstance(node.op, ast.Not)
    operand = (
        evaluate_test(translator, node.operand) if is_test else translator.evaluate(node.operand)
    )
    translator.locate(node)
    return operators.apply_unary(translator, type(node.op), operand)


def _binary(translator: Translator, node: ast.BinOp) -> Any:
    # A long sum nests to the left, so that side is walked without recursion.
    chain = [node]
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    value = translator.evaluate(chain[-1].left)
    for link in reversed(chain):
        right = translator.evaluate(link.right)
        translator.locate(link)
        value = operators.apply_binary(translator, type(link.op), value, right)
        translator.name(value, link)
    return value


# ---- Expressions that branch ----


def _choose(
    translator: Translator, node: ast.expr, condition: Tile, *arms: tuple[int, Callable[[], Any]]
) -> Any:
    """Evaluate each arm, in the order given, in the region of an `if` that it names."""
    emit = translator.emit
    op = emit("open_if", condition)
    paths = []
    for region, evaluate in arms:
        emit("enter", op, region)
        value = evaluate()
        paths.append(Path(emit("yield", op), value))
        emit("leave")
    translator.locate(node)
    return join_values(op, paths, "the value of this expression")


def _conditional(translator: Translator, node: ast.IfExp) -> Any:
    value = evaluate_test(translator, node.test)
    translator.locate(node.test)
    condition = truth(value)
    if isinstance(condition, bool):
        return translator.evaluate(node.body if condition else node.orelse)
    arms = [functools.partial(translator.evaluate, arm) for arm in (node.body, node.orelse)]
    return _choose(translator, node, condition, *enumerate(arms))


def _short_circuit(
    translator: Translator, node: ast.expr, left: Any, deciding: bool, rest: Callable[[], Any]
) -> Any:
    """`left or rest()` if `deciding` is true, and `left and rest()` if it is false.

    Numbers give a bool, as in cuTile. It has no `None or 4`, so that keeps Python's meaning.
    """

    def truth_here(value: Any) -> bool | Tile:
        translator.locate(node)
        return truth(value)

    condition = truth_here(left)
    if isinstance(condition, bool):
        value = left if condition is deciding else rest()
        are_numbers = isinstance(left, OPERANDS) and isinstance(value, OPERANDS)
        return truth_here(value) if are_numbers else value
    arms = (int(deciding), lambda: truth_here(rest())), (int(not deciding), lambda: deciding)
    return _choose(translator, node, condition, *arms)


def _is_number(value: Any) -> bool:
    return isinstance(value, OPERANDS) and bool_ not in (type(value), getattr(value, "dtype", 0))


def evaluate_test(translator: Translator, node: ast.expr) -> Any:
    """An expression of which only the truth matters."""
    if isinstance(node, ast.BoolOp):
        return _boolean(translator, node, is_test=True)
    return translator.evaluate(node)


def _boolean(
    translator: Translator, node: ast.BoolOp, first: int = 0, *, is_test: bool = False
) -> Any:
    operand = node.values[first]
    value = evaluate_test(translator, operand) if is_test else translator.evaluate(operand)
    is_last = first + 1 == len(node.values)
    if not is_test and _is_number(value) and (is_last or isinstance(node.op, ast.Or)):
        translator.locate(node)
        translator.note_difference(
            "on numbers, `and` and `or` give a bool here, where Python's give one of the numbers. "
            "For that, write `a if a else b`; for the bool, compare each with 0"
        )
    if is_last:
        return value
    rest = functools.partial(_boolean, translator, node, first + 1, is_test=is_test)
    return _short_circuit(translator, node, value, isinstance(node.op, ast.Or), rest)


def _compare_from(translator: Translator, node: ast.Compare, left: Any, first: int) -> Any:
    right = translator.evaluate(node.comparators[first])
    translator.locate(node)
    result = operators.compare(translator, type(node.ops[first]), left, right)
    if first + 1 == len(node.ops):
        return result
    rest = functools.partial(_compare_from, translator, node, right, first + 1)
    return _short_circuit(translator, node, result, False, rest)


def _compare(translator: Translator, node: ast.Compare) -> Any:
    return _compare_from(translator, node, translator.evaluate(node.left), 0)


# ---- Comprehensions ----


def _passes(translator: Translator, test: ast.expr) -> bool:
    value = evaluate_test(translator, test)
    translator.locate(test)
    condition = truth(value)
    if not isinstance(condition, bool):
        raise TileTypeError("the `if` of a comprehension must be known at compile time")
    return condition


def _iterations(
    translator: Translator, clauses: list[ast.comprehension], items: tuple[Any, ...]
) -> Iterator[None]:
    """Bind the variables for each element in turn. `items` are those of the first clause."""
    clause, *inner = clauses
    for item in items:
        translator.count_steps(1)
        translator.assign(clause.target, item)
        if not all(_passes(translator, test) for test in clause.ifs):
            continue
        if inner:
            yield from _iterations(
                translator, inner, static.unrolled_items(translator, inner[0].iter)
            )
        else:
            yield


def comprehend(
    translator: Translator, clauses: list[ast.comprehension], element: Callable[[], Any]
) -> list[Any]:
    """What `element` gives on each iteration, in a scope of the comprehension's own."""
    frame = translator.frame
    items = static.unrolled_items(translator, clauses[0].iter)
    outer = frame.scope
    frame.scope = Scope(outer, {name for one in clauses for name in target_names(one.target)})
    elements = [element() for _ in _iterations(translator, clauses, items)]
    frame.scope.has_ended = True
    frame.scope = outer
    return elements


def _comprehension(translator: Translator, node: ast.ListComp | ast.GeneratorExp) -> Any:
    elements = comprehend(translator, node.generators, lambda: translator.evaluate(node.elt))
    return translator.host.as_list(checked_tuple(tuple(elements)))


# ---- Calls ----


def _keywords(translator: Translator, nodes: list[ast.keyword]) -> dict[str, Any]:
    keywords: dict[str, Any] = {}
    for node in nodes:
        value = translator.evaluate(node.value)
        if node.arg is None and not isinstance(value, dict):
            translator.locate(node.value)
            raise TileTypeError(f"`**` takes a dict, but this is {describe(value)}")
        given = translator.host.as_dict(value) if node.arg is None else {node.arg: value}
        if repeated := keywords.keys() & given.keys():
            translator.locate(node.value)
            raise TileTypeError(f"the argument '{repeated.pop()}' is given twice")
        keywords.update(given)
    return keywords


def _call(translator: Translator, node: ast.Call) -> Any:
    function = translator.evaluate(node.func)
    is_static = function is static_eval or function is static_assert
    if is_static and static.is_called_by_name(translator, node):
        return (static.evaluate if function is static_eval else static.check)(translator, node)
    if len(node.args) == 1 and isinstance(node.args[0], ast.GeneratorExp):
        arguments = (_comprehension(translator, node.args[0]),)
    else:
        arguments = _items(translator, node.args)
    keywords = _keywords(translator, node.keywords) if node.keywords else {}
    translator.locate(node)
    return translator.call(function, arguments, keywords)


def _yield(translator: Translator, node: ast.Yield) -> Any:
    translator.locate(node)
    if translator.frame.is_generator:
        raise TileTypeError(
            "a context manager has one `yield` statement, outside every branch and loop"
        )
    raise TileSyntaxError("`yield` is only for functions decorated with contextlib.contextmanager")


EXPRESSIONS: dict[type[ast.AST], Callable[[Translator, Any], Any]] = {
    ast.Constant: _constant,
    ast.Name: _name,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.Tuple: _tuple,
    ast.List: _tuple,
    ast.UnaryOp: _unary,
    ast.BinOp: _binary,
    ast.IfExp: _conditional,
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    ast.ListComp: _comprehension,
    ast.Call: _call,
    ast.Lambda: make_closure,
    ast.JoinedStr: formatting.f_string,
    ast.Yield: _yield,
}
