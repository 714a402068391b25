"""Making objects in a kernel: enum members, named tuples and dataclasses."""

from __future__ import annotations

import functools
import inspect
from enum import Enum
from typing import TYPE_CHECKING, Any

from .._errors import TileTypeError, TileValueError
from .._host.structures import with_fields
from .._language.arrays import Slice
from .._language.literals import untyped
from .joins import tiles_in
from .operators import user_method
from .scopes import Variables
from .values import check_frozen, describe, fields_of, is_dataclass, is_named_tuple, owned

if TYPE_CHECKING:
    from .translator import Translator


def _enum_member(kind: type[Enum], value: Any, /) -> Enum:
    value = untyped(value)
    if list(tiles_in(value)):
        raise TileTypeError(f"an enum needs a compile-time value, but this is {describe(value)}")
    try:
        return kind(value)
    except ValueError:
        raise TileValueError(f"{kind.__name__} has no member with the value {value!r}") from None


def _check_plain_dataclass(kind: Any, is_tensor: bool) -> None:
    """Its constructor must be the generated one, which only stores its arguments."""
    import dataclasses

    if not is_tensor:
        check_frozen(kind)
    code = getattr(kind.__init__, "__code__", None)
    is_generated = kind.__dataclass_params__.init and code and code.co_filename == "<string>"
    if not is_generated or kind.__new__ is not object.__new__:
        raise TileTypeError(
            f"{kind.__name__} has its own constructor, which a kernel cannot run; "
            "use the generated __init__, or make the object outside the kernel"
        )
    for field in () if is_tensor else dataclasses.fields(kind):
        if not field.init or field.default_factory is not dataclasses.MISSING:
            raise TileTypeError(
                f"the field '{field.name}' of {kind.__name__} has init=False or a default_factory; "
                "in a kernel, every field is an argument or has a plain default"
            )


def _default(translator: Translator, field: Any) -> Any:
    """A field with none is None until `__post_init__` sets it."""
    from dataclasses import MISSING

    if field.default_factory is not MISSING:
        return translator.call(field.default_factory, (), {})
    return None if field.default is MISSING else translator.host.convert(field.default)


def _dataclass(translator: Translator, kind: Any, arguments: Any, keywords: Variables) -> Any:
    import dataclasses

    _check_plain_dataclass(kind, translator.host.is_tensor)
    given = inspect.signature(kind).bind(*arguments, **keywords).arguments
    fields = {
        field.name: given[field.name] if field.name in given else _default(translator, field)
        for field in dataclasses.fields(kind)
    }
    instance = owned(with_fields(kind, fields))
    if post_init := user_method(translator, instance, "__post_init__"):
        translator.call(post_init, (), {})
    return instance


def replace(translator: Translator, instance: Any, /, **changes: Any) -> Any:
    if not is_dataclass(type(instance)):
        raise TileTypeError(f"replace() takes a dataclass, but this is {describe(instance)}")
    declared = instance.__dataclass_fields__
    kept = {name: value for name, value in fields_of(instance).items() if declared[name].init}
    return _dataclass(translator, type(instance), (), kept | changes)


def construct(translator: Translator, kind: type, arguments: Any, keywords: Variables) -> Any:
    if issubclass(kind, Enum):
        return _enum_member(kind, *arguments, **keywords)
    if kind in (Slice, functools.partial) or is_named_tuple(kind):
        return kind(*arguments, **keywords)
    if is_dataclass(kind):
        return _dataclass(translator, kind, arguments, keywords)
    raise TileTypeError(
        f"a kernel cannot make objects of class {kind.__name__}; use a tuple or a frozen "
        "dataclass, or tw.static_eval for Python at compile time"
    )
