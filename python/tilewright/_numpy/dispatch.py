"""Looks a function up in `table`, and does what all of them share.

That is constant arguments, `out=`, whether the result is a new array, and the wording of errors.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import TileError, TileTypeError, TileUnsupportedFeatureError, TileValueError
from .._language.tiles import Tile
from .._tensor.masks import Masked
from .._tensor.numpy_code import note_numpy_call
from .._tensor.python_numbers import mark_as_numpys
from . import creation, elementwise, indexing, methods, ordering, products, reductions
from .constants import run_on_host
from .frontend import is_ufunc_at
from .operands import cast, dtype_of, is_constant, tensor_builder, truth, whole_arrays
from .refusals import reason_for
from .selections import on_selections
from .table import FUNCTIONS, Entry

__all__ = ["creation", "dispatch", "methods", "ordering", "products"]  # which fill the table

# These choose a class or allow a shortcut, and change no value.
_IGNORED = ("subok", "like", "device", "overwrite_input", "writeable")

_UFUNC_METHODS: dict[str, Callable[..., Any]] = {
    "__call__": elementwise.apply,
    "outer": elementwise.outer,
    "reduce": reductions.reduce,
    "accumulate": reductions.accumulate,
    "at": indexing.at,
}


def name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"np.{owner.__name__}.{function.__name__}"
    module = getattr(function, "__module__", None) or type(owner).__module__
    package = [part for part in module.split(".") if part in ("linalg", "fft", "random", "ma")]
    name = getattr(function, "__name__", type(function).__name__)
    return f".{name}" if module.startswith("tilewright") else ".".join(["np", *package, name])


def _find(function: Any) -> Entry | None:
    if entry := FUNCTIONS.get(function):
        return entry
    is_call = isinstance(function, np.ufunc)
    ufunc = function if is_call else getattr(function, "__self__", None)
    method = _UFUNC_METHODS.get("__call__" if is_call else getattr(function, "__name__", ""))
    if not (method and isinstance(ufunc, np.ufunc)):
        return None
    return Entry(functools.partial(method, ufunc), is_view=False, is_maker=False)


def _as_result(made: Any, is_view: bool) -> Any:
    """Marks scalars as NumPy's, and makes each array one that can be assigned to."""
    if isinstance(made, tuple):
        return tuple(_as_result(item, is_view) for item in made)
    builder = tensor_builder()
    if not isinstance(made, Tile):
        return made
    if not made.shape:
        made = mark_as_numpys(made.reshape(()))
    return builder.copy(made) if builder and made.shape and not is_view else made


def _store(out: Any, made: Any, mask: Any, casting: Any) -> Any:
    if isinstance(made, tuple):
        return tuple(_store(*pair, mask, casting) for pair in zip(out, made, strict=True))
    (out,) = out if isinstance(out, tuple) else (out,)
    if not np.can_cast(dtype_of(made), dtype_of(out), casting):
        raise TileTypeError(f"a result of {made.dtype} does not go in an `out` of {out.dtype}")
    value = cast(made, out.dtype)
    whole_arrays().assign(
        out, ..., value if mask is True else elementwise.where(truth(mask), value, out)
    )
    return out


def _with_names(
    function: Any, implementation: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Implementations take `out`, and every parameter of NumPy's after it, by name only."""
    code = implementation.__code__
    if len(arguments) <= code.co_argcount or code.co_flags & inspect.CO_VARARGS:
        return arguments, keywords
    names = [*inspect.signature(function).parameters][code.co_argcount :]
    named = dict(zip(names, arguments[code.co_argcount :], strict=False))
    return arguments[: code.co_argcount], named | keywords


def _call_implementation(
    function: Any, entry: Entry, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """Takes care of `out=`, and of a ufunc's `where=`."""
    if function in FUNCTIONS and not isinstance(function, np.ufunc):
        arguments, keywords = _with_names(function, entry.implementation, arguments, keywords)
    keywords = {name: value for name, value in keywords.items() if name not in _IGNORED}
    if function is np.nan_to_num and not keywords.pop("copy", True):
        keywords["out"] = arguments[0]
    out, mask, casting = keywords.pop("out", None), True, "unsafe"
    if isinstance(function, np.ufunc):
        arguments, out = arguments[: function.nin], arguments[function.nin :] or out
        mask, casting = keywords.pop("where", True), keywords.get("casting", "same_kind")
    made = entry.implementation(*arguments, **keywords)
    return _as_result(made, entry.is_view) if out is None else _store(out, made, mask, casting)


def _run(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    has_selection = any(isinstance(x, Masked) for x in (*arguments, *keywords.values()))
    if has_selection and not is_ufunc_at(function):
        return on_selections(function, functools.partial(_run, function), arguments, keywords)
    entry, is_on_constants = _find(function), is_constant((arguments, keywords))
    if reason := reason_for(function, is_on_constants):
        raise TileUnsupportedFeatureError(reason)
    if is_on_constants and not (entry and entry.is_maker):
        return _as_result(run_on_host(function, arguments, keywords), is_view=False)
    if entry is None:
        raise TileUnsupportedFeatureError(
            "it is not supported on arrays; the page on NumPy in the manual lists what is"
        )
    return _call_implementation(function, entry, arguments, keywords)


def dispatch(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    note_numpy_call()
    try:
        return _run(function, *arguments, **keywords)
    except TileError as error:
        error._reword(f"{name_of(function)}: {error.message}")
        raise
    except TypeError as error:
        # Python names our implementation, which the user has never heard of.
        cause = re.sub(r"^[\w.<>]+\(\) ", "it ", str(error))
        cause = cause.replace("it got an unexpected keyword argument", "here it has no keyword")
        raise TileTypeError(f"{name_of(function)}: {cause}") from None
    except (ValueError, IndexError, ArithmeticError) as error:
        raise TileValueError(f"{name_of(function)}: {error}") from None
