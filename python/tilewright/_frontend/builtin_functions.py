"""What Python's own functions mean in a kernel. Each takes the translator, then its arguments."""

from __future__ import annotations

import ast
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core import exact_quotient
from .._errors import TileTypeError, TileValueError
from .._language.dtypes import parse_number
from .._language.literals import untyped
from .._language.tiles import Tile, divide_with_remainder, unary
from .._numpy import frontend as numpy_frontend
from .._tensor import numpy_code
from .._tensor.masks import Masked, elementwise
from .._tensor.python_numbers import is_float_tile, python_type
from . import formatting, objects, operators, static
from .joins import tiles_in
from .parameters import ArrayList
from .values import OPERANDS, Range, check_length, describe

if TYPE_CHECKING:
    from .translator import Translator

Builtin = Callable[..., Any]


def _length(translator: Translator, value: Any, /) -> Any:
    if isinstance(value, (tuple, str)):
        return len(value)
    if isinstance(value, (Tile, Masked)) and value.ndim:
        return value.shape[0]
    if isinstance(value, dict):
        return len(translator.host.keys(value))
    if isinstance(value, ArrayList):
        return value.length
    if method := operators.user_method(translator, value, "__len__"):
        return translator.call(method, (), {})
    raise TileTypeError(f"{describe(value)} has no len(); tiles and arrays have a .shape")


def _range(translator: Translator, *bounds: Any) -> Range:
    if not 1 <= len(bounds) <= 3:
        raise TileTypeError(f"range() takes 1 to 3 arguments, but has {len(bounds)}")
    start, stop, step = ((0, *bounds) if len(bounds) == 1 else bounds[:2]) + (bounds[2:] or (1,))
    translator.emit("range", start, stop, step)
    return Range((start, stop, step))


def _tuple(translator: Translator, items: Any = (), /) -> tuple[Any, ...]:
    if isinstance(items, Range):
        items = static.items_of_range(items)
    if translator.is_tensor:
        items = static.unstacked(items)
    if isinstance(items, dict):
        items = translator.host.keys(items)
    if not isinstance(items, tuple):
        advice = "; tw.sum, tw.min and tw.max reduce a tile" * isinstance(items, Tile)
        raise TileTypeError(
            f"expected a tuple or a comprehension, but this is {describe(items)}{advice}"
        )
    translator.count_steps(len(items))
    return (*items,)  # a new one, which is not marked as a list


def _is_whole_array(translator: Translator, value: Any) -> bool:
    return translator.is_tensor and (static.is_array(value) or isinstance(value, Masked))


def _extreme_element(name: str, translator: Translator, array: Any) -> Any:
    """Python keeps a NaN only if it comes first."""
    found = translator.call(getattr(np, f"nan{name[:3]}"), (array, 0), {})
    if isinstance(array, Masked):
        return found
    first = translator.subscript(array, 0)
    return translator.call(np.where, (first != first, first, found), {})


def _divmod(translator: Translator, x: Any, y: Any, /) -> Any:
    if translator.is_tensor and any(map(is_float_tile, (x, y))):
        return translator.call(np.divmod, (x, y), {})
    return divide_with_remainder(x, y)


def _product(translator: Translator, /, *sequences: Any, repeat: int = 1) -> tuple[Any, ...]:
    factors = [_tuple(translator, sequence) for sequence in sequences]
    check_length(math.prod(map(len, factors)) ** repeat)
    return tuple(itertools.product(*factors, repeat=repeat))


def _reduce(translator: Translator, function: Any, items: Any, /, *initial: Any) -> Any:
    if len(initial) > 1:
        raise TileTypeError(f"reduce() takes 2 or 3 arguments, but has {2 + len(initial)}")
    if not (operands := initial + _tuple(translator, items)):
        raise TileTypeError("reduce() of an empty sequence needs an initial value")
    return functools.reduce(lambda *pair: translator.call(function, pair, {}), operands)


def _extreme(name: str, translator: Translator, /, *values: Any) -> Any:
    operands = values[0] if len(values) == 1 else values
    if _is_whole_array(translator, operands):
        return _extreme_element(name, translator, operands)
    if not isinstance(operands, tuple) or not operands:
        raise TileTypeError(
            f"Python's {name[:3]}() chooses among its arguments, element by element; "
            f"tw.{name[:3]} reduces one tile"
        )
    return functools.reduce(
        functools.partial(numpy_code.extreme, name), _tuple(translator, operands)
    )


def _any_or_all(deciding: bool, translator: Translator, items: Any, /) -> Any:
    if _is_whole_array(translator, items) and items.ndim == 1:
        return translator.call(np.any if deciding else np.all, (items,), {})
    return operators.any_or_all(map(operators.truth, _tuple(translator, items)), deciding)


def _sum(translator: Translator, items: Any, /, start: Any = 0) -> Any:
    add = functools.partial(operators.apply_binary, translator, ast.Add)
    if _is_whole_array(translator, items):
        dtype = None if items.dtype.name == "bool_" else items.dtype
        return add(start, translator.call(np.sum, (items, 0), {"dtype": dtype}))
    return functools.reduce(add, _tuple(translator, items), start)


