"""Calls. The language's functions are simply called, and the user's are inlined."""

from __future__ import annotations

import ast
import contextlib
import contextvars
import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _numpy
from .._core import Dispatcher
from .._errors import TileError, TileRecursionError, TileTypeError
from .._language.dtypes import DType
from .._numpy import frontend as numpy_frontend
from .._threads import start_thread
from . import objects
from .builtin_functions import find_builtin
from .joins import join_values
from .operators import user_method
from .scopes import (
    Closure,
    Effects,
    Frame,
    LocalDict,
    Path,
    Scope,
    Variables,
    local_names,
    parameter_names,
)
from .source import Definition, definition_of
from .static import items_of_range
from .values import Range, describe
from .watching import is_ours, package_of

if TYPE_CHECKING:
    from .translator import Translator

_MAX_CALL_DEPTH = 1000
# Packages whose functions are never inlined: that would only give an error inside their source.
_HOST_ONLY = ("tilewright", "scipy", "torch")
_CONTEXT_MANAGER_CODE = contextlib.contextmanager(lambda: iter([None])).__code__


class PendingContext:
    """A call of a context manager, which does nothing until `with` enters it."""

    def __init__(self, function: Any, arguments: tuple[Any, ...], keywords: Variables) -> None:
        self.function, self.arguments, self.keywords = function, arguments, keywords

    def __repr__(self) -> str:
        return f"the context manager {self.function.__name__}(...)"


# ---- Parameters ----


def _defaults_by_name(signature: ast.arguments, positional: Any, keyword: Variables) -> Variables:
    names = [item.arg for item in signature.posonlyargs + signature.args]
    return dict(zip(reversed(names), reversed(positional), strict=False)) | keyword


def make_closure(translator: Translator, node: Definition) -> Closure:
    signature, frame = node.args, translator.frame
    positional = [translator.evaluate(default) for default in signature.defaults]
    keyword = {
        item.arg: translator.evaluate(default)
        for item, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
        if default
    }
    return Closure(node, frame.scope, _defaults_by_name(signature, positional, keyword), frame.file)


def _bind(
    name: str,
    node: Definition,
    defaults: Variables,
    arguments: tuple[Any, ...],
    keywords: Variables,
) -> Variables:
    signature = node.args
    positional = [item.arg for item in signature.posonlyargs + signature.args]
    bound = dict(zip(positional, arguments, strict=False))
    if signature.vararg:
        bound[signature.vararg.arg] = arguments[len(positional) :]
    elif len(arguments) > len(positional):
        raise TileTypeError(
            f"{name}() takes {len(positional)} positional arguments, but has {len(arguments)}"
        )
    if signature.kwarg:
        bound[signature.kwarg.arg] = LocalDict()
    for keyword, value in keywords.items():
        if any(item.arg == keyword for item in signature.args + signature.kwonlyargs):
            if keyword in bound:
                raise TileTypeError(f"{name}() has two values for '{keyword}'")
            bound[keyword] = value
        elif signature.kwarg:
            bound[signature.kwarg.arg][keyword] = value
        else:
            raise TileTypeError(f"{name}() has no parameter '{keyword}'")
    bound = defaults | bound
    if missing := [parameter for parameter in parameter_names(node) if parameter not in bound]:
        raise TileTypeError(f"{name}() needs an argument for '{missing[0]}'")
    return bound


# ---- Frames ----


def _push_frame(translator: Translator, scope: Scope, node: Definition, file: str) -> None:
    frame = Frame(scope, node, file, getattr(translator, "frame", None))
    if frame.depth > _MAX_CALL_DEPTH:
        raise TileRecursionError(
            f"calls nest more than {_MAX_CALL_DEPTH:,} deep; they are inlined, so recursion must "
            "end on a condition that is known at compile time"
        )
    translator.count_steps(10)
    frame.site = translator.builder.add_site(file)
    translator.frame = frame
    translator.locate(node)


def enter_function(
    translator: Translator, function: Any, arguments: tuple[Any, ...], keywords: Variables
) -> Definition:
    parent: Scope | FunctionType
    if isinstance(function, Closure):
        node, parent, file = function.node, function.scope, function.file
        defaults = function.defaults
    elif isinstance(function, FunctionType):
        host = translator.host
        node, parent = definition_of(function), function
        file = host.attribute(function, "__code__").co_filename
        given = _defaults_by_name(node.args, *host.defaults(function))
        defaults = {name: host.convert(value) for name, value in given.items()}
    else:
        raise TileTypeError(f"{describe(function)} cannot be called in a kernel")
    scope = Scope(parent, local_names(node))
    scope.variables = _bind(function.__name__, node, defaults, arguments, keywords)
    _push_frame(translator, scope, node, file)
    return node


def resume(translator: Translator, frame: Frame) -> None:
    translator.frame = frame
    translator.locate(frame.node)


def prepare_for_returns(translator: Translator, effects: Effects) -> None:
    """Before a run-time branch or loop that holds a `return`, open a `scope` op for it to exit."""
    frame = translator.frame
    if (
        effects.returns
        and translator.takes_result()
        and frame.return_op is None
        and not frame.is_generator
    ):
        frame.return_op = translator.emit("open_scope", ())
        translator.emit("enter", frame.return_op, 0)


