"""The grid, messages, promises, and what runs at compile time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar, cast, overload

from .._core import Dim
from .._errors import TileStaticAssertionError, TileSyntaxError
from .arrays import Composite
from .compiler import emit, emit_tile, interpreter
from .literals import untyped
from .tiles import Operand, Tile

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


def bid(axis: int) -> Tile:
    """This block's position along axis 0, 1 or 2 of the grid, as int32."""
    return emit_tile("bid", axis)


def num_blocks(axis: int) -> Tile:
    """The number of blocks along axis 0, 1 or 2 of the grid, as int32."""
    return emit_tile("num_blocks", axis)


def grid_dependency_control_wait() -> None:
    """Wait until the kernel before this one has finished, and its writes can be seen.

    It matters under `tw.launch(..., programmatic_dependent_launch=True)`, on sm_90 and later.
    Before it, a kernel must not read what the earlier one writes, or write what that touches.
    """
    interpreter("grid_dependency_control_wait")
    emit("grid_wait")


def grid_dependency_control_launch_dependents() -> None:
    """Allow the next kernel to start early. This is a hint, and makes no write visible."""
    interpreter("grid_dependency_control_launch_dependents")
    emit("launch_dependents")


def assume_divisible_by(x: Operand, divisor: int) -> Tile:
    """Give back the integer scalar `x`, and promise that it is a multiple of `divisor`.

    The compiler may use wider accesses because of it, so a false promise gives wrong results.
    """
    return emit_tile("assume", x, divisor)


def printf(format: str, *args: Operand) -> None:
    """Print tiles and scalars as the kernel runs, with C's conversions `diuoxXeEfFgGaA`."""
    emit("print", format, args, False)


def print(*args: object, sep: str = " ", end: str = "\n") -> None:
    """Print as the kernel runs. It takes tiles, f-strings, tuples and constants."""
    interpreter("print").print(args, sep, end)


def assert_(cond: Operand, /, message: str | None = None) -> None:
    """Stop this block, and make the launch raise, if any element of `cond` is false."""
    emit("assert_", cond, "" if message is None else message)


def _refuse_as_value(name: str, usage: str) -> NoReturn:
    interpreter(name)
    raise TileSyntaxError(f"{name} is syntax, not a function; write it only as `{usage}`")


def static_eval(expr: T, /) -> T:
    """Evaluate `expr` as ordinary Python, at compile time.

    All of Python's syntax works there, and it sees the kernel's variables. Tiles and arrays have
    their dtype and rank, and tiles their shape and arithmetic, but no values.
    """
    _refuse_as_value("static_eval", "tw.static_eval(...)")


def static_assert(condition: bool, message: object = None, /) -> None:
    """Refuse to compile unless `condition` is true. Both arguments are as for `static_eval`."""
    _refuse_as_value("static_assert", "tw.static_assert(...)")


def static_iter(iterable: Iterable[T]) -> Iterable[T]:
    """Unroll a `for` loop or a comprehension over at most 1,000 items.

    `iterable` is evaluated as by `static_eval`.
    """
    _refuse_as_value("static_iter", "for ... in tw.static_iter(...)")


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return not isinstance(untyped(value), (Tile, Dim, Composite))


def ensure_constant(value: T, /) -> T:
    """Give back `value`, and refuse to compile unless it is known at compile time."""
    if not _is_constant(value):
        raise TileStaticAssertionError(
            f"{value!r} is not a compile-time constant; annotate what it comes from as tw.Constant"
        )
    return value


@overload
def function(func: Function, /) -> Function: ...
@overload
def function(*, host: bool = False, tile: bool = True) -> Callable[[Function], Function]: ...
def function(func: Any = None, /, *, host: bool = False, tile: bool = True) -> Any:
    """Mark a helper as one for kernels, so that calling it on the host is an error.

    With `host=True` it can be called in both. Helpers need no decorator.
    """

    def decorate(helper: Function) -> Function:
        @functools.wraps(helper)
        def in_kernels_only(*arguments: Any, **keywords: Any) -> Any:
            return interpreter(helper.__name__).call(helper, arguments, keywords)

        return helper if host else cast(Function, in_kernels_only)

    return decorate if func is None else decorate(func)
