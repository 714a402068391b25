"""Reading an attribute of a module, a class, an object or a tile."""

from __future__ import annotations

from enum import Enum
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

from .._arguments import UNBOUND
from .._errors import TileTypeError
from .._language.arrays import Composite
from .._language.compiler import emit
from .._language.dtypes import DType
from .._language.tiles import Tile
from .._numpy import frontend as numpy_frontend
from .._tensor.masks import Masked
from .values import (
    OPERANDS,
    describe,
    is_dataclass,
    is_named_tuple,
)
from .watching import class_attribute, is_ours

if TYPE_CHECKING:
    from .translator import Translator


def _module_attribute(translator: Translator, module: ModuleType, name: str) -> Any:
    namespace = vars(module)
    if name in namespace and not is_ours(namespace):
        return translator.host.item(namespace, name)
    return getattr(module, name, UNBOUND)


def _class_member(translator: Translator, kind: type, name: str, instance: Any) -> Any:
    """An attribute that is found on a class. `instance` is None if it was asked of the class."""
    member = class_attribute(kind, name)
    if isinstance(member, classmethod):
        return MethodType(translator.host.member(kind, name).__func__, kind)
    if isinstance(member, property) and instance is not None:
        translator.host.attribute(kind, name)
        return translator.call(member.fget, (instance,), {})
    if isinstance(member, MemberDescriptorType) and instance is not None:
        return translator.host.attribute(instance, name)
    if isinstance(member, FunctionType) and instance is not None:
        return MethodType(translator.host.attribute(kind, name), instance)
    if member is UNBOUND or (hasattr(member, "__get__") and not callable(member)):
        return UNBOUND
    return translator.host.attribute(kind, name)


def _raw_attribute(translator: Translator, owner: Any, name: str) -> Any:
    kind = type(owner)
    if isinstance(owner, ModuleType):
        return _module_attribute(translator, owner, name)
    if isinstance(owner, Enum) and name in ("name", "value"):
        return getattr(owner, name)
    if isinstance(owner, (*OPERANDS, Composite, DType)):
        typed = owner if isinstance(owner, (Tile, Composite, DType)) else emit("typed", owner)
        found = UNBOUND if name.startswith("_") else getattr(typed, name, UNBOUND)
        return numpy_frontend.attribute(typed, name) if found is UNBOUND else found
    if isinstance(owner, Masked):
        return numpy_frontend.attribute(owner, name)
    if numpy_frontend.is_numpys(owner) and not name.startswith("_"):
        return getattr(owner, name, UNBOUND)
    if isinstance(owner, type):
        if issubclass(owner, Enum) and name in owner.__members__:
            return owner[name]
        return _class_member(translator, owner, name, None)
    if isinstance(owner, dict) and name == "get":
        return MethodType(dict.get, owner)
    if is_dataclass(kind) or is_named_tuple(kind):
        fields = owner._fields if is_named_tuple(kind) else kind.__dataclass_fields__
        if name in fields or (hasattr(kind, name) and name in getattr(owner, "__dict__", ())):
            return getattr(owner, name)
    elif isinstance(namespace := getattr(owner, "__dict__", None), dict):
        value = translator.host.item(namespace, name)
        if value is not UNBOUND:
            return value
    return _class_member(translator, kind, name, owner)


def attribute(translator: Translator, owner: Any, name: str) -> Any:
    value = _raw_attribute(translator, owner, name)
    if value is UNBOUND:
        what = f"module '{owner.__name__}'" if isinstance(owner, ModuleType) else describe(owner)
        raise TileTypeError(f"{what} has no attribute '{name}' that a kernel can use")
    return value if isinstance(owner, (Tile, Composite)) else translator.host.convert(value)
