"""Dicts, dataclasses and named tuples as values: their syntax, methods and builtins.

A dict that the function made or was given is a `LocalDict`, and a list is a tuple that the host has
marked. Their keys and lengths are known at compile time. `mutation` has what changes them.
"""

from __future__ import annotations

import ast
import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from types import MethodDescriptorType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arguments import UNBOUND
from .._errors import TileTypeError, TileValueError
from .._language.literals import untyped
from .._language.tiles import Tile
from .expressions import comprehend
from .joins import tiles_in, tree_node
from .scopes import LocalDict
from .values import OPERANDS, checked_key, describe, fields_of, is_dataclass, is_named_tuple

if TYPE_CHECKING:
    from .translator import Translator

Unflatten = Callable[[Iterable[Any]], Any]


def is_structure(value: Any) -> bool:
    return isinstance(value, (tuple, LocalDict)) or is_dataclass(type(value))


def flatten(value: Any) -> tuple[list[Any], Unflatten]:
    """The leaves of nested tuples, lists and records, and a function that puts others there.

    Anything else is a leaf, None included. A dict's leaves come in the order of its sorted keys.
    """
    leaves: list[Any] = []

    def take_apart(part: Any) -> Callable[[Iterator[Any]], Any]:
        node = tree_node(part) if is_structure(part) else None
        if node is None:
            leaves.append(part)
            return next
        builders = [take_apart(child) for child in node.children]
        return lambda others: node.assemble([build(others) for build in builders])

    build = take_apart(value)
    return leaves, lambda others: build(iter(others))


# ---- Dicts ----


def _entries(translator: Translator, source: Any) -> Iterable[tuple[Any, Any]]:
    """Of a dict, or of a sequence of pairs."""
    if isinstance(source, dict):
        return translator.host.as_dict(source).items()
    pairs = translator.call(tuple, (source,), {})
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise TileTypeError(f"a dict is made of a dict or of pairs, not of {describe(source)}")
    return [(checked_key(key), value) for key, value in pairs]


