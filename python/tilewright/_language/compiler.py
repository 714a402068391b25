"""How the functions of the language reach the kernel that is being compiled.

They are ordinary Python functions. The front end calls them as it interprets a kernel, and each
hands its arguments to the core, which checks them and builds the IR.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

from .._errors import TileRuntimeError

if TYPE_CHECKING:
    from collections.abc import Callable

    from .tiles import Tile


class Compiler(Protocol):
    @property
    def emit(self) -> Callable[..., Any]:
        """Builds one of the operations that csrc/binding/builder/operations.c lists."""

    def require_kernel(self, name: str) -> Interpreter:
        """The interpreter, for a function `name` that compile-time Python may not call."""


class Interpreter(Protocol):
    """The few things that need more than the core."""

    has_weak_floats: bool

    def call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any: ...

    def combine(
        self, tiles: Any, axis: Any, function: Any, identity: Any, *, is_scan: bool, flag: Any
    ) -> Any: ...

    def print(self, values: tuple[Any, ...], separator: Any, end: Any) -> None: ...

    def count_steps(self, steps: int) -> None:
        """Count work towards the limit on a kernel's size."""

    def observe(self, read: Callable[[], Any]) -> Any:
        """`read()`. The kernel is compiled again if that comes to give something else."""


class _Host:
    def emit(self, operation: str, *arguments: object) -> Any:
        raise TileRuntimeError(
            "tile operations work only inside a kernel; "
            "put this code in a function decorated with @tw.kernel, and launch that"
        )

    def require_kernel(self, name: str) -> Interpreter:
        raise TileRuntimeError(f"{name}() can be called only inside a kernel")


HOST: Compiler = _Host()
CURRENT = ContextVar("compiler", default=HOST)


def emit(*operation: object) -> Any:
    return CURRENT.get().emit(*operation)


# The same function, for the many operations that give one tile.
emit_tile: Callable[..., Tile] = emit


def interpreter(name: str) -> Interpreter:
    return CURRENT.get().require_kernel(name)