def _number(kind: type[int] | type[float], translator: Translator, value: Any = 0, /) -> Any:
    value = untyped(value)
    if isinstance(value, str):
        return parse_number(kind, value)
    if isinstance(value, (int, float)):
        return _at_compile_time(kind, translator, value)
    is_numpys = isinstance(value, Tile) and not value.shape and not python_type(value)
    if is_numpys and numpy_code.is_numpy_code():
        return numpy_code.as_python_number(value, kind)
    return translator.emit("number", value, kind is float)


def _at_compile_time(function: Any, translator: Translator, /, *arguments: Any) -> Any:
    constants = untyped(arguments)
    if (
        translator.is_tensor
        and (made := numpy_frontend.on_scalars(function, constants)) is not None
    ):
        return made
    for constant in constants:
        if list(tiles_in(constant)) or not isinstance(constant, (*OPERANDS, tuple)):
            raise TileTypeError(
                f"{function.__name__}() takes numbers that are known at compile time, but this is "
                f"{describe(constant)}; Tilewright's own functions take tiles"
            )
    try:
        return function(*constants)
    except (ArithmeticError, ValueError) as error:
        raise TileValueError(f"{function.__name__}() fails on {constants}: {error}") from None


def _operator(kind: type[ast.AST], translator: Translator, /, *operands: Any) -> Any:
    apply = operators.apply_unary if issubclass(kind, ast.unaryop) else operators.apply_binary
    return apply(translator, kind, *operands)


def _print(
    translator: Translator, /, *values: Any, sep: Any = " ", end: Any = "\n", flush: bool = True
) -> None:
    formatting.print_values(translator, values, sep, end)


def _as_rows(value: Any) -> static.Rows | None:
    if static.is_array(value):
        return static.Rows((0, value.shape[0], 1), value)
    return value if isinstance(value, static.Rows) else None


def _enumerate(translator: Translator, items: Any, start: Any = 0) -> Any:
    if rows := _as_rows(items):
        return static.Rows(rows.bounds, (start, rows.source))
    return tuple(enumerate(_tuple(translator, items), start))


def _is_instance(translator: Translator, value: Any, kinds: Any, /) -> bool:
    if translator.is_tensor and translator.host.is_list(value):
        return isinstance([], kinds)
    if isinstance(value, kinds) or not isinstance(translator.stand_in(value), kinds):
        return isinstance(value, kinds)
    if _is_whole_array(translator, value) or numpy_code.is_numpy_code():
        return True
    translator.note_run_time_number(value)
    return False


def _zip(translator: Translator, /, *sequences: Any, strict: bool = False) -> Any:
    arrays = [rows for rows in map(_as_rows, sequences) if rows]
    lengths = {rows.bounds[1] for rows in arrays}
    has_one_length = len(lengths) == 1 or (not strict and all(type(x) is int for x in lengths))
    if arrays and len(arrays) == len(sequences) and has_one_length:
        return static.Rows((0, min(lengths), 1), tuple(rows.source for rows in arrays))
    rows = [_tuple(translator, sequence) for sequence in sequences]
    if strict and len(set(map(len, rows))) > 1:
        raise TileValueError(f"zip() has tuples of lengths {[*map(len, rows)]}")
    return tuple(zip(*rows, strict=False))


_BUILTINS: dict[Any, Builtin] = {
    len: _length,
    range: _range,
    tuple: _tuple,
    zip: _zip,
    sum: _sum,
    print: _print,
    min: functools.partial(_extreme, "minimum"),
    max: functools.partial(_extreme, "maximum"),
    any: functools.partial(_any_or_all, True),
    all: functools.partial(_any_or_all, False),
    isinstance: _is_instance,
    int: functools.partial(_number, int),
    float: functools.partial(_number, float),
    bool: lambda translator, value=False, /: operators.truth(value),
    abs: lambda translator, value, /: elementwise(functools.partial(unary, "abs"), value),
    pow: lambda translator, base, exp: operators.apply_binary(translator, ast.Pow, base, exp),
    divmod: _divmod,
    functools.reduce: _reduce,
    itertools.product: _product,
    itertools.pairwise: lambda translator, items, /: (
        *itertools.pairwise(_tuple(translator, items)),
    ),
    slice: lambda translator, /, *bounds: slice(*bounds),
    enumerate: _enumerate,
    reversed: lambda translator, items, /: (
        translator.subscript(items, slice(None, None, -1))
        if static.is_array(items)
        else _tuple(translator, items)[::-1]
    ),
    str: lambda translator, value="", /: formatting.text_of(translator, value, is_repr=False),
    repr: lambda translator, value, /: formatting.text_of(translator, value, is_repr=True),
    dict.get: operators.dict_get,
    **{
        getattr(operator, f"__{special}__"): functools.partial(_operator, kind)
        for kind, (_, _, special) in operators.OPERATORS.items()
    },
}
_BY_IDENTITY = {id(function): builtin for function, builtin in _BUILTINS.items()}


def find_builtin(function: Any) -> Builtin | None:
    if builtin := _BY_IDENTITY.get(id(function)):
        return builtin
    module = getattr(function, "__module__", None)
    if function is exact_quotient or function is round or module == "math":
        return functools.partial(_at_compile_time, function)
    if module == "tilewright.layout":
        return lambda translator, /, *args, **options: function(*untyped(args), **options)
    if module == "dataclasses" and getattr(function, "__name__", None) == "replace":
        return objects.replace
    return None