def _dict(translator: Translator, source: Any = (), /, **named: Any) -> LocalDict:
    entries = LocalDict(_entries(translator, source), **named)
    translator.count_steps(len(entries) // 8)
    return translator.host.own(entries)


def _display(translator: Translator, node: ast.Dict) -> LocalDict:
    entries = LocalDict()
    for key_node, value_node in zip(node.keys, node.values, strict=True):
        key = key_node and translator.evaluate(key_node)
        value = translator.evaluate(value_node)
        translator.locate(key_node or value_node)
        if key_node is None and not isinstance(value, dict):
            raise TileTypeError(f"`**` takes a dict, but this is {describe(value)}")
        entries.update({checked_key(key): value} if key_node else _entries(translator, value))
    return translator.host.own(entries)


def _comprehension(translator: Translator, node: ast.DictComp) -> LocalDict:
    def entry() -> tuple[Any, Any]:
        return checked_key(translator.evaluate(node.key)), translator.evaluate(node.value)

    return translator.host.own(LocalDict(comprehend(translator, node.generators, entry)))


EXPRESSIONS: dict[type[ast.AST], Callable[[Translator, Any], Any]] = {
    ast.Dict: _display,
    ast.DictComp: _comprehension,
}


# ---- Named tuples and dataclasses ----


def _named_fields(record: Any) -> dict[str, Any]:
    if is_named_tuple(type(record)):
        return dict(zip(record._fields, record, strict=True))
    if not is_dataclass(type(record)):
        raise TileTypeError(f"expected a dataclass, but this is {describe(record)}")
    return fields_of(record)


def _as_dict(translator: Translator, record: Any, /) -> LocalDict:
    return _dict(translator, **_named_fields(record))


def _replace(translator: Translator, record: Any, /, **changes: Any) -> Any:
    if unknown := changes.keys() - record._fields:
        raise TileTypeError(f"{type(record).__name__} has no field '{unknown.pop()}'")
    return tuple.__new__(type(record), (_named_fields(record) | changes).values())


def _make(translator: Translator, kind: Any, items: Any, /) -> Any:
    return kind._make(translator.call(tuple, (items,), {}))


def _without_dataclasses(as_dicts: bool, translator: Translator, value: Any, /) -> Any:
    """`dataclasses.asdict` and `dataclasses.astuple`."""
    convert = functools.partial(_without_dataclasses, as_dicts, translator)
    if is_dataclass(type(value)):
        fields = {name: convert(field) for name, field in fields_of(value).items()}
        return _dict(translator, **fields) if as_dicts else tuple(fields.values())
    node = tree_node(value) if is_structure(value) else None
    return node.assemble([*map(convert, node.children)]) if node else value


def _fields(translator: Translator, record: Any, /) -> tuple[Any, ...]:
    import dataclasses

    return dataclasses.fields(record)


# ---- Builtins ----


def _list(translator: Translator, items: Any = (), /) -> tuple[Any, ...]:
    return translator.host.as_list(translator.call(tuple, (items,), {}))


def _sorted(translator: Translator, items: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    def rank(item: Any) -> Any:
        return untyped(item if key is None else translator.call(key, (item,), {}))

    ordered = sorted(translator.call(tuple, (items,), {}), key=rank, reverse=bool(reverse))
    return translator.host.as_list(tuple(ordered))


def _map(translator: Translator, function: Any, /, *sequences: Any) -> tuple[Any, ...]:
    rows = translator.call(tuple, (translator.call(zip, sequences, {}),), {})
    return tuple(translator.call(function, row, {}) for row in rows)


def _type(translator: Translator, value: Any, /) -> type:
    if translator.host.is_list(value):
        return list
    return dict if type(value) is LocalDict else type(translator.stand_in(value))


def _getattr(translator: Translator, owner: Any, name: Any, default: Any = UNBOUND, /) -> Any:
    if not isinstance(checked_key(name), str):
        raise TileTypeError(f"the name of an attribute is a string, not {describe(name)}")
    if default is not UNBOUND and not _hasattr(translator, owner, name):
        return default
    return translator.attribute(owner, name)


def _hasattr(translator: Translator, owner: Any, name: str, /) -> bool:
    owner = [] if translator.host.is_list(owner) else translator.stand_in(owner)
    if is_structure(owner) or isinstance(owner, (*OPERANDS, list, np.ndarray, np.generic)):
        return hasattr(type(owner), name) or name in getattr(owner, "__dict__", ())
    return bool(translator.observe(lambda: hasattr(owner, name)))


def _copy(is_deep: bool, translator: Translator, value: Any, /) -> Any:
    """`copy.copy` and `copy.deepcopy`."""
    if isinstance(value, Tile):
        return value.astype(value.dtype) if value.shape else value
    node = tree_node(value) if is_structure(value) else None
    if node is None:
        return value
    return node.assemble([_copy(True, translator, x) if is_deep else x for x in node.children])


def _string_method(name: str, translator: Translator, text: str, /, *arguments: Any) -> Any:
    constants = untyped(arguments)
    if any(True for _ in tiles_in(constants)):
        raise TileTypeError(f"str.{name} takes only what is known at compile time; use an f-string")
    try:
        return translator.host.convert(getattr(text, name)(*constants))
    except (ValueError, LookupError) as error:
        raise TileValueError(f"str.{name} fails on {text!r}: {error}") from None


class Method:
    """A method that the front end implements. It takes the translator, and then the owner."""

    def __init__(self, implementation: Callable[..., Any]) -> None:
        self.implementation = implementation

    def __call__(self, translator: Translator, /, *arguments: Any, **keywords: Any) -> Any:
        return self.implementation(translator, *arguments, **keywords)


def _dict_view(name: str) -> Method:
    def view(translator: Translator, owner: Any, /) -> tuple[Any, ...]:
        entries = translator.host.as_dict(owner)
        items = tuple(getattr(entries, name)())
        if items:  # Python has only one empty tuple
            translator.host.heap.add_view(items, getattr(entries, name))
        return items

    return Method(view)


_DICT_METHODS = {
    **{name: _dict_view(name) for name in ("keys", "values", "items")},
    "copy": Method(lambda translator, own, /: _dict(translator, own)),
}
_NAMED_TUPLE_METHODS = {"_asdict": Method(_as_dict), "_replace": Method(_replace)}

_BUILTINS: dict[int, Callable[..., Any]] = {
    id(dict): _dict,
    id(list): _list,
    id(sorted): _sorted,
    id(map): _map,
    id(type): _type,
    id(vars): lambda translator, record, /: LocalDict(_named_fields(record)),  # which cannot change
    id(copy.copy): functools.partial(_copy, False),
    id(copy.deepcopy): functools.partial(_copy, True),
    id(getattr): _getattr,
    id(hasattr): _hasattr,
}
_OF_DATACLASSES: dict[str, Callable[..., Any]] = {
    "asdict": functools.partial(_without_dataclasses, True),
    "astuple": functools.partial(_without_dataclasses, False),
    "fields": _fields,
    "is_dataclass": lambda translator, value, /: hasattr(value, "__dataclass_fields__"),
}


def find_method(owner: Any, name: str) -> MethodType | None:
    method = None
    if isinstance(owner, dict):
        method = _DICT_METHODS.get(name)
    elif is_named_tuple(type(owner)):
        method = _NAMED_TUPLE_METHODS.get(name)
    elif isinstance(owner, type) and is_named_tuple(owner) and name == "_make":
        method = Method(_make)
    elif type(owner) is str and type(getattr(str, name, None)) is MethodDescriptorType:
        method = Method(functools.partial(_string_method, name))
    return MethodType(method, owner) if method else None


def find_builtin(function: Any) -> Callable[..., Any] | None:
    """What takes the translator and then the arguments, if `function` is one of the above."""
    if type(function) is Method:
        return function
    if getattr(function, "__module__", None) == "dataclasses":
        return _OF_DATACLASSES.get(getattr(function, "__name__", ""))
    return _BUILTINS.get(id(function))
