"""Operators and subscripts, applied to evaluated operands."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .._arguments import UNBOUND
from .._errors import TileTypeError
from .._language.arrays import Array, Composite
from .._language.compiler import emit, interpreter
from .._language.dtypes import DType
from .._language.literals import untyped
from .._language.tiles import Tile, binary, spelled_dtype, unary
from .._numpy import frontend as numpy_frontend
from .._tensor.masks import Masked, elementwise
from .._tensor.python_numbers import python_type
from .formatting import Formatted, join_text, percent
from .parameters import ArrayList
from .scopes import LocalDict
from .values import (
    OPERANDS,
    check_fits,
    check_length,
    checked_key,
    checked_tuple,
    describe,
    fields_of,
    is_dataclass,
    is_immutable,
    observe,
)
from .watching import class_attribute, is_ours

if TYPE_CHECKING:
    from .translator import Translator

# For each operator: the function of the language, its symbol, and Python's special method.
OPERATORS: dict[type[ast.AST], tuple[str, str, str]] = {
    ast.Add: ("add", "+", "add"),
    ast.Sub: ("sub", "-", "sub"),
    ast.Mult: ("mul", "*", "mul"),
    ast.Div: ("truediv", "/", "truediv"),
    ast.FloorDiv: ("floordiv", "//", "floordiv"),
    ast.Mod: ("mod", "%", "mod"),
    ast.Pow: ("pow", "**", "pow"),
    ast.MatMult: ("matmul", "@", "matmul"),
    ast.BitAnd: ("bitwise_and", "&", "and"),
    ast.BitOr: ("bitwise_or", "|", "or"),
    ast.BitXor: ("bitwise_xor", "^", "xor"),
    ast.LShift: ("bitwise_lshift", "<<", "lshift"),
    ast.RShift: ("bitwise_rshift", ">>", "rshift"),
    ast.Eq: ("equal", "==", "eq"),
    ast.NotEq: ("not_equal", "!=", "ne"),
    ast.Lt: ("less", "<", "lt"),
    ast.LtE: ("less_equal", "<=", "le"),
    ast.Gt: ("greater", ">", "gt"),
    ast.GtE: ("greater_equal", ">=", "ge"),
    ast.USub: ("negative", "-", "neg"),
    ast.UAdd: ("positive", "+", "pos"),
    ast.Invert: ("bitwise_not", "~", "invert"),
}


# The method that Python tries on the right operand of a comparison.
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def user_method(translator: Translator, owner: Any, name: str) -> MethodType | None:
    """A special method that the user wrote in Python, which can be inlined."""
    method = class_attribute(type(owner), name)
    if translator.is_tensor and getattr(method, "_is_method", False):  # it is under @tw.jit
        return MethodType(translator.host.attribute(type(owner), name), owner)
    if type(method) is not FunctionType or method.__code__.co_filename.startswith("<string"):
        return None
    if is_ours(method.__globals__) or method.__globals__.get("__name__") in ("enum", "dataclasses"):
        return None
    return MethodType(translator.host.attribute(type(owner), name), owner)


# ---- Truth ----


def truth(value: Any) -> bool | Tile:
    """A Python bool if that is known at compile time, and otherwise a bool scalar."""
    if isinstance(value, (int, float)):
        return bool(value)
    if isinstance(value, OPERANDS):
        scalar: bool | Tile = untyped(emit("truth", value))
        return scalar
    if isinstance(value, (Composite, Formatted)) or hasattr(type(value), "__dlpack__"):
        raise TileTypeError(f"a condition must be a scalar, but this is {describe(value)}")
    check_fits(value)
    if is_dataclass(type(value)):
        translator = cast("Translator", interpreter(""))
        for name in ("__bool__", "__len__"):
            if method := user_method(translator, value, name):
                return truth(translator.call(method, (), {}))
    return bool(value) if is_immutable(value) else bool(observe(lambda: bool(value)))


def negate(value: Any) -> Any:
    return unary("bitwise_not", truth(value))


def any_or_all(results: Iterable[bool | Tile], deciding: bool) -> Any:
    """`any` if `deciding` is true, and `all` if it is false. It builds no branch."""
    combined: Any = not deciding
    for result in results:
        if result is deciding:
            return deciding
        if isinstance(result, Tile):
            name = "bitwise_or" if deciding else "bitwise_and"
            combined = binary(name, combined, result) if isinstance(combined, Tile) else result
    return combined


# ---- Arithmetic and comparison ----


def _refuse_operands(symbol: str, *operands: Any) -> TileTypeError:
    words = " and ".join(map(describe, operands))
    has_array = any(isinstance(operand, Array) for operand in operands)
    advice = "; load a tile from the array with tw.load" if has_array else ""
    return TileTypeError(f"`{symbol}` does not take {words}{advice}")


def apply_unary(translator: Translator, kind: type[ast.AST], operand: Any) -> Any:
    if kind is ast.Not:
        return negate(operand)
    name, symbol, special = OPERATORS[kind]
    if kind is ast.Invert and python_type(operand) is bool:
        translator.note_difference(
            "`~` of a Python bool is its opposite here, where Python's gives -1 or -2. Write `not`"
        )
    if isinstance(operand, OPERANDS):
        return unary(name, operand)
    if isinstance(operand, Masked):
        return elementwise(functools.partial(unary, name), operand)
    if method := user_method(translator, operand, f"__{special}__"):
        return translator.call(method, (), {})
    raise _refuse_operands(symbol, operand)


def _on_sequences(kind: type[ast.AST], left: Any, right: Any) -> Any:
    if (
        kind is ast.Add
        and isinstance(left, (str, Formatted))
        and isinstance(right, (str, Formatted))
    ):
        return join_text([left, right])
    if kind is ast.Add and isinstance(left, tuple) and isinstance(right, tuple):
        return checked_tuple(left + right)
    for sequence, count in ((left, untyped(right)), (right, untyped(left))):
        if kind is ast.Mult and isinstance(sequence, (tuple, str)) and isinstance(count, int):
            check_length(len(sequence) * count)
            repeated = sequence * max(count, 0) if sequence else sequence
            return checked_tuple(repeated) if isinstance(repeated, tuple) else repeated
    if isinstance(left, str) and isinstance(right, str) and issubclass(kind, ast.cmpop):
        return getattr(operator, OPERATORS[kind][2])(left, right)
    return NotImplemented


def _on_selections(translator: Translator, kind: type[ast.AST], left: Any, right: Any) -> Any:
    """Every element is computed, so NaNs are looked for only once the mask is back."""
    with translator.without_nan_checks():
        made = elementwise(functools.partial(apply_binary, translator, kind), left, right)
    return translator.check_for_nans(made, (left, right), True)


def _is_array_with_list(left: Any, right: Any) -> bool:
    """As in `image * [0.3, 0.6, 0.1]`."""
    array = left if type(left) is Tile else right
    return {type(left), type(right)} == {Tile, tuple} and bool(array.shape)


def apply_binary(translator: Translator, kind: type[ast.AST], left: Any, right: Any) -> Any:
    name, symbol, special = OPERATORS[kind]
    if isinstance(left, OPERANDS) and isinstance(right, OPERANDS):
        made = translator.operate(name, symbol, left, right)
        return translator.check_for_nans(made, (left, right), kind is not ast.MatMult)
    if translator.is_tensor and _is_array_with_list(left, right):
        return numpy_frontend.apply_operator(symbol, left, right)
    if Masked in (type(left), type(right)) and kind is not ast.MatMult:
        return _on_selections(translator, kind, left, right)
    if method := user_method(translator, left, f"__{special}__"):
        return translator.call(method, (right,), {})
    if method := user_method(translator, right, f"__{_MIRRORED.get(special, 'r' + special)}__"):
        return translator.call(method, (left,), {})
    if kind is ast.NotEq:
        return negate(apply_binary(translator, ast.Eq, left, right))
    if kind is ast.Eq:
        if any(
            x is None and type(y) is Tile and y.shape for x, y in [(left, right), (right, left)]
        ):
            translator.note_difference(
                "comparing an array with None gives one bool here, where NumPy gives one for each "
                "element. Write `is None`"
            )
        return _equal(translator, left, right)
    if kind is ast.BitOr and isinstance(left, dict) and isinstance(right, dict):
        pairs = (*translator.host.as_dict(left).items(), *translator.host.as_dict(right).items())
        return translator.call(dict, (pairs,), {})
    if kind is ast.Mod and isinstance(left, str):
        return percent(translator, left, right)
    result = _on_sequences(kind, left, right)
    if result is NotImplemented:
        raise _refuse_operands(symbol, left, right)
    host = translator.host
    return host.as_list(result) if host.is_list(left) or host.is_list(right) else result


def apply_in_place(translator: Translator, kind: type[ast.AST], left: Any, right: Any) -> Any:
    if not isinstance(left, OPERANDS) and (
        method := user_method(translator, left, f"__i{OPERATORS[kind][2]}__")
    ):
        return translator.call(method, (right,), {})
    return apply_binary(translator, kind, left, right)


def _equal(translator: Translator, left: Any, right: Any) -> bool | Tile:
    """Equality of whole values, as tuples and `in` need it."""
    translator.count_steps(1)
    if isinstance(left, OPERANDS) and isinstance(right, OPERANDS):
        return truth(binary("equal", left, right))
    if method := user_method(translator, left, "__eq__"):
        return truth(translator.call(method, (right,), {}))
    if is_dataclass(type(left)) and type(left) is type(right):
        left, right = tuple(fields_of(left).values()), tuple(fields_of(right).values())
    if isinstance(left, tuple) and isinstance(right, tuple):
        pairs = (_equal(translator, *pair) for pair in zip(left, right, strict=False))
        is_equal = len(left) == len(right) and any_or_all(pairs, deciding=False)
        if is_equal is not False and translator.host.is_list(left) != translator.host.is_list(
            right
        ):
            translator.note_difference(
                "a list can equal a tuple here, which in Python it never does. Call tuple() on it"
            )
        return is_equal
    if type(left) is type(right) is str and {left, right} == {"bool", "bool_"}:
        translator.note_difference(
            "the dtype that NumPy names 'bool' is named 'bool_' here. Write x.dtype == bool"
        )
    if left is None or right is None:
        return left is right
    if DType in (type(left), type(right)):  # as in x.dtype == float
        left, right = (spelled_dtype(x) if isinstance(x, (type, str)) else x for x in (left, right))
    for side in (left, right):
        if isinstance(untyped(side), (Tile, Composite, Formatted, LocalDict)):
            raise _refuse_operands("==", left, right)
        check_fits(side)
    if is_immutable(left) and is_immutable(right):
        return (left == right) is True
    return bool(observe(lambda: (left == right) is True))


def _contains(translator: Translator, item: Any, container: Any) -> Any:
    if isinstance(container, tuple):
        return any_or_all((_equal(translator, item, other) for other in container), True)
    if translator.is_tensor and isinstance(container, Tile) and container.shape:
        return translator.call(np.any, (translator.call(np.equal, (container, item), {}),), {})
    if isinstance(container, dict):
        return _dict_item(translator, container, item) is not UNBOUND
    if isinstance(container, str) and isinstance(item, str):
        return item in container
    if method := user_method(translator, container, "__contains__"):
        return truth(translator.call(method, (item,), {}))
    raise _refuse_operands("in", item, container)


def _is_identical(translator: Translator, left: Any, right: Any) -> bool:
    is_numeric = isinstance(left, OPERANDS) and isinstance(right, OPERANDS)
    if (is_numeric and Tile in (type(left), type(right))) or (
        isinstance(left, Composite) and isinstance(right, Composite)
    ):
        raise TileTypeError("`is` cannot compare run-time values; use `==`, or `is None`")
    return left is right


_TESTS: dict[type[ast.AST], tuple[Callable[[Translator, Any, Any], Any], bool]] = {
    ast.In: (_contains, False),
    ast.NotIn: (_contains, True),
    ast.Is: (_is_identical, False),
    ast.IsNot: (_is_identical, True),
}


def compare(translator: Translator, kind: type[ast.AST], left: Any, right: Any) -> Any:
    if kind not in _TESTS:
        return apply_binary(translator, kind, left, right)
    test, is_negated = _TESTS[kind]
    result = test(translator, left, right)
    return negate(result) if is_negated else result


# ---- Subscripts ----


def _dict_item(translator: Translator, container: dict[Any, Any], key: Any) -> Any:
    key = checked_key(key)
    if type(container) is LocalDict:
        return container.get(key, UNBOUND)
    return translator.host.convert(translator.host.item(container, key))


def dict_get(translator: Translator, container: Any, key: Any, default: Any = None, /) -> Any:
    value = _dict_item(translator, container, key)
    return default if value is UNBOUND else value


def _sequence_item(sequence: tuple[Any, ...] | str, index: Any) -> Any:
    index = untyped(index)
    try:
        return sequence[index]
    except IndexError:
        raise TileTypeError(f"index {index} is out of range for {len(sequence)} items") from None
    except (TypeError, ValueError, AttributeError):
        raise TileTypeError(
            "the index of a tuple must be an integer or a slice that is known at compile time, but "
            f"it is {describe(index)}; tw.static_iter unrolls a loop"
        ) from None


def subscript(translator: Translator, container: Any, index: Any) -> Any:
    if isinstance(container, (tuple, str)):
        return _sequence_item(container, index)
    if isinstance(container, (Tile, ArrayList)):
        return container[index]
    if isinstance(container, OPERANDS):
        return emit("typed", container)[index]
    if any(container is each for each in (np.mgrid, np.ogrid, np.r_, np.c_)):
        return numpy_frontend.subscript(container, index)
    if isinstance(container, dict):
        value = _dict_item(translator, container, index)
        if value is UNBOUND:
            raise TileTypeError(f"there is no key {describe(index)}")
        return value
    if method := user_method(translator, container, "__getitem__"):
        return translator.call(method, (index,), {})
    advice = "; use tw.load or tw.gather" if isinstance(container, Array) else ""
    raise TileTypeError(f"{describe(container)} cannot be subscripted{advice}")


def assign_item(translator: Translator, container: Any, index: Any, value: Any) -> None:
    if method := user_method(translator, container, "__setitem__"):
        translator.call(method, (index, value), {})
        return
    advice = "tw.store or tw.scatter" if isinstance(container, Array) else "a new value instead"
    raise TileTypeError(f"{describe(container)} cannot be assigned to by subscript; use {advice}")