def leave_function(translator: Translator, value: Any) -> None:
    frame = translator.frame
    if translator.takes_result() and frame.return_op is None:
        frame.result = value
    else:
        frame.returns.append(Path(translator.emit("yield", frame.return_op), value))


def _run_body(translator: Translator, node: Definition) -> None:
    if isinstance(node, ast.Lambda):
        leave_function(translator, translator.evaluate(node.body))
    elif translator.execute(node.body):
        leave_function(translator, None)


def _enter_outermost(
    translator: Translator, function: FunctionType, values: list[Any]
) -> Definition:
    """`values` follow the signature of the innermost function, if decorators have wrapped it."""
    function = inspect.unwrap(function, stop=lambda inner: not is_ours(inner.__globals__))
    code = inspect.unwrap(function).__code__
    positional = len(values) - code.co_kwonlyargcount
    keywords = dict(zip(code.co_varnames[positional:], values[positional:], strict=False))
    return enter_function(translator, function, tuple(values[:positional]), keywords)


def _result_of(translator: Translator, frame: Frame, name: str) -> Any:
    if frame.return_op is None:
        return frame.result
    translator.emit("leave")
    return join_values(frame.return_op, frame.returns, f"the result of {name}()")


def run_outermost(translator: Translator, function: FunctionType, values: list[Any]) -> Any:
    _run_body(translator, _enter_outermost(translator, function, values))
    return _result_of(translator, translator.frame, function.__name__)


def _with_fresh_stack_if_needed(work: Callable[[], None]) -> None:
    """Python's recursion limit is counted per thread, so deep inlining moves to a fresh one."""
    try:
        sys._getframe(sys.getrecursionlimit() // 2)
    except ValueError:
        work()
        return
    start_thread(contextvars.copy_context().run, work).result()


def _inline(
    translator: Translator, function: Any, arguments: tuple[Any, ...], keywords: Variables
) -> Any:
    caller = translator.frame
    node = enter_function(translator, function, arguments, keywords)
    frame = translator.frame
    _with_fresh_stack_if_needed(lambda: _run_body(translator, node))
    frame.scope.has_ended = True
    resume(translator, caller)
    return _result_of(translator, frame, function.__name__)


# ---- Anything that is called ----


def call_directly(function: Any, arguments: tuple[Any, ...], keywords: Variables) -> Any:
    try:
        return function(*arguments, **keywords)
    except TypeError as error:
        if isinstance(error, TileError):
            raise
        raise TileTypeError(str(error)) from None


def _for_numpy(translator: Translator, value: Any) -> Any:
    """The interpreter holds lists as tuples, but in an index NumPy tells them apart."""
    if isinstance(value, Range):
        return list(items_of_range(value))
    if not isinstance(value, tuple):
        return value
    kind = list if translator.host.is_list(value) else tuple
    return kind(_for_numpy(translator, item) for item in value)


def call(
    translator: Translator, function: Any, arguments: tuple[Any, ...], keywords: Variables
) -> Any:
    kind = type(function)
    if kind is FunctionType and function.__globals__.get("__package__") == "tilewright._language":
        return call_directly(function, arguments, keywords)
    if kind is MethodType:
        return call(translator, function.__func__, (function.__self__, *arguments), keywords)
    if kind is DType:
        return call_directly(numpy_frontend.convert, (function, *arguments), keywords)
    if function is np.errstate:
        return PendingContext(numpy_frontend.no_effect, (), {})
    if numpy_frontend.is_numpys(function):
        translator.count_steps(5)
        arguments = _for_numpy(translator, arguments)
        return _numpy.call(function, *arguments, **keywords)
    if builtin := find_builtin(function):
        return call_directly(builtin, (translator, *arguments), keywords)
    if kind is FunctionType and function.__code__ is _CONTEXT_MANAGER_CODE:
        return PendingContext(function.__wrapped__, arguments, keywords)
    if kind is Closure or (
        kind is FunctionType and package_of(function.__globals__) not in _HOST_ONLY
    ):
        return _inline(translator, function, arguments, keywords)
    if kind is functools.partial:
        convert = translator.host.convert
        stored = {
            name: convert(value)
            for name, value in translator.host.entries(function.keywords).items()
        }
        return call(
            translator,
            convert(function.func),
            convert(function.args) + arguments,
            stored | keywords,
        )
    if isinstance(function, type):
        return call_directly(objects.construct, (translator, function, arguments, keywords), {})
    if method := user_method(translator, function, "__call__"):
        return call(translator, method, arguments, keywords)
    name = getattr(function, "__name__", None)
    if isinstance(function, Dispatcher):
        raise TileTypeError(
            f"{name}() is a kernel, which only the host can launch; a helper needs no decorator"
        )
    raise TileTypeError(
        f"{f'{name}()' if isinstance(name, str) else describe(function)} cannot be called in a "
        "kernel; use Tilewright's operations, or tw.static_eval for Python at compile time"
    )
