"""Tensor functions: `tw.jit`, `tw.empty` and `tw.reshard`. The rest loads at the first call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from .. import _core
from .._errors import TileRuntimeError, TileValueError
from .._host.kernels import ALTERNATIVE, Compilable, check_hints

if TYPE_CHECKING:
    from .._arguments import Parameters, Translation
    from .._language.dtypes import DTypeLike
    from .._language.tiles import Shape, Tile

__all__ = ["empty", "jit", "reshard"]


class jit(_core.JitDispatcher, Compilable):
    """Compiles a function of whole arrays, which the compiler tiles and fuses.

    It is written with the operations of kernels, and returns new arrays of its arguments' kind.
    It is compiled again for each new shape of an argument, unless the parameter is annotated with
    `tw.Tensor[...]` and dims. Assigning to a slice of a parameter updates the caller's array.

    It takes the hints of `tw.kernel`, such as `fast_math=True`, and gives them to all its kernels.
    Results are detached from PyTorch's autograd, with a warning that `autograd=False` silences.
    """

    _is_tensor = True

    @overload
    def __new__(cls, function: Callable[..., Any], /, **hints: object) -> jit: ...
    @overload
    def __new__(cls, /, **hints: object) -> Callable[[Callable[..., Any]], jit]: ...  # type: ignore[misc]
    def __new__(cls, function: object = None, /, **hints: object) -> Any:
        if hints.get("autograd") not in (None, False):
            raise TileValueError(f"autograd must be False or None, not {hints['autograd']!r}")
        check_hints(
            {name: hint for name, hint in hints.items() if name not in ("autograd", ALTERNATIVE)}
        )
        return functools.partial(cls, **hints) if function is None else super().__new__(cls)

    def _translate(self, parameters: Parameters, device: _core.Device) -> Translation:
        from .translator import translate

        return translate(self, parameters, device)


def empty(shape: Shape, dtype: DTypeLike) -> Tile:
    """A new array that holds anything, for a kernel or for assignments to fill.

    This works only in a tensor function.
    """
    raise TileRuntimeError("tw.empty works only inside a function decorated with @tw.jit")


def reshard(
    x: Tile,
    /,
    placement: Sequence[object],
    storage: Literal["gmem", "smem", "rmem"],
    *,
    using: str | None = None,
) -> Tile:
    """The same value, split over the mesh axes in `placement` and held in `storage`.

    `placement` has an entry for each axis of `x`: None, a mesh axis, or a tuple of mesh axes,
    outermost first. A partial value is completed. `using` pins the instruction of the load or the
    store that moves it. This works only in a tensor function.
    """
    raise TileRuntimeError("tw.reshard works only inside a function decorated with @tw.jit")
